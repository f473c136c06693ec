// ONNX Runtime's forms of attention. Tensors are [batch, length, heads * size]
// outside them, and [batch, heads, length, size] inside.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"
#include "sluice/proto/onnx/ops/quantized/conversions.h"
#include "sluice/proto/onnx/ops/quantized/integer_products.h"

namespace sluice::onnx {
namespace {

Tensor ByHead(const Tensor& x, int64_t heads) {
  return SwapAxes(SplitAxis(x, 2, heads), 1, 2);
}

Tensor HeadsSideBySide(const Tensor& x) {
  return MergeAxes(SwapAxes(x, 1, 2), 2, 4);
}

void RefuseIfSet(Context& n, std::string_view flag) {
  if (n.Int(flag, 0) > 0)
    n.RefuseAttribute(Unsupported(flag, " is not supported"));
}

// These ops write 0 for the default.
std::optional<double> ScaleOf(Context& n) {
  const float scale = n.Float("scale", 0);
  return scale != 0 ? std::optional<double>(scale) : std::nullopt;
}

// Which keys are no padding, from a mask of ones or from where they end and
// perhaps start.
Tensor UnpaddedKeys(Context& n, const Tensor& mask, const Tensor& keys) {
  if (mask.rank() > 1)
    return ReplaceAxes(mask > 0, 1, 1, Shape(4 - mask.rank(), 1));
  const int64_t batch = Extent(keys, 0);
  if (Extent(mask, 0) != batch && Extent(mask, 0) != 2 * batch)
    return n.Refuse("a mask of ", mask, " is not supported");
  const Tensor key = n.builder().Iota({mask.dtype(), {Extent(keys, 2)}});
  Tensor before_end = key < Along(Slice(mask, 0, {0, batch}), 0, 4);
  if (Extent(mask, 0) == batch) return before_end;
  return before_end & (key >= Along(Slice(mask, 0, {batch}), 0, 4));
}

struct MaskInputs {
  int padding;
  std::optional<int> bias;
};

// What Attention and MultiHeadAttention share. The keys include `past` old
// ones.
Tensor AttendWithMasks(Context& n, const Tensor& query, const Tensor& keys,
                       const Tensor& values, int64_t past, MaskInputs inputs) {
  AttentionOptions options = {.scale = ScaleOf(n)};
  const DType dtype = Widen(query).dtype();
  const float filler = n.Float("mask_filter_value", -10000);
  if (n.Has(inputs.padding)) {
    options.bias = Select(UnpaddedKeys(n, n.Input(inputs.padding, 1, 3), keys),
                          n.Scalar(0, dtype), filler);
  }
  if (inputs.bias && n.Has(*inputs.bias)) {
    const Tensor bias = Widen(n.Input(*inputs.bias, 4, 4));
    options.bias = options.bias ? *options.bias + bias : bias;
  }
  if (n.Flag("unidirectional") && Extent(query, 2) > 1) {
    if (Extent(keys, 2) > past + Extent(query, 2))
      return n.Refuse(
          "unidirectional is not supported with more new keys than queries");
    options.mask = n.builder().Iota({kI64, {Extent(keys, 2)}}) <=
                   Positions(n, query, 2) + past;
  }
  return HeadsSideBySide(Attention(query, keys, values, options));
}

// `all` has the queries, the keys and the values side by side.
Results AttendToItself(Context& n, const Tensor& all, int past_input,
                       MaskInputs inputs) {
  const int64_t columns = Extent(all, 2);
  const auto project = [&](int64_t first, int64_t end) {
    return Slice(all, 2, {first, end});
  };
  RefuseIfSet(n, "do_rotary");
  RefuseIfSet(n, "past_present_share_buffer");
  n.Ignore({"rotary_embedding_dim"});
  const int64_t heads = n.Count("num_heads");
  Ints widths = n.IntsOf("qkv_hidden_sizes", 3, 0);
  if (widths == Ints(3)) widths.assign(3, columns / 3);
  if (widths[0] + widths[1] + widths[2] != columns)
    return n.Invalid("the weights' ", columns, " columns are not three parts");
  const Tensor query = ByHead(project(0, widths[0]), heads);
  Tensor keys = ByHead(project(widths[0], widths[0] + widths[1]), heads);
  Tensor values = ByHead(project(widths[0] + widths[1], columns), heads);
  int64_t past = 0;
  if (n.Has(past_input)) {
    const Tensor both = n.Input(past_input, 5, 5);
    past = Extent(both, 3);
    keys = Concat({Squeeze(Slice(both, 0, {0, 1}), 0), keys}, 2);
    values = Concat({Squeeze(Slice(both, 0, {1}), 0), values}, 2);
  }
  const Tensor y = AttendWithMasks(n, query, keys, values, past, inputs);
  return {y, n.Wants(1) ? Stack({keys, values}) : Tensor()};
}

Results ImportSelfAttention(Context& n) {
  const Tensor weights = n.Input(1, 2, 2);
  Tensor all = n.Delegate("MatMul", {n.Input(0, 3, 3), weights});
  if (n.Has(2)) all = all + n.Input(2, 1, 1);
  return AttendToItself(n, all, 4, {.padding = 3, .bias = 5});
}

Results ImportQAttention(Context& n) {
  const Quantized x = QuantizedInput(n, 0, 3, 6);
  const Quantized sums = ScaledMatMul(n, x, QuantizedInput(n, 1, 4, 7));
  const Tensor bias = n.Input(2, 1, 1);
  return AttendToItself(n, As(ToFloats(n, sums), bias.dtype()) + bias, 8,
                        {.padding = 5});
}

Results ImportMultiHeadAttention(Context& n) {
  const int64_t heads = n.Count("num_heads");
  if (!n.Has(2) || n.Input(0).rank() != 3)
    return n.Refuse("packed queries, keys and values are not supported");
  int64_t biased = 0;
  // Keys and values that come by head have been computed before, bias included.
  const auto by_head = [&](int input) {
    Tensor x = n.Input(input, 3, 4);
    if (x.rank() == 4) return x;
    if (n.Has(3))
      x = x + Slice(n.Input(3, 1, 1), 0, {biased, biased + Extent(x, 2)});
    biased += Extent(x, 2);
    return ByHead(x, heads);
  };
  const Tensor query = by_head(0);
  Tensor keys = by_head(1);
  Tensor values = by_head(2);
  int64_t past = 0;
  if (n.Has(6)) {
    past = Extent(n.Input(6), 2);
    keys = Concat({n.Input(6, 4, 4), keys}, 2);
    values = Concat({n.Input(7, 4, 4), values}, 2);
  }
  return {
      AttendWithMasks(n, query, keys, values, past, {.padding = 4, .bias = 5}),
      keys, values};
}

// `positions` broadcasts to [batch, length].
Tensor Rotated(Context& n, const Tensor& x, const Tensor& positions,
               const Tensor& cos, const Tensor& sin,
               NodeAttributes attributes) {
  attributes["rotary_embedding_dim"] = 2 * Extent(cos, 1);
  const Shape shape = {Extent(x, 0), Extent(x, x.rank() == 4 ? 2 : 1)};
  return n.Delegate("RotaryEmbedding",
                    {x, cos, sin, Broadcast(positions, shape)},
                    std::move(attributes));
}

Results ImportRuntimeRotaryEmbedding(Context& n) {
  RefuseIfSet(n, "is_packed_batching");
  if (n.Float("scale", 1) != 1)
    n.RefuseAttribute(Unsupported("a scale is not supported"));
  const Tensor x = n.Input(0, 3, 4);
  const Tensor cos = n.Input(2, 2, 2);
  const int64_t width = 2 * Extent(cos, 1);
  if (const int64_t given = n.Int("rotary_embedding_dim", 0);
      given > 0 && given != width)
    return n.Refuse("the tables must be half as wide as rotary_embedding_dim");
  const int64_t heads = n.Int("num_heads", 0);
  Tensor positions = n.Input(1, 0, 2);
  if (positions.rank() < 2) {
    positions =
        Reshape(positions, {}) +
        n.builder().Iota({positions.dtype(), {Extent(x, x.rank() - 2)}});
  }
  return Rotated(
      n, x, positions, cos, n.Input(3, 2, 2),
      {{"interleaved", int64_t{n.Flag("interleaved")}},
       {"num_heads",
        heads > 0 ? heads : Extent(x, 2) / std::max<int64_t>(width, 1)}});
}

// Each row of the batch has its own length, and its new positions go there. The
// rest of a present holds nothing of use.
Results ImportGroupQueryAttention(Context& n) {
  for (const char* flag :
       {"smooth_softmax", "sliding_window_cache", "qk_output"})
    RefuseIfSet(n, flag);
  for (const char* name : {"k_quant_type", "v_quant_type"})
    n.Choice(name, {"NONE"});
  // These matter only with inputs that are refused.
  n.Ignore({"qk_norm_epsilon", "kv_cache_bit_width"});
  const int64_t heads = n.Count("num_heads");
  const int64_t shared = n.Count("kv_num_heads");
  const bool is_packed = !n.Has(1);
  const Tensor all =
      ByHead(n.Input(0, 3, 3), is_packed ? heads + 2 * shared : heads);
  const auto part = [&](int input, int64_t first) {
    return is_packed ? Slice(all, 1, {first, first + shared})
                     : ByHead(n.Input(input, 3, 3), shared);
  };
  Tensor query = is_packed ? Slice(all, 1, {0, heads}) : all;
  Tensor keys = part(1, heads);
  const Tensor values = part(2, heads + shared);

  const int64_t added = Extent(query, 2);
  const int64_t total = n.KnownInt(6);
  const int64_t room = n.Has(3) ? Extent(n.Input(3, 4, 4), 2) : 0;
  if (n.ok() && (total < added || total > room + added)) {
    return n.Invalid("a total length of ", total, " does not suit ", room,
                     " past positions and ", added, " new ones");
  }
  const Tensor lengths = Along(As(n.Input(5), kI64), 0, 2) + 1;
  // A first prompt starts at 0, and may be padded at its end.
  Tensor positions = n.builder().Iota({kI64, {1, added}}, 1);
  if (total > added) positions = positions + (lengths - added);

  const NodeAttributes rotation = {
      {"interleaved", int64_t{n.Flag("rotary_interleaved")}}};
  const Tensors tables = {n.OptionalInput(7), n.OptionalInput(8)};
  const Tensor turns = n.Has(9) ? n.Input(9, 2, 2) : positions;
  if (n.Flag("do_rotary")) {
    query = Rotated(n, query, turns, tables[0], tables[1], rotation);
    keys = Rotated(n, keys, turns, tables[0], tables[1], rotation);
  }
  const Tensor places = ExpandDims(ExpandDims(positions, 1), 3);
  const auto present = [&](int input, const Tensor& fresh) {
    if (!n.Has(input) || room == 0) return fresh;
    Tensor cache = n.Input(input, 4, 4);
    if (total > room)
      cache = Concat(
          {cache,
           total - room == added ? fresh : Slice(fresh, 2, {0, total - room})},
          2);
    return Scatter(cache, places, fresh, 2);
  };
  const Tensors cached = {present(3, keys), present(4, values)};

  const Tensor key = n.builder().Iota({kI64, {total}});
  Tensor mask = key < Along(lengths, 0, 4);
  if (n.Flag("causal", true)) mask = mask & (key <= places);
  const int64_t window = n.Int("local_window_size", -1);
  if (window == 0)
    n.RefuseAttribute(Unsupported("a window of 0 is not supported"));
  if (window > 0) mask = mask & (key > places - window);
  AttentionOptions options = {
      .mask = mask, .scale = ScaleOf(n), .softcap = n.Float("softcap", 0)};
  if (n.Has(10)) options.bias = n.Input(10, 4, 4);
  const auto used = [&](const Tensor& cache) {
    return total < room ? Slice(cache, 2, {0, total}) : cache;
  };
  return {HeadsSideBySide(
              Attention(query, used(cached[0]), used(cached[1]), options)),
          cached[0], cached[1]};
}

constexpr OpRow kContribAttentionRows[] = {
    {"com.microsoft.Attention", ImportSelfAttention},
    {"com.microsoft.GroupQueryAttention", ImportGroupQueryAttention},
    {"com.microsoft.MultiHeadAttention", ImportMultiHeadAttention},
    {"com.microsoft.QAttention", ImportQAttention},
    {"com.microsoft.RotaryEmbedding", ImportRuntimeRotaryEmbedding},
};

}  // namespace

OpRows ContribAttentionOps() { return kContribAttentionRows; }

}  // namespace sluice::onnx

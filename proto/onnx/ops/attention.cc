// Attention and rotary embeddings.

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"

namespace sluice::onnx {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

// [batch, length, heads * size] as [batch, heads, length, size].
Tensor SplitHeads(Context& n, const Tensor& x, int64_t heads) {
  if (x.rank() == 4) return x;
  if (heads < 1) return n.Invalid(x, " needs a number of heads");
  return SwapAxes(SplitAxis(x, 2, heads), 1, 2);
}

// The inverse, if the node's first input came merged.
Tensor MergeHeads(Context& n, const Tensor& x) {
  return n.Input(0).rank() == 4 ? x : MergeAxes(SwapAxes(x, 1, 2), 2, 4);
}

// Each head of `shared` serves several consecutive heads of x.
Tensor GroupedMatMul(const Tensor& x, const Tensor& shared) {
  if (Extent(x, 1) == Extent(shared, 1)) return MatMul(x, shared);
  const Tensor groups = SplitAxis(x, 1, Extent(shared, 1));
  return MergeAxes(MatMul(groups, ExpandDims(shared, 2)), 1, 3);
}

struct Masks {
  std::optional<Tensor> allowed;
  std::optional<Tensor> bias;  // Is added to the scores.

  void Allow(const Tensor& keys) { allowed = allowed ? *allowed & keys : keys; }
};

// Only the type of `scores` counts.
Masks ReadMasks(Context& n, const Tensor& scores) {
  Masks masks;
  if (n.Has(3)) {
    Tensor mask = n.Input(3, 0, 4);
    const bool is_bool = mask.dtype() == kBool;
    if (!is_bool) mask = As(mask, scores.dtype());
    // Opset 24 pads a short mask, even one of a single key.
    const int64_t missing = Extent(scores, 3) - Extent(mask, -1);
    if (mask.rank() > 0 && missing > 0 &&
        (n.opset() >= 24 || Extent(mask, -1) != 1)) {
      Ints high(mask.rank());
      high.back() = missing;
      mask = PadOrCrop(mask, Ints(mask.rank()), high, is_bool ? 0 : kMasked);
    }
    if (!is_bool) masks.bias = mask;
    masks.allowed = is_bool ? mask : NotEqual(mask, kMasked);
  }
  const Tensor key = Positions(n, scores, 3);
  // The queries come after the cache's keys.
  Tensor query = Positions(n, scores, 2);
  if (n.Has(4)) {
    query = query + Extent(n.Input(4), 2);
  } else if (n.Has(6)) {
    query = query + (Along(n.Input(6), 0, 4) - Extent(scores, 2));
  }
  if (n.Flag("is_causal")) masks.Allow(key <= query);
  if (const int64_t left = n.Int("left_window_size", -1); left >= 0)
    masks.Allow(key >= query - left);
  if (const int64_t right = n.Int("right_window_size", -1); right >= 0)
    masks.Allow(key <= query + right);
  if (n.Has(6)) masks.Allow(key < Along(n.Input(6), 0, 4));
  return masks;
}

// Whether each query may see no key.
Tensor SeesNothing(Context& n, const Masks& masks, DType dtype) {
  Tensor all = masks.bias.value_or(n.Scalar(0, dtype));
  if (masks.allowed) all = Select(*masks.allowed, all, kMasked);
  return Equal(all.rank() == 0 ? all : Max(all, -1, kKeep), kMasked);
}

Results ImportAttention(Context& n) {
  const int64_t shared_heads = n.Int("kv_num_heads", 0);
  auto with_past = [&](int input, int past) {
    const Tensor x = SplitHeads(n, n.Input(input, 3, 4), shared_heads);
    return n.Has(past) ? Concat({n.Input(past), x}, 2) : x;
  };
  const Tensor query = SplitHeads(n, n.Input(0, 3, 4), n.Int("q_num_heads", 0));
  const Tensor key = with_past(1, 4);
  const Tensor value = with_past(2, 5);
  const std::optional<float> given_scale = n.Find<float>("scale");
  const double scale =
      given_scale ? *given_scale
                  : 1 / std::sqrt(static_cast<double>(Extent(query, 3)));
  const float cap = n.Float("softcap", 0);
  const int64_t stage = n.Int("qk_matmul_output_mode", 0);

  const bool precise = n.DTypeOf("softmax_precision", kF32) == kF64;
  // In f64 a score still counts beside a bias that hides it in f32.
  const bool sees_through =
      query.dtype() == kF64 && n.Has(3) && n.Input(3).dtype() != kBool;
  if (n.ok() && !n.Wants(3) && stage >= 0 && stage <= 3 && !precise &&
      !sees_through && value.dtype() == query.dtype()) {
    const Masks masks =
        ReadMasks(n, n.builder().Zeros({Widen(query).dtype(),
                                        {Extent(query, 0), Extent(query, 1),
                                         Extent(query, 2), Extent(key, 2)}}));
    const Tensor y = Attention(query, key, value,
                               {.mask = masks.allowed,
                                .bias = masks.bias,
                                .scale = scale,
                                .softcap = std::abs(cap)});
    return {MergeHeads(n, y), key, value};
  }

  // The scores are wanted, or are to be more precise than the operands.
  const Tensor keys = SwapAxes(Widen(key), 2, 3);
  const Tensor scores = GroupedMatMul(Widen(query), keys) * scale;
  const Masks masks = ReadMasks(n, scores);
  const bool is_masked = masks.allowed || masks.bias;
  // Before opset 25, releases of ONNX differ in what these stages hold.
  const bool is_disputed =
      n.opset() < 25 && n.Wants(3) &&
      (stage == 1 ? cap != 0 || is_masked : cap != 0 && is_masked);
  if (stage < 0 || stage > 3 || is_disputed) {
    return n.Refuse("qk_matmul_output_mode ", stage, " is not supported here");
  }
  const Tensor capped = cap != 0 ? Tanh(scores / cap) * cap : scores;
  Tensor logits = masks.bias ? capped + *masks.bias : capped;
  // Adding an infinity would let a hidden key's NaN through.
  if (masks.allowed) logits = Select(*masks.allowed, logits, kMasked);
  Tensor weights =
      As(Softmax(precise ? As(logits, kF64) : logits), logits.dtype());
  if (is_masked)
    weights = Select(SeesNothing(n, masks, scores.dtype()), 0, weights);

  Tensor values = As(value, weights.dtype());
  // What no query sees, such as the unused end of a cache, may hold anything,
  // and 0 times NaN is NaN.
  if (masks.allowed && (n.Has(3) || n.Has(6)) && n.ok()) {
    Shape shape = masks.allowed->shape();
    shape.insert(shape.begin(), scores.rank() - shape.size(), 1);
    const Tensor is_seen = Max(Reshape(*masks.allowed, shape), {1, 2}, kKeep);
    values = Select(SwapAxes(is_seen, 2, 3), values, 0);
  }
  const DType dtype = query.dtype();
  const Tensor y = As(GroupedMatMul(weights, values), dtype);
  const Tensor stages[] = {scores, capped, logits, weights};
  return {MergeHeads(n, y), key, value, As(stages[stage], dtype)};
}

Results ImportRotaryEmbedding(Context& n) {
  const Tensor x =
      SplitHeads(n, Widen(n.Input(0, 3, 4)), n.Int("num_heads", 0));
  const int64_t given = n.Int("rotary_embedding_dim", 0);
  const int64_t width = given == 0 ? Extent(x, 3) : given;
  auto table = [&](int input) {
    const Tensor cache = n.Input(input);
    if (Extent(cache, -1) * 2 != width) {
      return n.Invalid(cache, " does not suit ", width, " rotated elements");
    }
    return ExpandDims(Widen(n.Has(3) ? Take(cache, n.Input(3)) : cache), 1);
  };
  const Tensor cos = table(1);
  const Tensor sin = table(2);
  const bool interleaved = n.Flag("interleaved");
  const Tensor a = Slice(
      x, 3, interleaved ? SliceRange{0, width, 2} : SliceRange{0, width / 2});
  const Tensor b = Slice(
      x, 3,
      interleaved ? SliceRange{1, width, 2} : SliceRange{width / 2, width});
  Tensor y = MergeAxes(
      Stack({cos * a - sin * b, sin * a + cos * b}, interleaved ? 4 : 3), 3, 5);
  if (width < Extent(x, 3)) y = Concat({y, Slice(x, 3, {width})}, 3);
  return MergeHeads(n, As(y, n.Input(0).dtype()));
}

constexpr OpRow kAttentionRows[] = {
    {"Attention", ImportAttention},
    {"RotaryEmbedding", ImportRotaryEmbedding},
};

}  // namespace

OpRows AttentionOps() { return kAttentionRows; }

}  // namespace sluice::onnx

// Attention and rotary embeddings.

#include <algorithm>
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

// What the masks add to `scores`, if there are any.
std::optional<Tensor> AttentionBias(Context& n, const Tensor& scores) {
  std::optional<Tensor> bias;
  auto allow = [&](const Tensor& allowed) {
    bias = Select(allowed, bias.value_or(n.Scalar(0, scores.dtype())), kMasked);
  };
  if (n.Has(3)) {
    const Tensor mask = n.Input(3, 1, 4);
    if (mask.dtype() == kBool) {
      allow(mask);
    } else {
      bias = As(mask, scores.dtype());
    }
    if (!n.ok()) return bias;
    Ints missing(mask.rank());
    missing.back() = std::max<int64_t>(Extent(scores, 3) - Extent(mask, -1), 0);
    bias = PadOrCrop(bias.value_or(mask), Ints(mask.rank()), missing, kMasked);
  }
  const Tensor key = Positions(n, scores, 3);
  if (n.Flag("is_causal")) {
    if (n.Has(6)) n.Refuse("is_causal with nonpad_kv_seqlen is not supported");
    allow(key <=
          Positions(n, scores, 2) + (n.Has(4) ? Extent(n.Input(4), 2) : 0));
  }
  if (n.Has(6)) allow(key < Along(n.Input(6), 0, 4));
  return bias;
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
  const float scale =
      n.Float("scale", 1 / std::sqrt(static_cast<float>(Extent(query, 3))));
  const float cap = n.Float("softcap", 0);
  const int64_t stage = n.Int("qk_matmul_output_mode", 0);

  const Tensor keys = SwapAxes(Widen(key), 2, 3);
  const Tensor scores = GroupedMatMul(Widen(query), keys) * scale;
  const std::optional<Tensor> bias = AttentionBias(n, scores);
  // Releases of ONNX differ in whether the cap or the mask comes first.
  if (cap != 0 && bias) return n.Refuse("softcap with a mask is not supported");
  if (stage < 0 || stage > 3 || (stage == 1 && (cap != 0 || bias))) {
    return n.Refuse("qk_matmul_output_mode ", stage, " is not supported here");
  }
  Tensor logits = cap != 0 ? Tanh(scores / cap) * cap : scores;
  if (bias) logits = logits + *bias;
  const bool precise = n.DTypeOf("softmax_precision", kF32) == kF64;
  Tensor weights =
      As(Softmax(precise ? As(logits, kF64) : logits), logits.dtype());
  // A query that may see no key gives zeros.
  if (bias) weights = Select(Equal(Max(*bias, -1, kKeep), kMasked), 0, weights);

  const DType dtype = query.dtype();
  const Tensor y = As(GroupedMatMul(weights, Widen(value)), dtype);
  return {MergeHeads(n, y), key, value,
          As(stage == 3   ? weights
             : stage == 2 ? logits
                          : scores,
             dtype)};
}

Results ImportRotaryEmbedding(Context& n) {
  const Tensor x = SplitHeads(n, n.Input(0, 3, 4), n.Int("num_heads", 0));
  const int64_t given = n.Int("rotary_embedding_dim", 0);
  const int64_t width = given == 0 ? Extent(x, 3) : given;
  auto table = [&](int input) {
    const Tensor cache = n.Input(input);
    if (Extent(cache, -1) * 2 != width) {
      return n.Invalid(cache, " does not suit ", width, " rotated elements");
    }
    return ExpandDims(n.Has(3) ? Take(cache, n.Input(3)) : cache, 1);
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
  return MergeHeads(n, y);
}

constexpr OpRow kAttentionRows[] = {
    {"Attention", ImportAttention},
    {"RotaryEmbedding", ImportRotaryEmbedding},
};

}  // namespace

OpRows AttentionOps() { return kAttentionRows; }

}  // namespace sluice::onnx

// Ops that draw random numbers. ONNX leaves the generator open, so only the
// distributions agree with other runtimes.

#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"

namespace sluice::onnx {
namespace {

Tensor KeyOf(Context& n) {
  return n.scope().RandomKey(std::bit_cast<uint32_t>(n.Float("seed", 0)));
}

// The type that the attributes give, and with `kIsLike`, the first input.
template <bool kIsLike>
TensorType DrawnType(Context& n) {
  if (!kIsLike) return {n.DTypeOf("dtype", kF32), n.Get<Ints>("shape")};
  const Tensor like = n.Input(0);
  return {n.DTypeOf("dtype", like.dtype()), like.shape()};
}

template <bool kIsLike>
Results ImportRandomNormal(Context& n) {
  const TensorType type = DrawnType<kIsLike>(n);
  const Tensor scaled =
      Widen(RandomNormal(KeyOf(n), type)) * n.Float("scale", 1);
  return As(scaled + n.Float("mean", 0), type.dtype);
}

template <bool kIsLike>
Results ImportRandomUniform(Context& n) {
  const TensorType type = DrawnType<kIsLike>(n);
  const float low = n.Float("low", 0);
  const Tensor scaled =
      Widen(RandomUniform(KeyOf(n), type)) * (n.Float("high", 1) - low);
  return As(scaled + low, type.dtype);
}

Results ImportBernoulli(Context& n) {
  const Tensor chance = Widen(n.Input(0));
  return Cast(RandomUniform(KeyOf(n), chance.type()) < chance,
              n.DTypeOf("dtype", n.Input(0).dtype()));
}

// The input holds logits. A sample's class is the number of running sums that
// its draw has passed.
Results ImportMultinomial(Context& n) {
  const Tensor sums = CumSum(Softmax(Widen(n.Input(0, 2, 2))), 1);
  const Tensor draws = RandomUniform(
      KeyOf(n), {sums.dtype(), {Extent(sums, 0), n.Count("sample_size", 1)}});
  const Tensor scaled = draws * Slice(sums, 1, {-1});
  const Tensor passed =
      ExpandDims(Slice(sums, 1, {0, -1}), 1) <= ExpandDims(scaled, 2);
  return Sum(Cast(passed, n.DTypeOf("dtype", kI32)), 2);
}

Results ImportDropout(Context& n) {
  n.Ignore({"ratio"});
  const auto stream = static_cast<uint64_t>(n.Get<int64_t>("seed", 0));
  const Tensor x = n.Input(0);
  const auto is_zero = [&](int input) {
    const std::optional<Array> known = n.scope().Known(n.Input(input));
    return known && n.KnownFloats(input) == std::vector{0.0};
  };
  const bool has_ratio = n.Has(1);
  if (!n.Has(2) || is_zero(2) || (has_ratio && is_zero(1))) {
    return {x, n.builder().Full({n.opset() < 10 ? x.dtype() : kBool, x.shape()},
                                1)};
  }
  const Tensor wide = Widen(x);
  const Tensor given = has_ratio ? As(Reshape(n.Input(1), {}), wide.dtype())
                                 : n.Scalar(0.5, wide.dtype());
  const Tensor ratio = Select(Reshape(n.Input(2), {}), given, 0);
  const Tensor kept =
      RandomUniform(n.scope().RandomKey(stream), wide.type()) >= ratio;
  return {As(Select(kept, wide / (1 - ratio), 0), x.dtype()), kept};
}

constexpr OpRow kRandomRows[] = {
    {"Bernoulli", ImportBernoulli, 15},
    {"Dropout", ImportDropout, 7},
    {"Multinomial", ImportMultinomial, 7},
    {"RandomNormal", ImportRandomNormal<false>},
    {"RandomNormalLike", ImportRandomNormal<true>},
    {"RandomUniform", ImportRandomUniform<false>},
    {"RandomUniformLike", ImportRandomUniform<true>},
};

}  // namespace

OpRows RandomOps() { return kRandomRows; }

}  // namespace sluice::onnx

// Softmax and the normalisations. On f16 and bf16 they compute in f32.

#include <cstdint>
#include <limits>

#include "sluice/ir/limits.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"

namespace sluice::onnx {
namespace {

// Before opset 13, all the axes from `axis` on count as one.
Ints SoftmaxAxes(Context& n, const Tensor& x) {
  const bool merged = n.opset() < 13;
  const int64_t axis = n.Axis(n.Int("axis", merged ? 1 : -1), x.rank());
  return Consecutive(axis, merged ? x.rank() : axis + 1);
}

template <auto kFunction>
Results ImportSoftmax(Context& n) {
  const Tensor x = n.Input(0);
  return kFunction(x, SoftmaxAxes(n, x));
}

Results ImportHardmax(Context& n) {
  const Tensor x = n.Input(0);
  const Ints axes = SoftmaxAxes(n, x);
  if (!n.ok()) return x;
  const int64_t axis = axes.front();
  const Tensor rows = MergeAxes(x, axis, axes.back() + 1);
  const Tensor top = ArgMax(rows, axis, kKeep);
  return Reshape(Cast(Equal(Positions(n, rows, axis), top), x.dtype()),
                 x.shape());
}

float Epsilon(Context& n) { return n.Float("epsilon", 1e-5f); }

// An input with one value for each channel of x, in the dtype of x.
Tensor PerChannel(Context& n, int input, const Tensor& x) {
  const Tensor values = n.Input(input);
  if (values.shape() != Shape{Extent(x, 1)}) {
    return n.Invalid("input ", input, " is ", values, ", but there are ",
                     Extent(x, 1), " channels");
  }
  return Along(As(values, x.dtype()), 1, x.rank());
}

Results ImportBatchNorm(Context& n) {
  // A vector has one channel.
  const Tensor given = n.Input(0, 1, kMaxRank);
  const Tensor x = Widen(given.rank() == 1 ? ExpandDims(given, 1) : given);
  auto result = [&](const Tensor& y) {
    return As(given.rank() == 1 ? Squeeze(y, 1) : y, given.dtype());
  };
  const float momentum = n.Float("momentum", 0.9f);
  if (!n.Flag("spatial", true))
    n.RefuseAttribute(Unsupported("spatial=0 is not supported"));
  const Tensor scale = PerChannel(n, 1, x);
  const Tensor shift = PerChannel(n, 2, x);
  const Tensor mean = PerChannel(n, 3, x);
  const Tensor variance = PerChannel(n, 4, x);
  const float epsilon = Epsilon(n);
  if (!n.Flag("training_mode")) {
    const Tensor factor = scale / Sqrt(variance + epsilon);
    return result((x - mean) * factor + shift);
  }
  Ints axes = Consecutive(2, x.rank());
  axes.push_back(0);
  const Tensor new_mean = Mean(x, axes, kKeep);
  const Tensor centered = x - new_mean;
  const Tensor new_variance = Mean(Square(centered), axes, kKeep);
  auto running = [&](const Tensor& before, const Tensor& now) {
    const Tensor kept = before * momentum;
    return As(Reshape(kept + now * (1 - momentum), {Extent(x, 1)}),
              n.Input(3).dtype());
  };
  return {result(centered * Rsqrt(new_variance + epsilon) * scale + shift),
          running(mean, new_mean), running(variance, new_variance)};
}

// Normalises each of `groups` runs of channels over all of its elements.
Results NormalizeGroups(Context& n, int64_t groups,
                        bool scales_groups = false) {
  const Tensor x = Widen(n.Input(0, 2, kMaxRank));
  const Tensor split = SplitAxis(x, 1, groups);
  Tensor y = LayerNorm(
      split, {.axes = Consecutive(2, split.rank()), .epsilon = Epsilon(n)});
  if (!scales_groups) y = Reshape(y, x.shape());
  y = y * PerChannel(n, 1, y);
  y = y + PerChannel(n, 2, y);
  return As(scales_groups ? Reshape(y, x.shape()) : y, n.Input(0).dtype());
}

// The input, at least as wide as f32 and as `stash`.
Tensor Stashed(Context& n, DType stash) {
  return stash == kF64 ? As(n.Input(0), kF64) : Widen(n.Input(0));
}

NormOptions LayerOptions(Context& n, const Tensor& x) {
  const int64_t axis = n.Axis(n.Int("axis", -1), x.rank());
  return {.scale = As(n.Input(1), x.dtype()),
          .axes = Consecutive(axis, x.rank()),
          .epsilon = Epsilon(n)};
}

Results ImportLayerNorm(Context& n) {
  const DType stash = n.DTypeOf("stash_type", kF32);
  const Tensor x = Stashed(n, stash);
  NormOptions options = LayerOptions(n, x);
  if (n.Has(2)) options.bias = As(n.Input(2), x.dtype());
  const Tensor y = As(LayerNorm(x, options), n.Input(0).dtype());
  if (n.output_count() == 1) return y;
  const Tensor mean = Mean(x, options.axes, kKeep);
  const Tensor variance = Mean(Square(x - mean), options.axes, kKeep);
  return {y, As(mean, stash), As(Rsqrt(variance + options.epsilon), stash)};
}

Results ImportRmsNorm(Context& n) {
  const Tensor x = Stashed(n, n.DTypeOf("stash_type", kF32));
  return As(RmsNorm(x, LayerOptions(n, x)), n.Input(1).dtype());
}

Results ImportLpNorm(Context& n) {
  const Tensor x = Widen(n.Input(0));
  const int64_t axis = n.Int("axis", -1);
  const int64_t p = n.Int("p", 2);
  if (p != 1 && p != 2) return n.Invalid("p must be 1 or 2, not ", p);
  const Tensor norm =
      p == 1 ? Sum(Abs(x), axis, kKeep) : Sqrt(Sum(Square(x), axis, kKeep));
  return As(
      x / Select(Equal(norm, 0), std::numeric_limits<double>::infinity(), norm),
      n.Input(0).dtype());
}

Results ImportMeanVarianceNorm(Context& n) {
  const Tensor x = Widen(n.Input(0));
  Ints axes = n.Get<Ints>("axes", Ints{0, 2, 3});
  if (axes.empty()) axes = Consecutive(0, x.rank());
  const Tensor centered = x - Mean(x, axes, kKeep);
  const Tensor deviation = Sqrt(Mean(Square(centered), axes, kKeep));
  return As(centered / (deviation + n.Float("epsilon", 1e-9f)),
            n.Input(0).dtype());
}

Results ImportLrn(Context& n) {
  const Tensor x = Widen(n.Input(0, 3, kMaxRank));
  const int64_t size = n.Count("size");
  const Tensor squares = ExpandDims(MergeAxes(Square(x), 2, x.rank()), 1);
  const Tensor mean = AveragePool(squares, {size, 1},
                                  {.strides = {1},
                                   .padding = {(size - 1) / 2, 0},
                                   .padding_high = {size / 2, 0},
                                   .count_padding = true});
  const Tensor base =
      Reshape(mean, x.shape()) * n.Float("alpha", 1e-4f) + n.Float("bias", 1);
  return As(x / Pow(base, n.Float("beta", 0.75f)), n.Input(0).dtype());
}

constexpr OpRow kNormalizationRows[] = {
    {"BatchNormalization", ImportBatchNorm, 7},
    {"GroupNormalization",
     [](Context& n) {
       n.Ignore({"stash_type"});
       return NormalizeGroups(n, n.Count("num_groups"),
                              /*scales_groups=*/n.opset() < 21);
     }},
    {"Hardmax", ImportHardmax},
    {"InstanceNormalization",
     [](Context& n) { return NormalizeGroups(n, Extent(n.Input(0), 1)); }},
    {"LRN", ImportLrn},
    {"LayerNormalization", ImportLayerNorm},
    {"LogSoftmax", ImportSoftmax<LogSoftmax>},
    {"LpNormalization", ImportLpNorm},
    {"MeanVarianceNormalization", ImportMeanVarianceNorm},
    {"RMSNormalization", ImportRmsNorm},
    // ONNX Runtime has added it to the standard domain.
    {"SimplifiedLayerNormalization", ImportRmsNorm},
    {"Softmax", ImportSoftmax<Softmax>},
};

}  // namespace

OpRows NormalizationOps() { return kNormalizationRows; }

}  // namespace sluice::onnx

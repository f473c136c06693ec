// Ops that combine elements along axes, and the losses.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "sluice/ir/limits.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"

namespace sluice::onnx {
namespace {

using Reducer = Tensor (*)(const Operand&, const Axes&, ReduceOptions);

template <Reducer kReducer, int kAxesBecameInput = 18>
Results Reduce(Context& n) {
  const Tensor x = n.Input(0);
  Ints axes = n.MovedInts("axes", kAxesBecameInput, 1).value_or(Ints());
  // ONNX Runtime takes an axis that is listed twice.
  for (int64_t& axis : axes) axis = n.Axis(axis, x.rank());
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  if (!n.Flag("noop_with_empty_axes") && axes.empty()) {
    axes = Consecutive(0, x.rank());
  }
  return As(kReducer(x, axes, {.keep_dims = n.Flag("keepdims", true)}),
            x.dtype());
}

// Wide enough for a square root or a logarithm.
Tensor Real(const Operand& x) {
  return IsFloat(x.dtype()) ? Widen(x.tensor()) : Cast(x, kF64);
}

Tensor Average(const Operand& x, const Axes& axes, ReduceOptions options) {
  if (!IsInteger(x.dtype())) return Mean(Real(x), axes, options);
  // Exact and truncated. The sum may not fit 64 bits, so each term is divided.
  const Tensor wide = As(x.tensor(), x.dtype() == kU64 ? kU64 : kI64);
  const int64_t results = Sum(wide, axes).type().element_count();
  const int64_t count =
      wide.type().element_count() / std::max<int64_t>(results, 1);
  const Tensor rests = Sum(wide % count, axes, options);
  const Tensor wholes = Sum(wide / count, axes, options);
  const Tensor mean = wholes + rests / count;
  const Tensor rest = rests % count;
  const Tensor inwards = Select((mean < 0) & (rest > 0), mean + 1, mean);
  return Select((mean > 0) & (rest < 0), mean - 1, inwards);
}

Tensor L1(const Operand& x, const Axes& axes, ReduceOptions options) {
  return Sum(Abs(x), axes, options);
}

Tensor SumSquare(const Operand& x, const Axes& axes, ReduceOptions options) {
  return Sum(Square(Widen(x.tensor())), axes, options);
}

Tensor L2(const Operand& x, const Axes& axes, ReduceOptions options) {
  return Sqrt(SumSquare(Real(x), axes, options));
}

Tensor LogSum(const Operand& x, const Axes& axes, ReduceOptions options) {
  return Log(Sum(Real(x), axes, options));
}

Tensor LogSumExp(const Operand& x, const Axes& axes, ReduceOptions options) {
  const Tensor real = Real(x);
  Tensor shift = Max(real, axes, kKeep);
  shift = Select(IsFinite(shift), shift, 0);
  const Tensor sum = Sum(Exp(real - shift), axes, kKeep);
  // A row that a mask hides whole is no fault to a checked run.
  const Tensor is_masked = Equal(sum, 0);
  const Tensor result =
      Select(is_masked, -std::numeric_limits<double>::infinity(),
             shift + Log(Select(is_masked, 1, sum)));
  return options.keep_dims ? result : Squeeze(result, axes);
}

template <auto kFind>
Results ArgExtreme(Context& n) {
  const Tensor x = n.Input(0);
  const int64_t axis = n.Axis(n.Int("axis", 0), x.rank());
  const ReduceOptions options = {.keep_dims = n.Flag("keepdims", true)};
  if (!n.Flag("select_last_index")) return kFind(x, axis, options);
  return (Extent(x, axis) - 1) - kFind(Reverse(x, axis), axis, options);
}

template <auto kScan, int kIdentity>
Results Cumulative(Context& n) {
  Tensor x = n.Input(0);
  const int64_t axis = n.Axis(n.KnownInt(1), x.rank());
  const bool reverse = n.Flag("reverse");
  if (n.Flag("exclusive") && n.ok()) {
    Ints low(x.rank());
    Ints high(x.rank());
    low[axis] = reverse ? -1 : 1;
    high[axis] = -low[axis];
    x = PadOrCrop(x, low, high, kIdentity);
  }
  return kScan(x, axis, {.reverse = reverse});
}

Results ImportTopK(Context& n) {
  const Tensor x = n.Input(0);
  const int64_t axis = n.Axis(n.Int("axis", -1), x.rank());
  const int64_t k = n.opset() < 10 ? n.Int("k") : n.KnownInt(1);
  n.Ignore({"sorted"});
  const auto [values, indices] =
      TopK(x, k, axis, {.largest = n.Flag("largest", true)});
  return {values, indices};
}

// For log-probabilities [N, C, ...], with the targets and weights of the node.
// They and the result are at least f32, since the sums may not fit f16.
Tensor LikelihoodLoss(Context& n, const Tensor& log_probabilities) {
  const Tensor target = As(n.Input(1), kI64);
  const DType dtype = log_probabilities.dtype();
  const std::optional<int64_t> ignored = n.Find<int64_t>("ignore_index");
  auto counted = [&](const Tensor& x) {
    return ignored ? Select(Equal(target, *ignored), 0, x) : x;
  };
  const Tensor place = counted(target);
  const Tensor weight = n.Has(2) ? Take(Widen(n.Input(2)), place)
                                 : n.builder().Full({dtype, target.shape()}, 1);
  Tensor loss = counted(
      -Squeeze(Gather(log_probabilities, ExpandDims(place, 1), 1), 1) * weight);
  const std::string_view mode = n.Choice("reduction", {"mean", "none", "sum"});
  if (mode == "none") return loss;
  const Tensor total = Sum(loss);
  return mode == "sum" ? total : total / Sum(counted(weight));
}

Results ImportCrossEntropy(Context& n) {
  const Tensor log_probabilities =
      LogSoftmax(Widen(n.Input(0, 2, kMaxRank)), 1);
  const DType dtype = n.Input(0).dtype();
  return {As(LikelihoodLoss(n, log_probabilities), dtype),
          As(log_probabilities, dtype)};
}

Results ImportLikelihoodLoss(Context& n) {
  return As(LikelihoodLoss(n, Widen(n.Input(0))), n.Input(0).dtype());
}

constexpr OpRow kReductionRows[] = {
    {"ArgMax", ArgExtreme<ArgMax>},
    {"ArgMin", ArgExtreme<ArgMin>},
    {"CumProd", Cumulative<CumProduct, 1>},
    {"CumSum", Cumulative<CumSum, 0>},
    {"NegativeLogLikelihoodLoss", ImportLikelihoodLoss},
    {"ReduceL1", Reduce<L1>},
    {"ReduceL2", Reduce<L2>},
    {"ReduceLogSum", Reduce<LogSum>},
    {"ReduceLogSumExp", Reduce<LogSumExp>},
    {"ReduceMax", Reduce<Max>},
    {"ReduceMean", Reduce<Average>},
    {"ReduceMin", Reduce<Min>},
    {"ReduceProd", Reduce<Product>},
    {"ReduceSum", Reduce<Sum, 13>},
    {"ReduceSumSquare", Reduce<SumSquare>},
    {"SoftmaxCrossEntropyLoss", ImportCrossEntropy},
    {"TopK", ImportTopK},
};

}  // namespace

OpRows ReductionOps() { return kReductionRows; }

}  // namespace sluice::onnx

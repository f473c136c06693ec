#include "sluice/proto/onnx/half_chains.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "sluice/ops/ops.h"

namespace sluice::onnx {
namespace {

// Each of these ops has one result, with the dtype of its first input.
constexpr std::string_view kMayOverflow[] = {
    "Exp",      "Mul",        "Pow",       "ReduceL1",
    "ReduceL2", "ReduceProd", "ReduceSum", "ReduceSumSquare"};
constexpr std::string_view kGoOn[] = {
    "Abs",       "Add",        "Clip",    "Div",     "Erf",      "Expand",
    "Log",       "LogSoftmax", "Max",     "Min",     "Neg",      "Reciprocal",
    "ReduceMax", "ReduceMean", "Reshape", "Sigmoid", "Softmax",  "Sqrt",
    "Squeeze",   "Sub",        "Sum",     "Tanh",    "Unsqueeze"};

}  // namespace

bool HalfChains::Enter(std::string_view op, std::vector<Tensor>& inputs) const {
  auto is_half = [](const Tensor& x) { return x.ok() && x.dtype() == kF16; };
  auto is_rounded = [&](const Tensor& x) {
    return is_half(x) && unrounded_.contains(x.value());
  };
  if (inputs.empty() || !is_half(inputs.front())) return false;
  // Widening must not hide that the dtypes differ.
  if (op != "Pow" && std::ranges::any_of(inputs, [](const Tensor& x) {
        return x.ok() && x.dtype() == kF32;
      })) {
    return false;
  }
  if (std::ranges::count(kMayOverflow, op) == 0 &&
      (std::ranges::count(kGoOn, op) == 0 ||
       std::ranges::none_of(inputs, is_rounded))) {
    return false;
  }
  for (Tensor& x : inputs) {
    if (is_half(x))
      x = is_rounded(x) ? unrounded_.at(x.value()) : Cast(x, kF32);
  }
  return true;
}

Tensor HalfChains::Leave(const Tensor& wide) {
  Tensor rounded = Cast(wide, kF16);
  if (rounded.ok()) unrounded_.emplace(rounded.value(), wide);
  return rounded;
}

}  // namespace sluice::onnx

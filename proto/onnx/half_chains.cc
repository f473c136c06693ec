#include "sluice/proto/onnx/half_chains.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "sluice/ops/ops.h"

namespace sluice::onnx {
namespace {

// clang-format off
constexpr std::string_view kMayOverflow[] = {
    "Add", "Div", "Exp", "Mul", "Pow", "Reciprocal", "ReduceL1", "ReduceL2",
    "ReduceProd", "ReduceSum", "ReduceSumSquare", "Sub", "Sum"};
constexpr std::string_view kProducts[] = {
    "Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"};
// What these do depends on the dtype, or they hand their inputs on.
constexpr std::string_view kTakeF16[] = {
    "Cast", "CastLike", "DequantizeLinear", "EyeLike", "If", "IsInf", "Loop",
    "QuantizeLinear", "Scan", "SequenceConstruct", "Shape", "Size",
    "SplitToSequence", "com.microsoft.QuantizeLinear"};
// A small update is no reason to widen a whole cache.
constexpr std::string_view kUpdates[] = {
    "Scatter", "ScatterElements", "ScatterND", "TensorScatter"};
constexpr std::string_view kMixDTypes[] = {"Pow", "Resize", "Upsample"};
// clang-format on

bool IsHalf(const Tensor& x) { return x.ok() && x.dtype() == kF16; }

}  // namespace

bool HalfChains::Enter(std::string_view op, std::vector<Tensor>& inputs) const {
  const int data = op == "Where" ? 1 : 0;
  if (inputs.size() <= data || !IsHalf(inputs[data])) return false;
  const bool multiplies = absl::c_linear_search(kProducts, op);
  if ((multiplies && allow_f16_products_) ||
      absl::c_linear_search(kTakeF16, op))
    return false;
  // Widening must not hide that the dtypes differ.
  if (!absl::c_linear_search(kMixDTypes, op) &&
      std::ranges::any_of(inputs, [](const Tensor& x) {
        return x.ok() && x.dtype() == kF32;
      })) {
    return false;
  }
  const auto is_rounded = [&](const Tensor& x) {
    return IsHalf(x) && unrounded_.contains(x.value());
  };
  const auto is_product = [&](const Tensor& x) {
    return IsHalf(x) && products_.contains(x.value());
  };
  // A product adds its bias itself, before it rounds.
  const bool is_bias = op == "Add" && std::ranges::any_of(inputs, is_product);
  const bool may_overflow =
      multiplies || absl::c_linear_search(kMayOverflow, op);
  bool goes_on = std::ranges::any_of(inputs, is_rounded);
  if (absl::c_linear_search(kUpdates, op)) goes_on = is_rounded(inputs[0]);
  if (op == "Concat" && allow_f16_products_)
    goes_on = std::ranges::all_of(inputs, is_rounded);
  if (!goes_on && (is_bias || !may_overflow)) return false;

  const bool scales =
      (op == "Mul" || op == "Div") && inputs.back().type().element_count() == 1;
  for (Tensor& x : inputs) {
    if (scales && is_product(x) && !products_.at(x.value()).empty()) {
      const std::vector<Tensor>& factors = products_.at(x.value());
      const Tensor left = Cast(factors[0], kF32);
      x = MatMul(left, Cast(factors[1], kF32));
    } else if (IsHalf(x)) {
      x = is_rounded(x) ? Unrounded(x) : Cast(x, kF32);
    }
  }
  return true;
}

void HalfChains::Note(std::string_view op, const std::vector<Tensor>& inputs,
                      const Tensor& result) {
  if (!IsHalf(result)) return;
  if (op == "MatMul") products_[result.value()] = inputs;
  if (op == "Conv" || op == "Gemm") products_[result.value()] = {};
}

Tensor HalfChains::Unrounded(const Tensor& x) const {
  const auto found = IsHalf(x) ? unrounded_.find(x.value()) : unrounded_.end();
  return found != unrounded_.end() ? found->second : x;
}

void HalfChains::Leave(std::string_view op, std::vector<Tensor>& results) {
  for (Tensor& result : results) {
    if (!result.ok() || result.dtype() != kF32) continue;
    const Tensor wide = std::exchange(result, Cast(result, kF16));
    if (result.ok()) unrounded_.emplace(result.value(), wide);
    if (op == "LayerNormalization") return;  // Its statistics are f32.
  }
}

}  // namespace sluice::onnx

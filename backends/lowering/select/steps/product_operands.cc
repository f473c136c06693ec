#include "sluice/backends/lowering/select/steps/product_operands.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "sluice/backends/lowering/select/steps/expression.h"

namespace sluice::lowering {
namespace {

// The value of a scalar, or `otherwise` if there is none. NaN if it is unknown.
double ValueOf(const BufferTable& buffers, const std::optional<View>& scalar,
               double otherwise) {
  if (!scalar) return otherwise;
  const BufferTable::Entry& buffer = buffers[scalar->address.buffer];
  const bool is_known = buffer.kind == Buffer::Kind::kConstant &&
                        buffer.data->element_count() == 1 &&
                        buffer.data->dtype() == scalar->dtype &&
                        IsFloat(scalar->dtype);
  return is_known ? buffer.data->Cast(kF64).value().values<double>()[0] : NAN;
}

}  // namespace

std::optional<Epilogue> AsEpilogue(const BufferTable& buffers,
                                   const ProductOperands& operands,
                                   const View& output) {
  Epilogue epilogue = {.relu = operands.relu};
  if (operands.floor || operands.ceiling) {
    auto& [floor, ceiling] = epilogue.clamp.emplace();
    floor = ValueOf(buffers, operands.floor, floor);
    ceiling = ValueOf(buffers, operands.ceiling, ceiling);
    if (std::isnan(floor) || std::isnan(ceiling)) return std::nullopt;
  }
  if (const auto& bias = operands.bias) {
    if (!IsRowMajor(*bias)) return std::nullopt;
    epilogue.bias = bias->address;
  }
  if (const auto& residual = operands.residual) {
    if (!HasOrder(*residual, AxisOrder(output))) return std::nullopt;
    epilogue.residual = residual->address;
  }
  if (const auto& scale = operands.scale) {
    if (!IsRowMajor(*scale) ||
        (operands.offset && !IsRowMajor(*operands.offset)))
      return std::nullopt;
    Epilogue::Rescale& rescale = epilogue.rescale.emplace(
        Epilogue::Rescale{scale->address, ElementCount(scale->shape) > 1});
    if (operands.offset) rescale.offset = operands.offset->address;
    if (operands.zero) {
      const double zero = ValueOf(buffers, operands.zero, 0);
      if (zero != std::clamp<double>(std::round(zero), INT8_MIN, UINT8_MAX))
        return std::nullopt;
      rescale.zero = static_cast<int>(zero);
    }
  }
  return epilogue;
}

View WriteEpilogue(StepWriter& writer, const ProductOperands& operands,
                   const View& product) {
  if (!operands.bias && !operands.residual && !operands.relu &&
      !operands.floor && !operands.ceiling && !operands.scale) {
    return product;
  }
  Expression e(writer.state().buffers, product.shape);
  Term sum = e.Load(product);
  const auto apply = [&](ScalarFunction function,
                         const std::optional<View>& operand) {
    if (operand) sum = e.Apply(function, {sum, e.Load(*operand)});
  };
  apply(ScalarFunction::kAdd, operands.bias);
  apply(ScalarFunction::kAdd, operands.residual);
  if (operands.scale) sum = e.Cast(sum, kF32);
  apply(ScalarFunction::kMul, operands.scale);
  apply(ScalarFunction::kAdd, operands.offset);
  if (operands.relu) sum = e.Apply(ScalarFunction::kRelu, {sum});
  apply(ScalarFunction::kMax, operands.floor);
  apply(ScalarFunction::kMin, operands.ceiling);
  if (operands.zero) sum = e.Apply(ScalarFunction::kRound, {sum});
  apply(ScalarFunction::kAdd, operands.zero);
  sum = e.Cast(sum, operands.dtype);
  View result =
      writer.Allocate({operands.dtype, product.shape}, AxisOrder(product));
  writer.Write(std::move(e).Finish(sum, result));
  return result;
}

}  // namespace sluice::lowering

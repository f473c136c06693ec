// The diagonal cuts the scores into two triangles. A value that is affine in
// the row and the key over a triangle is known from its three corners, and so
// is a comparison of such values that comes out the same at all three. So the
// code is run at six points, for as long as every value stays affine.

#include "sluice/backends/cuda/libraries/causal_bias.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/backends/lowering/plan/attention_step.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/half.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::cuda {
namespace {

using lowering::FusedStep;
using lowering::Instruction;

struct Corner {
  double row;
  double key;
};
using Triangle = std::array<Corner, 3>;
using AtCorners = std::array<double, 3>;

bool IsFlat(const AtCorners& value) {
  return value[0] == value[1] && value[1] == value[2];
}

std::optional<double> ConstantOf(const Instruction& constant) {
  const auto low = static_cast<uint32_t>(constant.bits);
  switch (constant.dtype) {
    case kBool:
      return (low & 0xff) != 0;
    case kI32:
      return static_cast<int32_t>(low);
    case kI64:
      return static_cast<double>(static_cast<int64_t>(constant.bits));
    case kF32:
      return std::bit_cast<float>(low);
    default:
      return std::nullopt;
  }
}

std::optional<double> IndexAt(const FusedStep& bias, int32_t index,
                              Corner corner) {
  const lowering::Strides& weights = bias.index_weights[index];
  const int row_axis = bias.rank() - 2;
  for (int axis = 0; axis < row_axis; ++axis) {
    if (weights[axis] != 0 && bias.extents[axis] > 1) return std::nullopt;
  }
  return corner.row * static_cast<double>(weights[row_axis]) +
         corner.key * static_cast<double>(weights[row_axis + 1]);
}

// Nothing unless the result is affine, or is a comparison of order.
std::optional<double> ScalarAt(const Instruction& instruction,
                               const std::array<AtCorners, 3>& arguments,
                               int corner) {
  using enum ScalarFunction;
  const double x = arguments[0][corner];
  const double y = arguments[1][corner];
  const bool is_logic = instruction.dtype == kBool;
  const auto provided = [](bool is_sound, double value) {
    return is_sound ? std::optional(value) : std::nullopt;
  };
  const bool are_flat = IsFlat(arguments[0]) && IsFlat(arguments[1]);
  switch (instruction.function) {
    case kNeg:
      return -x;
    case kAdd:
      return x + y;
    case kSub:
      return x - y;
    case kMul:
      return provided(IsFlat(arguments[0]) || IsFlat(arguments[1]), x * y);
    case kLess:
      return x < y;
    case kLessEqual:
      return x <= y;
    case kGreater:
      return x > y;
    case kGreaterEqual:
      return x >= y;
    case kEqual:
      return provided(are_flat, x == y ? 1 : 0);
    case kNotEqual:
      return provided(are_flat, x != y ? 1 : 0);
    case kNot:
      return provided(is_logic, 1 - x);
    case kAnd:
      return provided(is_logic, std::min(x, y));
    case kOr:
      return provided(is_logic, std::max(x, y));
    case kSelect:
      return x != 0 ? y : arguments[2][corner];
    default:
      return std::nullopt;
  }
}

// As `dtype` holds it. Nothing if that may not be affine any more.
std::optional<AtCorners> Held(AtCorners value, DType dtype) {
  if (dtype == kI32 || dtype == kI64) {
    const auto is_exact = [](double x) {
      return std::abs(x) <= INT32_MAX && x == std::trunc(x);
    };
    if (!std::ranges::all_of(value, is_exact)) return std::nullopt;
    return value;
  }
  if (!IsFlat(value)) return std::nullopt;
  const auto single = static_cast<float>(value[0]);
  switch (dtype) {
    case kBool:
      value.fill(value[0] != 0 ? 1 : 0);
      return value;
    case kF16:
      value.fill(Float16(single));
      return value;
    case kBF16:
      value.fill(BFloat16(single));
      return value;
    case kF32:
      value.fill(single);
      return value;
    default:
      return std::nullopt;
  }
}

// The bias, if it is provably the same all over the triangle.
std::optional<double> BiasOver(const FusedStep& bias,
                               const Triangle& triangle) {
  using enum Instruction::Kind;
  std::vector<AtCorners> values;
  for (const Instruction& instruction : bias.code) {
    std::array<AtCorners, 3> arguments = {};
    for (int i = 0; i < arguments.size(); ++i) {
      const int32_t argument = instruction.arguments[i];
      if (argument != Instruction::kNone) arguments[i] = values[argument];
    }
    AtCorners value = {};
    for (int corner = 0; corner < triangle.size(); ++corner) {
      std::optional<double> found;
      if (instruction.kind == kConstant) {
        found = ConstantOf(instruction);
      } else if (instruction.kind == kIndex) {
        found = IndexAt(bias, instruction.index, triangle[corner]);
      } else if (instruction.kind == kScalar) {
        found = ScalarAt(instruction, arguments, corner);
      } else if (instruction.kind == kCast) {
        found = arguments[0][corner];
      }
      if (!found) return std::nullopt;
      value[corner] = *found;
    }
    const std::optional<AtCorners> held = Held(value, instruction.dtype);
    if (!held) return std::nullopt;
    values.push_back(*held);
  }
  return values.back()[0];  // A float, and so flat.
}

}  // namespace

bool IsCausalBias(const FusedStep& bias) {
  const int64_t keys = bias.extents.back();
  if (keys < 2 || bias.extents[bias.rank() - 2] != keys) return false;
  const auto last = static_cast<double>(keys - 1);
  const std::optional<double> beyond =
      BiasOver(bias, {{{0, 1}, {0, last}, {last - 1, last}}});
  return beyond && *beyond <= lowering::ScoreRule::kHidden &&
         BiasOver(bias, {{{0, 0}, {last, 0}, {last, last}}}) == 0.0;
}

}  // namespace sluice::cuda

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

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/lowering/plan/attention_step.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/array.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/half.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::cuda {
namespace {

using lowering::FusedStep;
using lowering::Instruction;

// The points (row + i * turn, key - j * turn) with i + j <= side.
struct Triangle {
  int64_t row;
  int64_t key;
  int64_t turn;
  int64_t side;

  // With the strides of the rows and the keys, which are last.
  int64_t Offset(const lowering::Strides& strides, int64_t i, int64_t j) const {
    return (row + i * turn) * strides.end()[-2] +
           (key - j * turn) * strides.back();
  }
};

using AtCorners = std::array<double, 3>;

AtCorners CornersOf(const Triangle& triangle, const auto& at) {
  return {at(0, 0), at(triangle.side, 0), at(0, triangle.side)};
}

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

bool DiffersByBatch(const FusedStep& bias, const lowering::Strides& strides) {
  for (int axis = 0; axis < bias.rank() - 2; ++axis) {
    if (strides[axis] != 0 && bias.extents[axis] > 1) return true;
  }
  return false;
}

std::optional<AtCorners> IndexOver(const FusedStep& bias, int32_t index,
                                   const Triangle& triangle) {
  const lowering::Strides& weights = bias.index_weights[index];
  if (DiffersByBatch(bias, weights)) return std::nullopt;
  return CornersOf(triangle, [&](int64_t i, int64_t j) {
    return static_cast<double>(triangle.Offset(weights, i, j));
  });
}

// Folding turns short lists of positions, and small masks, into constants.
std::optional<AtCorners> LoadOver(const FusedStep& bias,
                                  const Instruction& instruction,
                                  const Triangle& triangle,
                                  absl::Span<const lowering::Buffer> buffers) {
  constexpr int64_t kMostBytes = 4 << 20;
  const lowering::Operand& load = bias.loads[instruction.index];
  const lowering::Buffer& buffer = buffers[load.address.buffer.index()];
  if (buffer.kind != lowering::Buffer::Kind::kConstant ||
      buffer.bytes > kMostBytes || buffer.data.dtype() != load.dtype ||
      instruction.arguments[0] != Instruction::kNone ||
      DiffersByBatch(bias, load.strides)) {
    return std::nullopt;
  }
  absl::StatusOr<Array> wide = internal::Deferred::InMemory(buffer.data);
  if (wide.ok()) wide = wide->Cast(kF64);
  if (!wide.ok()) return std::nullopt;
  const double* first = wide->values<double>().data() +
                        load.address.offset / ByteSize(load.dtype);
  const auto at = [&](int64_t i, int64_t j) {
    return first[triangle.Offset(load.strides, i, j)];
  };
  const double origin = at(0, 0);
  // An infinity is flat too.
  const auto rise = [&](double next) {
    return next == origin ? 0 : next - origin;
  };
  const int64_t side = triangle.side;
  const double down = rise(at(std::min<int64_t>(side, 1), 0));
  const double across = rise(at(0, std::min<int64_t>(side, 1)));
  for (int64_t i = 0; i <= (load.strides.end()[-2] != 0 ? side : 0); ++i) {
    for (int64_t j = 0; j <= (load.strides.back() != 0 ? side - i : 0); ++j) {
      const double affine = origin + static_cast<double>(i) * down +
                            static_cast<double>(j) * across;
      if (at(i, j) != affine) return std::nullopt;
    }
  }
  return CornersOf(triangle, at);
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

// For an instruction that neither loads nor takes an index.
std::optional<AtCorners> Computed(const Instruction& instruction,
                                  const std::vector<AtCorners>& values) {
  using enum Instruction::Kind;
  std::array<AtCorners, 3> arguments = {};
  for (int i = 0; i < arguments.size(); ++i) {
    const int32_t argument = instruction.arguments[i];
    if (argument != Instruction::kNone) arguments[i] = values[argument];
  }
  if (instruction.kind == kCast) return arguments[0];
  AtCorners value = {};
  for (int corner = 0; corner < value.size(); ++corner) {
    const std::optional<double> found =
        instruction.kind == kConstant
            ? ConstantOf(instruction)
            : ScalarAt(instruction, arguments, corner);
    if (!found) return std::nullopt;
    value[corner] = *found;
  }
  return value;
}

// The bias, if it is provably the same all over the triangle.
std::optional<double> BiasOver(const FusedStep& bias, const Triangle& triangle,
                               absl::Span<const lowering::Buffer> buffers) {
  std::vector<AtCorners> values;
  for (const Instruction& instruction : bias.code) {
    std::optional<AtCorners> value;
    if (instruction.kind == Instruction::Kind::kLoad) {
      value = LoadOver(bias, instruction, triangle, buffers);
    } else if (instruction.kind == Instruction::Kind::kIndex) {
      value = IndexOver(bias, instruction.index, triangle);
    } else {
      value = Computed(instruction, values);
    }
    if (value) value = Held(*value, instruction.dtype);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values.back()[0];  // A float, and so flat.
}

}  // namespace

bool IsCausalBias(const FusedStep& bias,
                  absl::Span<const lowering::Buffer> buffers) {
  const int64_t last = bias.extents.back() - 1;
  if (last < 1 || bias.extents.end()[-2] != last + 1) return false;
  const std::optional<double> beyond =
      BiasOver(bias, {0, last, 1, last - 1}, buffers);
  return beyond && *beyond <= lowering::ScoreRule::kHidden &&
         BiasOver(bias, {last, 0, -1, last}, buffers) == 0.0;
}

}  // namespace sluice::cuda

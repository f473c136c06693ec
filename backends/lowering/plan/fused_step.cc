#include "sluice/backends/lowering/plan/fused_step.h"

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <vector>

namespace sluice::lowering {
namespace {

uint64_t NonZeroMask(const Strides& strides) {
  uint64_t mask = 0;
  for (int axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] != 0) mask |= uint64_t{1} << axis;
  }
  return mask;
}

template <typename T>
T Identity(Combiner combiner) {
  using Limits = std::numeric_limits<T>;
  if (combiner == Combiner::kMin) {
    return Limits::has_infinity ? Limits::infinity() : Limits::max();
  }
  if (combiner == Combiner::kMax) {
    if constexpr (Limits::has_infinity) return -Limits::infinity();
    return Limits::lowest();
  }
  return static_cast<T>(combiner == Combiner::kProduct);
}

}  // namespace

int64_t FusedStep::row_count() const {
  return ElementCount({extents.begin(), extents.begin() + kept_rank()});
}

int64_t FusedStep::row_length() const {
  return ElementCount({extents.begin() + kept_rank(), extents.end()});
}

bool FusedStep::stores_per_row() const {
  return NonZeroMask(store().strides) >> kept_rank() == 0;
}

std::vector<uint64_t> VaryingAxes(const FusedStep& step) {
  using enum Instruction::Kind;
  std::vector<uint64_t> masks;
  masks.reserve(step.code.size());
  for (const Instruction& instruction : step.code) {
    uint64_t mask = 0;
    for (int32_t argument : instruction.arguments) {
      if (argument != Instruction::kNone) mask |= masks[argument];
    }
    if (instruction.kind == kLoad) {
      mask |= NonZeroMask(step.loads[instruction.index].strides);
    } else if (instruction.kind == kIndex) {
      mask |= NonZeroMask(step.index_weights[instruction.index]);
    } else if (instruction.kind == kReduce) {
      mask &= (uint64_t{1} << step.kept_rank()) - 1;
    }
    masks.push_back(mask);
  }
  return masks;
}

uint64_t IdentityBits(Combiner combiner, DType dtype) {
  return VisitDType(dtype, [&]<typename T>(std::type_identity<T>) {
    // Arithmetic promotion widens the way that registers do.
    using Exact = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
    const auto value = +Identity<Exact>(combiner);
    uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof(value));
    return bits;
  });
}

}  // namespace sluice::lowering

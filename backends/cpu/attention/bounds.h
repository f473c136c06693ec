// Interval arithmetic: bounds on what an instruction of a fused step gives over
// a whole tile.

#ifndef SLUICE_BACKENDS_CPU_ATTENTION_BOUNDS_H_
#define SLUICE_BACKENDS_CPU_ATTENTION_BOUNDS_H_

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/ir/dtype.h"

namespace sluice::cpu {

// Every value lies between these two. If one may be NaN, both are.
struct Bounds {
  double low = NAN;
  double high = NAN;

  bool is_known() const { return low <= high; }
  bool Is(double value) const { return low == value && high == value; }
};

// The widest for the dtype.
Bounds AnyValue(DType dtype);

// Of `count` elements, `stride` elements apart.
Bounds BoundsOfElements(DType dtype, const std::byte* first, int64_t count,
                        int64_t stride);

// For a kScalar or a kCast, given the bounds of the instructions before it.
Bounds BoundsOfResult(const lowering::Instruction& instruction,
                      absl::Span<const Bounds> earlier);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_ATTENTION_BOUNDS_H_

// Integer division that rounds up.

#ifndef SLUICE_BACKENDS_LOWERING_PLAN_ROUNDING_H_
#define SLUICE_BACKENDS_LOWERING_PLAN_ROUNDING_H_

#include <cstdint>

namespace sluice {

// How many parts of `size` cover `count`.
constexpr int64_t CeilDiv(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

constexpr int64_t AlignedUp(int64_t bytes, int64_t alignment) {
  return CeilDiv(bytes, alignment) * alignment;
}

}  // namespace sluice

#endif  // SLUICE_BACKENDS_LOWERING_PLAN_ROUNDING_H_

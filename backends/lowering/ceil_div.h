#ifndef SLUICE_BACKENDS_LOWERING_CEIL_DIV_H_
#define SLUICE_BACKENDS_LOWERING_CEIL_DIV_H_

#include <cstdint>

namespace sluice {

// How many parts of `size` cover `count`.
constexpr int64_t CeilDiv(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

}  // namespace sluice

#endif  // SLUICE_BACKENDS_LOWERING_CEIL_DIV_H_

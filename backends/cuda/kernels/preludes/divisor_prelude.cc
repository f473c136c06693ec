// Division by a kernel's parameter, as a multiplication and a shift. That is
// what a compiler makes of a literal. Sizes::Divisor finds the multiplier.

#include <string_view>

#include "sluice/backends/cuda/kernels/preludes/prelude.h"

namespace sluice::cuda {

std::string_view DivisorPrelude() {
  return R"cuda(
struct Divisor { u32 value, multiplier; };

DEVICE u32 operator/(u32 x, Divisor by) {
  return ((u64(x) * by.multiplier >> 32) + x) >> (32 - __clz(by.value - 1));
}
DEVICE u64 operator/(u64 x, Divisor by) { return x >> 32 == 0 ? u32(x) / by : x / by.value; }
DEVICE u32 operator%(u32 x, Divisor by) { return x - x / by * by.value; }
DEVICE u64 operator%(u64 x, Divisor by) { return x - x / by * by.value; }
)cuda";
}

}  // namespace sluice::cuda

// A kernel with every kind of parameter and every atomic. Never edited.

#ifndef SLUICE_TESTS_API_KERNEL_BODIES_H_
#define SLUICE_TESTS_API_KERNEL_BODIES_H_

#include <cstdint>

#include "sluice/backends/kernel/body.h"

namespace api {

// Transposes and scales `x`. `facts` gets its sum, minimum, maximum and
// product, and its first element.
SLUICE_DEVICE void Survey(sluice::Coordinates<2> at, float scale,
                          sluice::ArrayView<const int32_t, 2> x,
                          sluice::ArrayView<sluice::Float16, 2> turned,
                          sluice::ArrayView<int32_t, 1> facts) {
  const int32_t value = x[at];
  turned(at[1], at[0]) = sluice::Float16(scale * static_cast<float>(value));
  sluice::AtomicAdd(facts(0), value);
  sluice::AtomicMin(facts(1), value);
  sluice::AtomicMax(facts(2), value);
  sluice::AtomicUpdate(facts(3), [=](int32_t old) { return old * value; });
  sluice::AtomicCompareExchange(facts(facts.extent(0) - 1), 0, x.data()[0]);
}

}  // namespace api

#endif  // SLUICE_TESTS_API_KERNEL_BODIES_H_

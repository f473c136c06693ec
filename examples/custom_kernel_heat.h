// The kernel of custom_kernel.cc, written once for the CPU and the GPU.

#ifndef SLUICE_EXAMPLES_CUSTOM_KERNEL_HEAT_H_
#define SLUICE_EXAMPLES_CUSTOM_KERNEL_HEAT_H_

#include <cmath>
#include <cstdint>

// [body]
#include "sluice/backends/kernel/body.h"

namespace heat {

using sluice::ArrayView;

// One time step for each inner cell. Raises `change` to the largest of them.
SLUICE_DEVICE void Diffuse(sluice::Coordinates<2> at, double rate,
                           ArrayView<const double, 2> now,
                           ArrayView<double, 2> next,
                           ArrayView<double, 0> change) {
  const int64_t i = at[0] + 1;
  const int64_t j = at[1] + 1;
  const double step = rate * (now(i - 1, j) + now(i + 1, j) + now(i, j - 1) +
                              now(i, j + 1) - 4 * now(i, j));
  next(i, j) = now(i, j) + step;
  sluice::AtomicMax(change(), std::fabs(step));
}

}  // namespace heat
// [/body]

#endif  // SLUICE_EXAMPLES_CUSTOM_KERNEL_HEAT_H_

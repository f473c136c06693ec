// Kernels outside any namespace, which are built with cuda = False.

#ifndef SLUICE_TESTS_BACKENDS_KERNEL_CPU_ONLY_BODY_H_
#define SLUICE_TESTS_BACKENDS_KERNEL_CPU_ONLY_BODY_H_

#include <cstdint>
#include <stdexcept>

#include "sluice/backends/kernel/body.h"

SLUICE_DEVICE void OtherCount(sluice::Coordinates<1> /*at*/,
                              sluice::ArrayView<uint64_t, 0> counter) {
  sluice::AtomicAdd(counter(), 1);
}

SLUICE_DEVICE void Throwing(sluice::Coordinates<1> /*at*/,
                            sluice::ArrayView<uint64_t, 0> counter) {
  if (sluice::AtomicAdd(counter(), 1) == 5) throw std::range_error("the sixth");
}

#endif  // SLUICE_TESTS_BACKENDS_KERNEL_CPU_ONLY_BODY_H_

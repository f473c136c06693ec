// A kernel outside any namespace, which is built with cuda = False.

#ifndef SLUICE_TESTS_BACKENDS_KERNEL_CPU_ONLY_BODY_H_
#define SLUICE_TESTS_BACKENDS_KERNEL_CPU_ONLY_BODY_H_

#include <cstdint>

#include "sluice/backends/kernel/body.h"

SLUICE_DEVICE void OtherCount(sluice::Coordinates<1> /*at*/,
                              sluice::ArrayView<uint64_t, 0> counter) {
  sluice::AtomicAdd(counter(), 1);
}

#endif  // SLUICE_TESTS_BACKENDS_KERNEL_CPU_ONLY_BODY_H_

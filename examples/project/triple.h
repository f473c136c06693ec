// The kernel of hello_kernel.cc.

#ifndef TRIPLE_H_
#define TRIPLE_H_

#include "sluice/backends/kernel/body.h"

SLUICE_DEVICE void Triple(sluice::Coordinates<1> at,
                          sluice::ArrayView<float, 1> x) {
  x[at] *= 3;
}

#endif  // TRIPLE_H_

// The kernel of extend.cc.

#ifndef SOFTSIGN_H_
#define SOFTSIGN_H_

#include <cmath>

#include "sluice/backends/kernel/body.h"

namespace acme {

SLUICE_DEVICE void Softsign(sluice::Coordinates<1> at, float knee,
                            sluice::ArrayView<const float, 1> x,
                            sluice::ArrayView<float, 1> y) {
  y[at] = x[at] / (knee + std::fabs(x[at]));
}

}  // namespace acme

#endif  // SOFTSIGN_H_

// Discrete Fourier transforms, in O(n log n) for every length n.
//
// Complex numbers are pairs along the last axis: the real part, and then the
// imaginary part.

#ifndef SLUICE_OPS_FOURIER_H_
#define SLUICE_OPS_FOURIER_H_

#include "sluice/ops/tensor.h"

namespace sluice {

// Of [..., n, 2], or of real numbers as [..., n, 1]. Gives [..., n, 2],
// unscaled.
Tensor Fft(const Operand& x);
// The same shapes. It divides by n.
Tensor InverseFft(const Operand& x);

}  // namespace sluice

#endif  // SLUICE_OPS_FOURIER_H_

// The CUDA C that precedes generated kernels. It includes no header.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_PRELUDES_PRELUDE_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_PRELUDES_PRELUDE_H_

#include <string_view>

namespace sluice::cuda {

// Element types, conversions, and a function for each ScalarFunction, by name.
std::string_view ScalarPrelude();

// Global memory accesses, and what the threads of a team do together.
std::string_view ThreadPrelude();

// The loop of a tiled product.
std::string_view ProductPrelude();

// The tiles of attention.
std::string_view AttentionPrelude();

// For kernels that have a parameter of type Divisor.
std::string_view DivisorPrelude();

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_PRELUDES_PRELUDE_H_

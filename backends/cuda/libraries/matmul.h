// Matrix products on cuBLASLt.
//
// The library is column-major, and a row-major matrix read that way is its
// transpose. So output = input x weights is asked for as D = A x B, with A the
// weights and B the input. That also puts the bias along the rows of D, which
// is the only place that the library has for it.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_MATMUL_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_MATMUL_H_

#include <memory>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cuda {

struct CublasLt;

absl::StatusOr<std::unique_ptr<Library<lowering::MatMulStep>>> StartMatMuls(
    const Gpu& gpu, const CublasLt& api, bool allow_tf32);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_MATMUL_H_

// The functions of cuBLASLt that Sluice calls, each behind a checked method.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_CUBLAS_LT_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_CUBLAS_LT_H_

#include <cublasLt.h>

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/libraries/handles.h"

// The names without "cublasLt".
#define SLUICE_CUBLAS_LT_FUNCTIONS(X) \
  X(Create)                           \
  X(Destroy)                          \
  X(MatrixLayoutCreate)               \
  X(MatrixLayoutDestroy)              \
  X(MatrixLayoutSetAttribute)         \
  X(MatmulDescCreate)                 \
  X(MatmulDescDestroy)                \
  X(MatmulDescSetAttribute)           \
  X(MatmulPreferenceCreate)           \
  X(MatmulPreferenceDestroy)          \
  X(MatmulPreferenceSetAttribute)     \
  X(MatmulAlgoGetHeuristic)           \
  X(Matmul)

namespace sluice::cuda {

struct CublasLt {
  struct Table {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `name`.
#define SLUICE_POINTER(name) decltype(&cublasLt##name) name = nullptr;
    SLUICE_CUBLAS_LT_FUNCTIONS(SLUICE_POINTER)
    SLUICE_POINTER(GetStatusName)
#undef SLUICE_POINTER
  };

  // What the library does not support is kUnimplemented, and a value that it
  // rejects is kInvalidArgument.
#define SLUICE_METHOD(name)                                   \
  absl::Status name(auto... arguments) const {                \
    return Check("cublasLt" #name, table.name(arguments...)); \
  }
  SLUICE_CUBLAS_LT_FUNCTIONS(SLUICE_METHOD)
#undef SLUICE_METHOD

  absl::Status Check(const char* function, cublasStatus_t result) const;

  Table table;
  std::unique_ptr<Handles<cublasLtHandle_t>> handles =
      std::make_unique<Handles<cublasLtHandle_t>>();
};

// The machine's cuBLASLt, opened once. The error says what is missing.
absl::StatusOr<const CublasLt*> OpenCublasLt();

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_CUBLAS_LT_H_

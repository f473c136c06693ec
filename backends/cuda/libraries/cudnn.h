// The functions of cuDNN that Sluice calls, each behind a checked method.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_CUDNN_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_CUDNN_H_

#include <cudnn_graph.h>

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/libraries/handles.h"

// The names without "cudnn".
#define SLUICE_CUDNN_FUNCTIONS(X) \
  X(Create)                       \
  X(SetStream)                    \
  X(BackendCreateDescriptor)      \
  X(BackendDestroyDescriptor)     \
  X(BackendSetAttribute)          \
  X(BackendGetAttribute)          \
  X(BackendFinalize)              \
  X(BackendExecute)

namespace sluice::cuda {

struct Cudnn {
  struct Table {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `name`.
#define SLUICE_POINTER(name) decltype(&cudnn##name) name = nullptr;
    SLUICE_CUDNN_FUNCTIONS(SLUICE_POINTER)
    SLUICE_POINTER(GetErrorString)
    SLUICE_POINTER(GetLastErrorString)
#undef SLUICE_POINTER
  };

  // What the library does not support is kUnimplemented, and a value that it
  // rejects is kInvalidArgument.
#define SLUICE_METHOD(name)                                \
  absl::Status name(auto... arguments) const {             \
    return Check("cudnn" #name, table.name(arguments...)); \
  }
  SLUICE_CUDNN_FUNCTIONS(SLUICE_METHOD)
#undef SLUICE_METHOD

  absl::Status Check(const char* function, cudnnStatus_t result) const;

  Table table;
  std::unique_ptr<Handles<cudnnHandle_t>> handles =
      std::make_unique<Handles<cudnnHandle_t>>();
};

// The machine's cuDNN, opened once. The error says what is missing.
absl::StatusOr<const Cudnn*> OpenCudnn();

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_CUDNN_H_

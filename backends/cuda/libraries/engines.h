// From a cuDNN operation graph to an algorithm, by way of the heuristics.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_ENGINES_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_ENGINES_H_

#include <cudnn_graph.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/libraries/cudnn.h"
#include "sluice/backends/cuda/libraries/descriptors.h"
#include "sluice/backends/cuda/libraries/handles.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/cuda/libraries/trial.h"
#include "sluice/ir/dtype.h"

namespace sluice::cuda {

// No engine asks for more.
inline constexpr int64_t kEnoughAlignment = 16;

// The first are those of LibraryPointers.
enum TensorId : int64_t {  // NOLINT(performance-enum-size): cuDNN's own type.
  kInput = 1,
  kWeights,
  kValues,
  kOutput,
  kBias,
  kResidual,
  kFirstScalar,
  kFirstVirtual = 16,
};

cudnnDataType_t DnnTypeOf(DType dtype);

// What a step asks of an engine.
struct EngineRequest {
  std::vector<TrialOperand> operands;
  // The tensors that are passed by value, from kFirstScalar on.
  std::vector<float> scalars;
  int64_t workspace_limit = 0;
  bool allows_tensor_cores = true;
};

// It must outlive its algorithms.
class Engines {
 public:
  static absl::StatusOr<Engines> Start(const Gpu& gpu, const Cudnn& api);

  // As Library::Choose, for the operations that `describe` makes. An engine is
  // passed over if it is not deterministic, or rounds more than it must.
  absl::StatusOr<std::unique_ptr<Algorithm>> Choose(
      absl::FunctionRef<std::vector<Descriptor>(Descriptors&)> describe,
      const EngineRequest& request) const;

 private:
  class Execution;

  Engines(const Gpu& gpu, const Cudnn& api, SharedHandle<cudnnHandle_t>& shared)
      : gpu_(gpu), api_(api), shared_(shared) {}

  const Gpu& gpu_;
  const Cudnn& api_;
  SharedHandle<cudnnHandle_t>& shared_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_ENGINES_H_

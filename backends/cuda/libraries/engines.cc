#include "sluice/backends/cuda/libraries/engines.h"

#include <cuda.h>
#include <cudnn_graph.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/libraries/cudnn.h"
#include "sluice/backends/cuda/libraries/descriptors.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/cuda/libraries/trial.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

bool IsAccurate(Descriptors& pool, Descriptor configuration,
                bool allows_tensor_cores) {
  for (const Descriptor engine :
       pool.GetDescriptors(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                           CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)) {
    for (const auto note : pool.Get<cudnnBackendNumericalNote_t>(
             engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
             CUDNN_NUMERICAL_NOTE_TYPE_COUNT)) {
      const bool harmless =
          note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
          (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && allows_tensor_cores);
      if (!harmless) return false;
    }
  }
  return true;
}

}  // namespace

cudnnDataType_t DnnTypeOf(DType dtype) {
  if (dtype == kF16) return CUDNN_DATA_HALF;
  if (dtype == kBF16) return CUDNN_DATA_BFLOAT16;
  return dtype == kF32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

class Engines::Execution final : public Algorithm {
 public:
  Execution(const Engines& engines, std::vector<float> scalars)
      : engines_(engines),
        scalars_(std::move(scalars)),
        // A plan may hold modules, so it must go with the context current.
        pool_(engines.gpu_.Own(new Descriptors(engines.api_),
                               [](Descriptors* owned) {
                                 delete owned;
                                 return absl::OkStatus();
                               })) {}

  Descriptors& pool() { return *pool_; }
  void Use(Descriptor plan, int64_t workspace_bytes) {
    plan_ = plan;
    workspace_bytes_ = workspace_bytes;
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  // The handle holds a stream.
  std::mutex& mutex() override { return engines_.shared_.mutex; }

  absl::Status Enqueue(const LibraryPointers& pointers,
                       CUstream stream) override {
    std::vector<int64_t> ids;
    std::vector<void*> addresses;
    for (const auto& [id, pointer] : {std::pair(kInput, pointers.input),
                                      {kWeights, pointers.weights},
                                      {kValues, pointers.values},
                                      {kOutput, pointers.output},
                                      {kBias, pointers.bias},
                                      {kResidual, pointers.residual}}) {
      if (pointer == 0) continue;
      ids.push_back(id);
      addresses.push_back(ToPointer(pointer));
    }
    for (int i = 0; i < scalars_.size(); ++i) {
      ids.push_back(kFirstScalar + i);
      addresses.push_back(&scalars_[i]);
    }
    const Cudnn& api = engines_.api_;
    Descriptors scratch(api);
    const Descriptor arguments = scratch.Make(
        CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
        {{CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses},
         {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids},
         {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, ToPointer(pointers.workspace)}});
    SLUICE_RETURN_IF_ERROR(scratch.TakeStatus());

    cudnnHandle_t handle = engines_.shared_.handle;
    SLUICE_RETURN_IF_ERROR(api.SetStream(handle, stream));
    absl::Status status =
        api.BackendExecute(handle, plan_.handle, arguments.handle);
    // The stream may be destroyed before the handle is.
    status.Update(api.SetStream(handle, nullptr));
    return status;
  }

 private:
  const Engines& engines_;
  std::vector<float> scalars_;
  Owned<Descriptors*> pool_;
  Descriptor plan_;
  int64_t workspace_bytes_ = 0;
};

absl::StatusOr<Engines> Engines::Start(const Gpu& gpu, const Cudnn& api) {
  const auto create = [&](cudnnHandle_t* made) { return api.Create(made); };
  SLUICE_ASSIGN_OR_RETURN(auto* shared,
                          api.handles->For(gpu.info().index, create));
  return Engines(gpu, api, *shared);
}

absl::StatusOr<std::unique_ptr<Algorithm>> Engines::Choose(
    absl::FunctionRef<std::vector<Descriptor>(Descriptors&)> describe,
    const EngineRequest& request) const {
  std::unique_lock lock(shared_.mutex);
  auto execution = std::make_unique<Execution>(*this, request.scalars);
  Descriptors& pool = execution->pool();
  const Descriptor graph =
      pool.Make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                {{CUDNN_ATTR_OPERATIONGRAPH_OPS, describe(pool)},
                 {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, shared_.handle}});
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    const Descriptor heuristic =
        pool.Make(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                  {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph},
                   {CUDNN_ATTR_ENGINEHEUR_MODE, mode}});
    const std::vector<Descriptor> best_first = pool.GetDescriptors(
        heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
        CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
        pool.CountDescriptors(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS));
    SLUICE_RETURN_IF_ERROR(pool.TakeStatus());

    for (const Descriptor configuration : best_first) {
      const bool accurate =
          IsAccurate(pool, configuration, request.allows_tensor_cores);
      SLUICE_RETURN_IF_ERROR(pool.TakeStatus());
      if (!accurate) continue;
      const Descriptor plan =
          pool.Make(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                    {{CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration},
                     {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, shared_.handle}});
      const std::vector<int64_t> bytes =
          pool.Get<int64_t>(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 1);
      // The heuristic only suggests: an engine may yet turn the shape down.
      absl::Status status = pool.TakeStatus();
      if (absl::IsResourceExhausted(status)) return status;
      if (bytes.empty() || bytes[0] > request.workspace_limit) continue;
      execution->Use(plan, bytes[0]);
      lock.unlock();  // The trial takes it.
      SLUICE_ASSIGN_OR_RETURN(const bool works,
                              PassesTrial(gpu_, *execution, request.operands));
      if (works) return execution;
      lock.lock();
    }
  }
  return absl::UnimplementedError("cuDNN has no engine for this");
}

}  // namespace sluice::cuda

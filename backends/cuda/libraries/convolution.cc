#include "sluice/backends/cuda/libraries/convolution.h"

#include <cuda.h>
#include <cudnn_graph.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/libraries/cudnn.h"
#include "sluice/backends/cuda/libraries/descriptors.h"
#include "sluice/backends/cuda/libraries/handles.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/cuda/libraries/trial.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/tensor_type.h"

namespace sluice::cuda {
namespace {

using lowering::ConvStep;
using lowering::View;

// No engine asks for more.
constexpr int64_t kEnoughAlignment = 16;
// An engine may have this much workspace, and as much again as its operands.
constexpr int64_t kBaseWorkspaceBytes = 32 << 20;

enum TensorId : int64_t {  // NOLINT(performance-enum-size): cuDNN's own type.
  kInput = 1,
  kWeights,
  kOutput,
  kBias,
  kResidual,
  kFirstVirtual,
};

std::vector<int64_t> ChannelsLast(int rank) {
  std::vector<int64_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool IsChannelsLast(const View& view) {
  return IsRowMajor(Transposed(view, ChannelsLast(view.rank())));
}

cudnnDataType_t DnnTypeOf(DType dtype) {
  if (dtype == kF16) return CUDNN_DATA_HALF;
  if (dtype == kBF16) return CUDNN_DATA_BFLOAT16;
  return dtype == kF32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

// Describes a step as convolution, + residual, + bias, relu: the order in which
// the precompiled engines recognise them.
class OperationGraph {
 public:
  OperationGraph(Descriptors& pool, const ConvStep& step)
      : pool_(pool),
        step_(step),
        is_double_(step.output.dtype == kF64),
        compute_type_(is_double_ ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
        results_left_(1 + int{step.epilogue.residual.has_value()} +
                      int{step.epilogue.bias.has_value()} +
                      int{step.epilogue.relu}) {}

  Descriptor Build(cudnnHandle_t handle) && {
    const auto& [bias, residual, relu, clamp] = step_.epilogue;
    Convolve();
    if (residual) Add(Stored(kResidual, step_.output.shape, *residual));
    if (bias) {
      Shape channels(step_.output.rank(), 1);
      channels[1] = step_.output.shape[1];
      Add(Stored(kBias, channels, *bias));
    }
    if (relu) Relu();
    return pool_.Make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                      {{CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_},
                       {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle}});
  }

 private:
  // cuDNN needs two spatial axes, so a lone one gets `unit` before it.
  std::vector<int64_t> Widened(std::vector<int64_t> values,
                               int64_t unit) const {
    if (step_.output.rank() == 3) values.insert(values.end() - 1, unit);
    return values;
  }

  Descriptor Tensor(int64_t id, const Shape& narrow, cudnnDataType_t type,
                    int64_t alignment) {
    // The library infers the layout from strides, those of unit axes included.
    const Shape shape = Widened(narrow, 1);
    const lowering::Strides strides = lowering::DenseStrides(
        shape, ChannelsLast(static_cast<int>(shape.size())));
    return pool_.Make(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                      {{CUDNN_ATTR_TENSOR_UNIQUE_ID, id},
                       {CUDNN_ATTR_TENSOR_DATA_TYPE, type},
                       {CUDNN_ATTR_TENSOR_DIMENSIONS, shape},
                       {CUDNN_ATTR_TENSOR_STRIDES, strides},
                       {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment},
                       {CUDNN_ATTR_TENSOR_IS_VIRTUAL, id >= kFirstVirtual}});
  }

  Descriptor Stored(TensorId id, const Shape& shape, lowering::Address at) {
    return Tensor(id, shape, DnnTypeOf(step_.output.dtype),
                  std::min(AlignmentAt(at.offset), kEnoughAlignment));
  }

  // Only the last is rounded and stored.
  Descriptor NextResult() {
    const View& output = step_.output;
    result_ = --results_left_ == 0
                  ? Stored(kOutput, output.shape, output.address)
                  : Tensor(kFirstVirtual + results_left_, output.shape,
                           compute_type_, kEnoughAlignment);
    return result_;
  }

  Attribute Scale(cudnnBackendAttributeName_t name, float value) const {
    return is_double_ ? Attribute(name, double{value}) : Attribute(name, value);
  }

  void Convolve() {
    const prim::Sliding& sliding = step_.sliding;
    const std::vector<int64_t> strides = Widened(sliding.strides, 1);
    // The library infers the groups from the channels of input and weights.
    const Descriptor convolution = pool_.Make(
        CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
        {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, compute_type_},
         {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION},
         {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS,
          static_cast<int64_t>(strides.size())},
         {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, strides},
         {CUDNN_ATTR_CONVOLUTION_DILATIONS, Widened(sliding.dilations, 1)},
         {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, Widened(sliding.pad_low, 0)},
         {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, Widened(sliding.pad_high, 0)}});
    operations_.push_back(pool_.Make(
        CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
        {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, convolution},
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
          Stored(kInput, step_.input.shape, step_.input.address)},
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
          Stored(kWeights, step_.weights.shape, step_.weights.address)},
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, NextResult()},
         Scale(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1),
         Scale(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0)}));
  }

  void Add(Descriptor addend) {
    Pointwise({{CUDNN_ATTR_POINTWISE_MODE, CUDNN_POINTWISE_ADD}},
              {{CUDNN_ATTR_OPERATION_POINTWISE_BDESC, addend}});
  }

  void Relu() {
    Pointwise({{CUDNN_ATTR_POINTWISE_MODE, CUDNN_POINTWISE_RELU_FWD},
               {CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_PROPAGATE_NAN}},
              {});
  }

  void Pointwise(std::vector<Attribute> function,
                 std::vector<Attribute> operation) {
    function.emplace_back(CUDNN_ATTR_POINTWISE_MATH_PREC, compute_type_);
    operation.insert(
        operation.begin(),
        {{CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
          pool_.Make(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, function)},
         {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, result_},
         Scale(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1),
         Scale(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1)});
    operation.emplace_back(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, NextResult());
    operations_.push_back(
        pool_.Make(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, operation));
  }

  Descriptors& pool_;
  const ConvStep& step_;
  const bool is_double_;
  const cudnnDataType_t compute_type_;
  int results_left_;
  Descriptor result_;
  std::vector<Descriptor> operations_;
};

class Convolutions final : public Library<ConvStep> {
 public:
  Convolutions(const Gpu& gpu, const Cudnn& api,
               SharedHandle<cudnnHandle_t>& shared, bool allow_tf32)
      : gpu_(gpu),
        api_(api),
        mutex_(shared.mutex),
        handle_(shared.handle),
        allow_tf32_(allow_tf32) {}

  absl::StatusOr<std::unique_ptr<Algorithm>> Choose(
      const ConvStep& step) override;

 private:
  friend struct Convolution;

  bool IsAccurate(Descriptors& pool, Descriptor configuration,
                  DType dtype) const;

  const Gpu& gpu_;
  const Cudnn& api_;
  std::mutex& mutex_;  // The handle holds a stream.
  cudnnHandle_t handle_;
  bool allow_tf32_;
};

struct Convolution final : Algorithm {
  explicit Convolution(Convolutions& library)
      : library(library),
        // A plan may hold modules, so it must go with the context current.
        pool(library.gpu_.Own(new Descriptors(library.api_),
                              [](Descriptors* owned) {
                                delete owned;
                                return absl::OkStatus();
                              })) {}

  int64_t workspace_bytes() const override { return workspace; }

  std::mutex& mutex() override { return library.mutex_; }

  absl::Status Enqueue(const LibraryPointers& pointers,
                       CUstream stream) override {
    std::vector<int64_t> ids;
    std::vector<void*> addresses;
    for (const auto& [id, pointer] : {std::pair(kInput, pointers.input),
                                      {kWeights, pointers.weights},
                                      {kOutput, pointers.output},
                                      {kBias, pointers.bias},
                                      {kResidual, pointers.residual}}) {
      if (pointer == 0) continue;
      ids.push_back(id);
      addresses.push_back(ToPointer(pointer));
    }
    const Cudnn& api = library.api_;
    Descriptors scratch(api);
    const Descriptor arguments = scratch.Make(
        CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
        {{CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses},
         {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids},
         {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, ToPointer(pointers.workspace)}});
    SLUICE_RETURN_IF_ERROR(scratch.TakeStatus());

    cudnnHandle_t handle = library.handle_;
    SLUICE_RETURN_IF_ERROR(api.SetStream(handle, stream));
    absl::Status status =
        api.BackendExecute(handle, plan.handle, arguments.handle);
    // The stream may be destroyed before the handle is.
    status.Update(api.SetStream(handle, nullptr));
    return status;
  }

  Convolutions& library;
  Owned<Descriptors*> pool;
  Descriptor plan;
  int64_t workspace = 0;
};

bool Convolutions::IsAccurate(Descriptors& pool, Descriptor configuration,
                              DType dtype) const {
  for (const Descriptor engine :
       pool.GetDescriptors(configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                           CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)) {
    for (const auto note : pool.Get<cudnnBackendNumericalNote_t>(
             engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
             CUDNN_NUMERICAL_NOTE_TYPE_COUNT)) {
      // On f32, tensor cores mean TF32.
      const bool harmless = note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
                            (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE &&
                             (dtype != kF32 || allow_tf32_));
      if (!harmless) return false;
    }
  }
  return true;
}

absl::StatusOr<std::unique_ptr<Algorithm>> Convolutions::Choose(
    const ConvStep& step) {
  int64_t workspace_limit = kBaseWorkspaceBytes;
  for (const View* view : {&step.input, &step.weights, &step.output}) {
    if (!IsChannelsLast(*view)) {
      return absl::UnimplementedError("cuDNN needs channels-last operands");
    }
    workspace_limit += view->type().byte_size();
  }

  std::unique_lock lock(mutex_);
  auto convolution = std::make_unique<Convolution>(*this);
  Descriptors& pool = *convolution->pool;
  const Descriptor graph = OperationGraph(pool, step).Build(handle_);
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
      const bool accurate = IsAccurate(pool, configuration, step.output.dtype);
      SLUICE_RETURN_IF_ERROR(pool.TakeStatus());
      if (!accurate) continue;
      convolution->plan =
          pool.Make(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                    {{CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration},
                     {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle_}});
      const std::vector<int64_t> bytes = pool.Get<int64_t>(
          convolution->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 1);
      // The heuristic only suggests: an engine may yet turn the shape down.
      absl::Status status = pool.TakeStatus();
      if (absl::IsResourceExhausted(status)) return status;
      if (bytes.empty() || bytes[0] > workspace_limit) continue;
      convolution->workspace = bytes[0];
      lock.unlock();  // The trial takes it.
      SLUICE_ASSIGN_OR_RETURN(const bool works,
                              PassesTrial(gpu_, *convolution, step));
      if (works) return convolution;
      lock.lock();
    }
  }
  return absl::UnimplementedError("cuDNN has no engine for this");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Library<ConvStep>>> StartConvolutions(
    const Gpu& gpu, const Cudnn& api, bool allow_tf32) {
  const auto create = [&](cudnnHandle_t* made) { return api.Create(made); };
  SLUICE_ASSIGN_OR_RETURN(auto* shared,
                          api.handles->For(gpu.info().index, create));
  return std::make_unique<Convolutions>(gpu, api, *shared, allow_tf32);
}

}  // namespace sluice::cuda

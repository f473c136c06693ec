#include "sluice/backends/cuda/libraries/convolution.h"

#include <cudnn_graph.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/libraries/cudnn.h"
#include "sluice/backends/cuda/libraries/descriptors.h"
#include "sluice/backends/cuda/libraries/engines.h"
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

// An engine may have this much workspace, and as much again as its operands.
constexpr int64_t kBaseWorkspaceBytes = 32 << 20;

std::vector<int64_t> ChannelsLast(int rank) {
  std::vector<int64_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool IsChannelsLast(const View& view) {
  return IsRowMajor(Transposed(view, ChannelsLast(view.rank())));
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

  std::vector<Descriptor> Build() && {
    const auto& [bias, residual, relu, clamp, rescale] = step_.epilogue;
    Convolve();
    if (residual) Add(Stored(kResidual, step_.output.shape, *residual));
    if (bias) {
      Shape channels(step_.output.rank(), 1);
      channels[1] = step_.output.shape[1];
      Add(Stored(kBias, channels, *bias));
    }
    if (relu) Relu();
    return std::move(operations_);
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
  Convolutions(const Engines& engines, bool allow_tf32)
      : engines_(engines), allow_tf32_(allow_tf32) {}

  absl::StatusOr<std::unique_ptr<Algorithm>> Choose(
      const ConvStep& step) override {
    int64_t workspace_limit = kBaseWorkspaceBytes;
    for (const View* view : {&step.input, &step.weights, &step.output}) {
      if (!IsChannelsLast(*view)) {
        return absl::UnimplementedError("cuDNN needs channels-last operands");
      }
      workspace_limit += view->type().byte_size();
    }
    return engines_.Choose(
        [&](Descriptors& pool) { return OperationGraph(pool, step).Build(); },
        {.operands = TrialOperands(step),
         .workspace_limit = workspace_limit,
         // On f32, tensor cores mean TF32.
         .allows_tensor_cores = step.output.dtype != kF32 || allow_tf32_});
  }

 private:
  Engines engines_;
  bool allow_tf32_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Library<ConvStep>>> StartConvolutions(
    const Gpu& gpu, const Cudnn& api, bool allow_tf32) {
  SLUICE_ASSIGN_OR_RETURN(const Engines engines, Engines::Start(gpu, api));
  return std::make_unique<Convolutions>(engines, allow_tf32);
}

}  // namespace sluice::cuda

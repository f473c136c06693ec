#include "sluice/backends/cuda/libraries/attention.h"

#include <cudnn_graph.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/libraries/cudnn.h"
#include "sluice/backends/cuda/libraries/descriptors.h"
#include "sluice/backends/cuda/libraries/engines.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/lowering/plan/attention_step.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/tensor_type.h"

namespace sluice::cuda {
namespace {

using lowering::AttentionStep;
using lowering::View;

// With the batch axes from `first_head` on as its heads.
std::optional<View> InHeads(const View& view, int first_head) {
  constexpr int64_t kUnit = kEnoughAlignment / 2;  // In elements.
  constexpr int64_t kMostBlocks = 65535;           // Along a grid's y and z.
  constexpr int64_t kWidest = 256;
  const int rows = view.rank() - 2;
  Shape shape = {1, 1, view.shape[rows], view.shape.back()};
  for (int axis = 0; axis < rows; ++axis) {
    shape[axis < first_head ? 0 : 1] *= view.shape[axis];
  }
  std::optional<View> heads = Reshaped(view, shape);
  // A single query leaves most of the engines' tiles empty.
  if (!heads || shape[0] > kMostBlocks || shape[1] > kMostBlocks ||
      shape[2] < 2 || shape[3] > kWidest || shape[3] % kUnit != 0 ||
      view.address.offset % kEnoughAlignment != 0) {
    return std::nullopt;
  }
  int64_t span = shape[3];
  for (int axis = 2; axis >= 0; --axis) {
    int64_t& stride = heads->strides[axis];
    if (shape[axis] == 1) stride = span;
    if (stride < shape[3] || stride % kUnit != 0) return std::nullopt;
    span += (shape[axis] - 1) * stride;
  }
  if (span > std::numeric_limits<int32_t>::max()) return std::nullopt;
  return heads;
}

// Whether only heads share keys, and those that do are adjacent.
bool GroupsHeads(const AttentionStep& step, int first_head) {
  bool shares = false;
  for (int axis = 0; axis < step.query.rank() - 2; ++axis) {
    if (shares && step.key.shape[axis] > 1) return false;
    shares = shares || step.key.shape[axis] != step.query.shape[axis];
    if (shares && axis < first_head) return false;
  }
  return true;
}

class AttentionGraph {
 public:
  AttentionGraph(Descriptors& pool, const HeadAttention& step)
      : pool_(pool), step_(step), pairs_(step.query.shape), rows_(pairs_) {
    pairs_.back() = step.key.shape[2];
    rows_.back() = 1;
  }

  // The values of the scalars that Build names.
  static std::vector<float> Scalars(const HeadAttention& step) {
    if (!step.is_causal) return {step.scale};
    return {step.scale, -std::numeric_limits<float>::infinity()};
  }

  std::vector<Descriptor> Build() && {
    const Descriptor dots = Multiply(
        Stored(kInput, step_.query),
        Stored(kWeights, Transposed(step_.key, {0, 1, 3, 2})), Virtual(pairs_));
    Descriptor scores =
        Apply(CUDNN_POINTWISE_MUL, {dots, Scalar(0)}, Virtual(pairs_));
    if (step_.is_causal) {
      const Descriptor sees = Apply(
          CUDNN_POINTWISE_CMP_GE, {Position(scores, 2), Position(scores, 3)},
          Virtual(pairs_, CUDNN_DATA_BOOLEAN), CUDNN_DATA_BOOLEAN);
      scores = Apply(CUDNN_POINTWISE_BINARY_SELECT, {scores, Scalar(1), sees},
                     Virtual(pairs_));
    }
    Multiply(Softmax(scores), Stored(kValues, step_.value),
             Stored(kOutput, step_.output));
    return std::move(operations_);
  }

 private:
  Descriptor Softmax(Descriptor scores) {
    const Descriptor largest = Reduce(CUDNN_REDUCE_TENSOR_MAX, scores);
    const Descriptor shifted =
        Apply(CUDNN_POINTWISE_SUB, {scores, largest}, Virtual(pairs_));
    const Descriptor powers =
        Apply(CUDNN_POINTWISE_EXP, {shifted}, Virtual(pairs_));
    const Descriptor total = Reduce(CUDNN_REDUCE_TENSOR_ADD, powers);
    // Nothing reads these two, but no engine takes a softmax without them.
    const Descriptor log = Apply(CUDNN_POINTWISE_LOG, {total}, Virtual(rows_));
    Apply(CUDNN_POINTWISE_ADD, {largest, log}, Virtual(rows_));
    return Apply(CUDNN_POINTWISE_DIV, {powers, total},
                 Virtual(pairs_, DnnTypeOf(step_.value.dtype)));
  }

  Descriptor Tensor(int64_t id, const Shape& shape,
                    const lowering::Strides& strides, cudnnDataType_t type) {
    const bool is_virtual = id >= kFirstVirtual;
    return pool_.Make(
        CUDNN_BACKEND_TENSOR_DESCRIPTOR,
        {{CUDNN_ATTR_TENSOR_UNIQUE_ID, id},
         {CUDNN_ATTR_TENSOR_DATA_TYPE, type},
         {CUDNN_ATTR_TENSOR_DIMENSIONS, shape},
         {CUDNN_ATTR_TENSOR_STRIDES, strides},
         {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, kEnoughAlignment},
         {CUDNN_ATTR_TENSOR_IS_VIRTUAL, is_virtual},
         {CUDNN_ATTR_TENSOR_IS_BY_VALUE, id >= kFirstScalar && !is_virtual}});
  }

  Descriptor Stored(TensorId id, const View& view) {
    return Tensor(id, view.shape, view.strides, DnnTypeOf(view.dtype));
  }

  Descriptor Scalar(int number) {
    return Tensor(kFirstScalar + number, {1, 1, 1, 1}, {1, 1, 1, 1},
                  CUDNN_DATA_FLOAT);
  }

  Descriptor Virtual(const Shape& shape,
                     cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    return Tensor(
        next_virtual_++, shape,
        {shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1},
        type);
  }

  Descriptor Multiply(Descriptor a, Descriptor b, Descriptor result) {
    const Descriptor how =
        pool_.Make(CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                   {{CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT}});
    operations_.push_back(
        pool_.Make(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                   {{CUDNN_ATTR_OPERATION_MATMUL_DESC, how},
                    {CUDNN_ATTR_OPERATION_MATMUL_ADESC, a},
                    {CUDNN_ATTR_OPERATION_MATMUL_BDESC, b},
                    {CUDNN_ATTR_OPERATION_MATMUL_CDESC, result}}));
    return result;
  }

  Descriptor Reduce(cudnnReduceTensorOp_t combiner, Descriptor pairs) {
    const Descriptor how =
        pool_.Make(CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
                   {{CUDNN_ATTR_REDUCTION_OPERATOR, combiner},
                    {CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT}});
    const Descriptor result = Virtual(rows_);
    operations_.push_back(
        pool_.Make(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                   {{CUDNN_ATTR_OPERATION_REDUCTION_DESC, how},
                    {CUDNN_ATTR_OPERATION_REDUCTION_XDESC, pairs},
                    {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result}}));
    return result;
  }

  Descriptor Position(Descriptor pairs, int64_t axis) {
    return Apply(CUDNN_POINTWISE_GEN_INDEX, {pairs},
                 Virtual(pairs_, CUDNN_DATA_INT32), CUDNN_DATA_INT32,
                 {{CUDNN_ATTR_POINTWISE_AXIS, axis}});
  }

  Descriptor Apply(cudnnPointwiseMode_t mode,
                   const std::vector<Descriptor>& arguments, Descriptor result,
                   cudnnDataType_t precision = CUDNN_DATA_FLOAT,
                   std::vector<Attribute> function = {}) {
    constexpr cudnnBackendAttributeName_t kSlots[] = {
        CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
        CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
        CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
    function.emplace_back(CUDNN_ATTR_POINTWISE_MODE, mode);
    function.emplace_back(CUDNN_ATTR_POINTWISE_MATH_PREC, precision);
    std::vector<Attribute> operation = {
        {CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
         pool_.Make(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, function)},
        {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result}};
    for (int i = 0; i < arguments.size(); ++i) {
      operation.emplace_back(kSlots[i], arguments[i]);
    }
    operations_.push_back(
        pool_.Make(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, operation));
    return result;
  }

  Descriptors& pool_;
  const HeadAttention& step_;
  Shape pairs_;  // Of the scores.
  Shape rows_;
  int64_t next_virtual_ = kFirstVirtual;
  std::vector<Descriptor> operations_;
};

class Attentions final : public Library<HeadAttention> {
 public:
  explicit Attentions(const Engines& engines) : engines_(engines) {}

  absl::StatusOr<std::unique_ptr<Algorithm>> Choose(
      const HeadAttention& step) override {
    return engines_.Choose(
        [&](Descriptors& pool) { return AttentionGraph(pool, step).Build(); },
        {.operands = {{&LibraryPointers::input, step.query},
                      {&LibraryPointers::weights, step.key},
                      {&LibraryPointers::values, step.value},
                      {&LibraryPointers::output, step.output}},
         .scalars = AttentionGraph::Scalars(step),
         .workspace_limit = HeadAttention::kWorkspaceBytes});
  }

 private:
  Engines engines_;
};

}  // namespace

std::optional<HeadAttention> AsHeadAttention(const AttentionStep& step) {
  const lowering::ScoreRule& rule = step.rule;
  const auto scale = static_cast<float>(rule.scale);
  // No row is blind here, so only an infinite operand could call on that guard.
  if (ByteSize(step.query.dtype) != 2 || rule.cap != 0 ||
      rule.guard == lowering::ScoreRule::Guard::kNanRows ||
      !std::isnormal(scale) || scale < 0) {
    return std::nullopt;
  }
  for (int first_head = step.query.rank() - 2; first_head >= 0; --first_head) {
    const std::optional<View> query = InHeads(step.query, first_head);
    const std::optional<View> key = InHeads(step.key, first_head);
    const std::optional<View> value = InHeads(step.value, first_head);
    const std::optional<View> output = InHeads(step.output, first_head);
    if (query && key && value && output && GroupsHeads(step, first_head)) {
      return HeadAttention{*query,  *key,  *value,
                           *output, scale, step.bias.has_value()};
    }
  }
  return std::nullopt;
}

absl::StatusOr<std::unique_ptr<Library<HeadAttention>>> StartAttentions(
    const Gpu& gpu, const Cudnn& api) {
  SLUICE_ASSIGN_OR_RETURN(const Engines engines, Engines::Start(gpu, api));
  return std::make_unique<Attentions>(engines);
}

}  // namespace sluice::cuda

#include "sluice/tests/backends/cuda/simulator/cudnn_attention.h"

#include <cudnn_graph.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "sluice/ir/dtype.h"
#include "sluice/ir/half.h"
#include "sluice/ir/tensor_type.h"
#include "sluice/tests/backends/cuda/simulator/cudnn_descriptions.h"
#include "sluice/tests/backends/cuda/simulator/world.h"

namespace sluice::cuda::simulation::dnn {
namespace {

std::string PointwiseName(int64_t mode) {
  return std::map<int64_t, std::string>{
      {CUDNN_POINTWISE_MUL, "mul"},   {CUDNN_POINTWISE_GEN_INDEX, "index"},
      {CUDNN_POINTWISE_CMP_GE, "ge"}, {CUDNN_POINTWISE_BINARY_SELECT, "select"},
      {CUDNN_POINTWISE_SUB, "sub"},   {CUDNN_POINTWISE_EXP, "exp"},
      {CUDNN_POINTWISE_LOG, "log"},   {CUDNN_POINTWISE_ADD, "add"},
      {CUDNN_POINTWISE_DIV, "div"}}[mode];
}

double RoundedTo(DType dtype, double value) {
  const auto single = static_cast<float>(value);
  if (dtype == kF16) return Float16(single);
  return dtype == kBF16 ? BFloat16(single) : single;
}

}  // namespace

bool AttentionProblem::Describes(const Description& graph) {
  return graph.link(CUDNN_ATTR_OPERATIONGRAPH_OPS).type ==
         CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR;
}

AttentionProblem::AttentionProblem(const Description& graph) {
  for (const auto& operation : graph.links.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    Add(*operation);
  }
}

void AttentionProblem::Add(const Description& operation) {
  Operation& added = operations_.emplace_back();
  std::vector<Name> slots;  // The result is last.
  int64_t precision = CUDNN_DATA_FLOAT;
  if (operation.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
    added.name = "matmul";
    precision = operation.link(CUDNN_ATTR_OPERATION_MATMUL_DESC)
                    .value(CUDNN_ATTR_MATMUL_COMP_TYPE);
    slots = {CUDNN_ATTR_OPERATION_MATMUL_ADESC,
             CUDNN_ATTR_OPERATION_MATMUL_BDESC,
             CUDNN_ATTR_OPERATION_MATMUL_CDESC};
  } else if (operation.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
    const Description& how =
        operation.link(CUDNN_ATTR_OPERATION_REDUCTION_DESC);
    const int64_t combiner = how.value(CUDNN_ATTR_REDUCTION_OPERATOR);
    if (combiner == CUDNN_REDUCE_TENSOR_MAX) added.name = "max";
    if (combiner == CUDNN_REDUCE_TENSOR_ADD) added.name = "sum";
    precision = how.value(CUDNN_ATTR_REDUCTION_COMP_TYPE);
    slots = {CUDNN_ATTR_OPERATION_REDUCTION_XDESC,
             CUDNN_ATTR_OPERATION_REDUCTION_YDESC};
  } else {
    const Description& how =
        operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    added.name = PointwiseName(how.value(CUDNN_ATTR_POINTWISE_MODE));
    if (added.name == "index") {
      added.axis = how.value(CUDNN_ATTR_POINTWISE_AXIS);
    } else if (added.name != "ge") {
      precision = how.value(CUDNN_ATTR_POINTWISE_MATH_PREC);
    }
    slots = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
             CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
             CUDNN_ATTR_OPERATION_POINTWISE_TDESC,
             CUDNN_ATTR_OPERATION_POINTWISE_YDESC};
  }
  computes_in_f32_ = computes_in_f32_ && precision == CUDNN_DATA_FLOAT;
  for (const Name slot : slots) {
    if (!operation.links.contains(slot)) continue;
    const Tensor tensor(operation.link(slot));
    tensors_.emplace(tensor.id, tensor);
    added.inputs.push_back(tensor.id);
  }
  added.output = added.inputs.back();
  added.inputs.pop_back();
}

cudnnStatus_t AttentionProblem::Check() const {
  for (const auto& [id, tensor] : tensors_) {
    SLUICE_RULE(tensor.shape.size() == 4 && tensor.strides.size() == 4);
    if (tensor.is_by_value) {
      SLUICE_RULE(ElementCount(tensor.shape) == 1 && tensor.dtype == kF32);
    } else if (!tensor.is_virtual) {
      // The kernels move 16 bytes at a time, and nothing checks that they can.
      SLUICE_RULE(tensor.alignment >= 16);
      SLUICE_RULE(std::ranges::count_if(tensor.strides, [](int64_t stride) {
                    return stride > 0 && stride % 8 == 0;
                  }) == 3);
    }
  }
  std::set<int64_t> made;
  for (const Operation& operation : operations_) {
    for (const int64_t input : operation.inputs) {
      SLUICE_RULE(tensors_.at(input).is_virtual == made.contains(input));
    }
    SLUICE_RULE(made.insert(operation.output).second);
    if (operation.name != "matmul") continue;
    const Shape& a = tensors_.at(operation.inputs[0]).shape;
    const Shape& b = tensors_.at(operation.inputs[1]).shape;
    SLUICE_RULE(a[0] == b[0] && a[1] % b[1] == 0 && a[3] == b[2]);
    SLUICE_RULE(tensors_.at(operation.output).shape ==
                Shape{a[0], a[1], a[2], b[3]});
  }
  return kSuccess;
}

bool AttentionProblem::HasEngines() const {
  std::string names;
  for (const Operation& operation : operations_) names += operation.name + " ";
  const std::string rest = "max sub exp sum log add div matmul ";
  if (names != "matmul mul " + rest &&
      names != "matmul mul index index ge select " + rest) {
    return false;
  }
  const Operation& first = operations_.front();
  const Operation& last = operations_.back();
  const DType dtype = tensors_.at(last.output).dtype;
  // With the axis along which a head lies.
  for (const auto& [id, axis] : {std::pair(first.inputs[0], 3),
                                 {first.inputs[1], 2},
                                 {last.inputs[1], 3},
                                 {last.output, 3}}) {
    const Tensor& tensor = tensors_.at(id);
    if (tensor.dtype != dtype || tensor.strides[axis] != 1 ||
        tensor.shape[axis] % 8 != 0) {
      return false;
    }
  }
  return computes_in_f32_ && (dtype == kF16 || dtype == kBF16) &&
         tensors_.at(last.inputs[0]).dtype == dtype &&
         TheWorld().machine.architecture >= 80;
}

std::vector<Tensor*> AttentionProblem::Arguments() {
  std::vector<Tensor*> arguments;
  for (auto& [id, tensor] : tensors_) {
    if (!tensor.is_virtual) arguments.push_back(&tensor);
  }
  return arguments;
}

void AttentionProblem::ReadScalars() {
  for (const auto& [id, tensor] : tensors_) {
    if (tensor.is_by_value) scalars_[id] = {*static_cast<float*>(tensor.data)};
  }
}

double AttentionProblem::Element(const Operation& operation, const Values& at,
                                 const Contents& contents) const {
  // An axis that is shorter than the result's is shared by neighbours.
  const Shape& whole = tensors_.at(operation.output).shape;
  const auto input = [&](int number, int64_t row, int64_t column) {
    const int64_t id = operation.inputs[number];
    const Shape& shape = tensors_.at(id).shape;
    const int64_t head =
        at[0] * shape[0] / whole[0] * shape[1] + at[1] * shape[1] / whole[1];
    return contents.at(id).at((head * shape[2] + row % shape[2]) * shape[3] +
                              column % shape[3]);
  };
  const auto x = [&](int number) { return input(number, at[2], at[3]); };
  const std::string& name = operation.name;
  if (name == "index") return static_cast<double>(at[operation.axis]);
  if (name == "ge") return x(0) >= x(1) ? 1 : 0;
  if (name == "select") return x(2) != 0 ? x(0) : x(1);
  if (name == "add") return x(0) + x(1);
  if (name == "sub") return x(0) - x(1);
  if (name == "mul") return x(0) * x(1);
  if (name == "div") return x(0) / x(1);
  if (name == "exp") return std::exp(x(0));
  if (name == "log") return std::log(x(0));
  double total = name == "max" ? -std::numeric_limits<double>::infinity() : 0;
  for (int64_t i = 0; i < tensors_.at(operation.inputs[0]).shape[3]; ++i) {
    double term = input(0, at[2], i);
    if (name == "matmul") term *= input(1, i, at[3]);
    total = name == "max" ? std::max(total, term) : total + term;
  }
  return total;
}

bool AttentionProblem::Compute() const {
  Contents contents = scalars_;
  for (const Operation& operation : operations_) {
    for (const int64_t id : operation.inputs) {
      if (contents.contains(id)) continue;
      const Tensor& tensor = tensors_.at(id);
      Values at(4);
      do {
        if (!Read(tensor.data, tensor.dtype, tensor.Index(at),
                  contents[id].emplace_back())) {
          return false;
        }
      } while (Advance(at, tensor.shape, 0));
    }
    const Tensor& result = tensors_.at(operation.output);
    Values at(4);
    do {
      const double value = Element(operation, at, contents);
      contents[result.id].push_back(RoundedTo(result.dtype, value));
      if (!result.is_virtual &&
          !Write(result.data, result.dtype, result.Index(at), value)) {
        return false;
      }
    } while (Advance(at, result.shape, 0));
  }
  return true;
}

}  // namespace sluice::cuda::simulation::dnn

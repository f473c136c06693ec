#include "sluice/ops/internal/backward.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/internal/axes.h"

namespace sluice::internal {
namespace {

BuilderState& CurrentBuilder() { return *OpCall::Current().builder(); }

bool IsCurrentVersion(ValueId value) {
  const std::vector<Draft::Value>& values = CurrentBuilder().draft().values;
  return values[values[value.index()].first.index()].current == value;
}

Tensor HandleOf(ValueId value) {
  return Access::MakeTensor(OpCall::Current().builder(),
                            CurrentBuilder().draft(), value);
}

// A value that has been overwritten is computed again, if its operands have
// not.
Tensor Recall(ValueId value, const Op& reader) {
  return OpCall::Current().Run([&]() -> Result {
    if (IsCurrentVersion(value)) return HandleOf(value);
    const Graph& graph = CurrentBuilder().graph();
    const OpId id = CurrentBuilder().draft().values[value.index()].producer;
    if (id.valid()) {
      const Op producer = graph.op(id);
      if (producer.primitive.callees().empty() && producer.updates.empty() &&
          std::ranges::all_of(producer.operands, IsCurrentVersion)) {
        Tensors operands;
        for (ValueId operand : producer.operands)
          operands.push_back(HandleOf(operand));
        return Emit(producer.primitive, operands);
      }
    }
    return InvalidArgument(
        "the gradient of ", reader.primitive.label(), " needs a ",
        graph.type(value),
        " that has since been updated in place; update a Copy of it");
  });
}

// Undoes broadcasting.
Tensor SumTo(const Tensor& gradient, const Shape& shape) {
  const int64_t added = gradient.rank() - std::ssize(shape);
  Ints axes;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    const bool stretched = axis < added || shape[axis - added] == 1;
    if (stretched && gradient.shape()[axis] != 1) axes.push_back(axis);
  }
  return Reshaped(axes.empty()
                      ? gradient
                      : Emit(prim::Reduce{Combiner::kSum, axes}, {gradient}),
                  shape);
}

class BackwardPass {
 public:
  explicit BackwardPass(const std::vector<ValueId>& wanted)
      : op_count_(std::ssize(graph().ops)),
        active_(graph().values.size()),
        gradients_(graph().values.size()) {
    for (ValueId value : wanted) Activate(value);
    for (const Op& op : graph().ops) {
      if (std::ranges::none_of(op.operands,
                               [&](ValueId v) { return active_[v.index()]; }))
        continue;
      for (ValueId result : op.results) Activate(result);
    }
  }

  void Add(ValueId value, const Tensor& gradient) {
    if (!active_[value.index()] || !gradient.ok()) return;
    const Tensor share = SumTo(gradient, Shape(graph().type(value).shape));
    Tensor& total = gradients_[value.index()];
    total = total.ok() ? total + share : share;
  }

  void Run() {
    OpCall& call = OpCall::Current();
    for (int64_t i = op_count_ - 1; i >= 0 && call.ok(); --i) {
      const absl::Status status = Visit(graph().ops[i]);
      if (!status.ok()) call.Check(Annotate(status, graph().OpName(OpId(i))));
    }
  }

  Tensor GradientOf(ValueId value) const {
    const Tensor& gradient = gradients_[value.index()];
    return gradient.ok() ? gradient
                         : Filled(TensorType(graph().type(value)), 0);
  }

 private:
  // Adding ops and graphs moves it, so no reference into it is kept.
  static const Graph& graph() { return CurrentBuilder().graph(); }

  void Activate(ValueId value) {
    const TensorType& type = graph().type(value);
    active_[value.index()] = IsFloat(type.dtype) && type.element_count() > 0;
  }

  absl::Status Visit(const Op& op) {
    if (std::ranges::none_of(op.results, [&](ValueId v) {
          return gradients_[v.index()].ok();
        })) {
      return absl::OkStatus();
    }
    Forward forward = {op};
    for (ValueId result : op.results)
      forward.gradients.push_back(gradients_[result.index()]);
    std::vector<int> slots;
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      forward.types.push_back(graph().type(op.operands[slot]));
      forward.wanted.push_back(active_[op.operands[slot].index()]);
      if (forward.wanted.back()) slots.push_back(slot);
    }
    if (slots.empty()) return absl::OkStatus();

    Tensors shares;
    if (op.primitive.callees().empty()) {
      for (int slot : slots) {
        SLUICE_ASSIGN_OR_RETURN(shares.emplace_back(), Pullback(forward, slot));
      }
    } else {
      SLUICE_ASSIGN_OR_RETURN(shares, ControlPullback(forward));
    }
    for (int i = 0; i < slots.size(); ++i)
      Add(forward.op.operands[slots[i]], shares[i]);
    return absl::OkStatus();
  }

  int64_t op_count_;
  std::vector<bool> active_;  // By value: a float that depends on a wanted one.
  Tensors gradients_;         // By value.
};

}  // namespace

Tensor Forward::operand(int slot) const {
  return Recall(op.operands[slot], op);
}
Tensor Forward::result() const { return Recall(op.results[0], op); }

Tensor Filled(const TensorType& type, double value) {
  return Emit(prim::Broadcast{type.shape}, {AsTensor(value, type.dtype)});
}

Tensors Backward(const std::vector<ValueId>& results, const Tensors& seeds,
                 const std::vector<ValueId>& wanted) {
  Tensors gradients(wanted.size());
  if (!OpCall::Current().ok()) return gradients;
  BackwardPass pass(wanted);
  for (int i = 0; i < results.size(); ++i) pass.Add(results[i], seeds[i]);
  pass.Run();
  for (int i = 0; i < wanted.size(); ++i)
    gradients[i] = pass.GradientOf(wanted[i]);
  return gradients;
}

}  // namespace sluice::internal

#include "sluice/ops/internal/gradients/backward.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/gradients/dependence.h"
#include "sluice/ops/internal/gradients/pullbacks.h"
#include "sluice/ops/internal/precision.h"

namespace sluice::internal {
namespace {

// The gradient of one value, as its shares arrive. Those of slices are laid
// side by side, so the gradient of a Split is one Concat.
class GradientSum {
 public:
  // It may be wider than the value.
  Tensor& sum() { return sum_; }

  void Add(const Tensor& share) {
    sum_ = Plus(sum_, sum_.ok() ? Narrowed(share, sum_.dtype()) : share);
  }

  // False unless the slice is a range of one axis.
  bool AddSlice(const prim::Slice& slice, const Shape& whole,
                const Tensor& share) {
    Ints cut;
    for (int axis = 0; axis < whole.size(); ++axis) {
      if (slice.steps[axis] != 1) return false;
      if (slice.sizes[axis] != whole[axis]) cut.push_back(axis);
    }
    if (cut.size() != 1) return false;
    pieces_.push_back({cut[0], slice.starts[cut[0]], share});
    return true;
  }

  Tensor Total(const TensorType& type) {
    std::ranges::stable_sort(pieces_, {}, [](const Piece& piece) {
      return std::pair(piece.axis, piece.start);
    });
    for (auto next = pieces_.begin(); next != pieces_.end();) {
      const int64_t axis = next->axis;
      Tensors row;
      int64_t end = 0;
      auto zeros_up_to = [&](int64_t start) {
        TensorType gap = type;
        gap.shape[axis] = start - end;
        if (start > end) row.push_back(Filled(gap, 0));
      };
      for (; next != pieces_.end() && next->axis == axis && next->start >= end;
           ++next) {
        zeros_up_to(next->start);
        row.push_back(next->share);
        end = next->start + next->share.shape()[axis];
      }
      zeros_up_to(type.shape[axis]);
      Add(Emit(prim::Concat{axis}, row));
    }
    pieces_.clear();
    return sum_;
  }

 private:
  struct Piece {
    int64_t axis;
    int64_t start;
    Tensor share;
  };

  Tensor sum_;
  std::vector<Piece> pieces_;
};

class BackwardPass {
 public:
  BackwardPass(Draft& draft, const ValueIds& wanted, Recall recall)
      : draft_(draft),
        recall_(recall),
        op_count_(std::ssize(graph().ops)),
        active_(Downstream(draft, wanted)) {}

  void Add(ValueId value, const Tensor& gradient) {
    if (!IsActive(value) || !gradient.ok()) return;
    sums_[value].Add(SumTo(gradient, Shape(graph().type(value).shape)));
  }

  void StartFrom(ValueId input, const Tensor& sum) {
    sums_[input].sum() = sum;
    running_.insert(input);
  }

  void Run() {
    OpCall& call = OpCall::Current();
    for (int64_t i = op_count_ - 1; i >= 0 && call.ok(); --i) {
      const absl::Status status = Visit(OpId(i));
      if (!status.ok()) call.Check(Annotate(status, PathOf(OpId(i))));
    }
  }

  Tensor GradientOf(ValueId value) {
    const auto found = sums_.find(value);
    if (found == sums_.end()) return {};
    const TensorType type = graph().type(value);
    const Tensor total = found->second.Total(type);
    return total.ok() && !running_.contains(value) ? Narrowed(total, type.dtype)
                                                   : total;
  }

 private:
  // The reshapes and transposes that make a value of `root`, the last first.
  struct Views {
    ValueId root;
    std::vector<Op> ops;
  };

  // Adding ops and graphs moves it, so no reference into it is kept.
  const Graph& graph() const {
    return OpCall::Current().builder()->GraphOf(draft_);
  }

  std::string PathOf(OpId id) const {
    if (draft_.id == kMainGraph) return graph().OpName(id);
    return absl::StrCat("graph ", Quoted(graph().name), ": ",
                        graph().OpName(id));
  }

  bool IsActive(ValueId value) const {
    return value.index() < active_.size() && active_[value.index()];
  }

  // Nothing if no gradient passes from the results to the operands.
  std::optional<Forward> Prepare(Op op, const ValueIds& ruled) {
    Forward forward = {std::move(op), recall_};
    for (ValueId result : forward.op.results) {
      forward.gradients.push_back(std::ranges::count(ruled, result) > 0
                                      ? Tensor()
                                      : GradientOf(result));
    }
    for (ValueId operand : forward.op.operands) {
      forward.types.push_back(graph().type(operand));
      forward.wanted.push_back(IsActive(operand));
    }
    if (std::ranges::none_of(forward.gradients, &Tensor::ok) ||
        std::ranges::count(forward.wanted, true) == 0) {
      return std::nullopt;
    }
    return forward;
  }

  void Distribute(const Forward& forward, const Tensors& shares) {
    for (int slot = 0; slot < shares.size(); ++slot) {
      Add(forward.op.operands[slot], shares[slot]);
    }
  }

  // A Rule takes the gradients of its results. The ops that it stands for are
  // visited all the same, and pass on whatever reaches them in other ways.
  absl::Status Visit(OpId id) {
    Rule rule;
    if (const auto found = draft_.rules.find(id); found != draft_.rules.end()) {
      rule = found->second;
      const auto ends =
          Prepare({graph().op(id).primitive, rule.operands, rule.results}, {});
      if (ends && rule.pullback) Distribute(*ends, rule.pullback(*ends));
    }
    std::optional<Forward> forward = Prepare(graph().op(id), rule.results);
    if (!forward) return absl::OkStatus();
    const Op& op = forward->op;
    if (!op.primitive.callees().empty()) return VisitCallSite(*forward, id);
    if (VisitPart(*forward)) return absl::OkStatus();
    // An update's new part is read from the gradient before it is cleared
    // there, so that the clearing can be in place.
    const bool backwards = op.primitive.As<prim::DynamicUpdate>() ||
                           op.primitive.As<prim::Scatter>();
    Tensors shares(op.operands.size());
    for (int i = 0; i < shares.size(); ++i) {
      const int slot = backwards ? static_cast<int>(shares.size()) - 1 - i : i;
      if (!forward->wanted[slot]) continue;
      SLUICE_ASSIGN_OR_RETURN(shares[slot], Pullback(*forward, slot));
    }
    Distribute(*forward, shares);
    return absl::OkStatus();
  }

  // False unless the op reads a part of its operand, and is dealt with.
  bool VisitPart(const Forward& forward) {
    const Primitive& primitive = forward.op.primitive;
    const ValueId whole = forward.op.operands[0];
    const auto* slice = primitive.As<prim::Slice>();
    if (slice == nullptr && !primitive.As<prim::DynamicSlice>() &&
        !primitive.As<prim::Gather>())
      return false;
    const std::optional<Views> views = ViewsOfRunningSum(whole);
    if (slice != nullptr &&
        (!views || slice->steps != Ints(slice->steps.size(), 1))) {
      return sums_[whole].AddSlice(*slice, forward.types[0].shape,
                                   forward.gradients[0]);
    }
    const Views path = views.value_or(Views{whole});
    SetSum(path, AddPart(forward, SumOf(path)));
    return true;
  }

  absl::Status VisitCallSite(Forward& forward, OpId id) {
    const Op& op = forward.op;
    forward.sums.resize(op.operands.size());
    std::vector<Views> lent(op.operands.size());
    absl::flat_hash_set<ValueId> taken;
    for (int slot = 0; slot < lent.size() && !IsBranching(op.primitive);
         ++slot) {
      std::optional<Views> views = ViewsOfRunningSum(op.operands[slot]);
      if (!forward.wanted[slot] || !views || !taken.insert(views->root).second)
        continue;
      lent[slot] = *std::move(views);
      forward.sums[slot] = SumOf(lent[slot]);
    }
    SLUICE_ASSIGN_OR_RETURN(Tensors shares,
                            ControlPullback(forward, draft_, id));
    for (int slot = 0; slot < lent.size(); ++slot) {
      if (forward.sums[slot].ok())
        SetSum(lent[slot], std::exchange(shares[slot], {}));
    }
    Distribute(forward, shares);
    return absl::OkStatus();
  }

  // Nothing unless `value` is an input with a running sum, or a view of one.
  std::optional<Views> ViewsOfRunningSum(ValueId value) const {
    if (running_.empty()) return std::nullopt;
    Views views = {value};
    while (!running_.contains(views.root)) {
      const OpId id = draft_.values[views.root.index()].producer;
      if (!id.valid() || draft_.rules.contains(id)) return std::nullopt;
      const Op& op = graph().op(id);
      if (!op.primitive.As<prim::Reshape>() &&
          !op.primitive.As<prim::Transpose>())
        return std::nullopt;
      views.root = op.operands[0];
      views.ops.push_back(op);
    }
    return views;
  }

  Tensor SumOf(const Views& views) {
    Tensor sum = sums_[views.root].sum();
    for (const Op& op : std::views::reverse(views.ops))
      sum = Emit(op.primitive, {sum});
    return sum;
  }

  void SetSum(const Views& views, Tensor sum) {
    for (const Op& op : views.ops) {
      sum = Pullback(
                {op, recall_, {graph().type(op.operands[0])}, {true}, {sum}}, 0)
                .value();
    }
    sums_[views.root].sum() = sum;
  }

  Draft& draft_;
  Recall recall_;
  int64_t op_count_;
  std::vector<bool> active_;
  absl::flat_hash_map<ValueId, GradientSum> sums_;
  absl::flat_hash_set<ValueId> running_;  // The inputs that came with a sum.
};

}  // namespace

Tensors Backward(Draft& draft, const ValueIds& results, const Tensors& seeds,
                 const ValueIds& wanted, Recall recall, const Tensors& sums) {
  Tensors gradients(wanted.size());
  if (!OpCall::Current().ok()) return gradients;
  BackwardPass pass(draft, wanted, recall);
  for (int i = 0; i < sums.size(); ++i) {
    if (sums[i].ok()) pass.StartFrom(wanted[i], sums[i]);
  }
  for (int i = 0; i < results.size(); ++i) pass.Add(results[i], seeds[i]);
  pass.Run();
  for (int i = 0; i < wanted.size(); ++i) {
    gradients[i] = pass.GradientOf(wanted[i]);
  }
  return gradients;
}

Tensor WithRule(Tensor result, const Tensors& operands,
                std::function<Tensors(const Forward&)> pullback) {
  Rule rule = {{}, {ValueOf(result)}, std::move(pullback)};
  for (const Tensor& operand : operands) {
    rule.operands.push_back(ValueOf(operand));
  }
  if (const OpCall& call = OpCall::Current(); call.ok()) {
    Draft& draft = call.builder()->draft();
    const OpId last = draft.values[rule.results[0].index()].producer;
    draft.rules[last] = std::move(rule);
  }
  return result;
}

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

Tensor Filled(const TensorType& type, double value) {
  return Emit(prim::Broadcast{type.shape}, {AsTensor(value, type.dtype)});
}

Tensor Plus(const Tensor& a, const Tensor& b) {
  return !a.ok() ? b : !b.ok() ? a : a + b;
}

Tensor OrZeros(const Tensor& gradient, const TensorType& type) {
  return gradient.ok() ? gradient : Filled(type, 0);
}

}  // namespace sluice::internal

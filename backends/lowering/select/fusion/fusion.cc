#include "sluice/backends/lowering/select/fusion/fusion.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "sluice/ops/primitives/catalog.h"

namespace sluice::lowering {
namespace {

using Role = Fusion::Role;

// Bounds the size of a kernel and the number of its parameters.
constexpr int kMostMembers = 256;
constexpr int kMostLoads = 48;

// Who needs a value or waits for an op: a group's index, or one of these.
constexpr int32_t kNobody = -1;
constexpr int32_t kOutside = -2;

int32_t Merge(int32_t a, int32_t b) {
  return a == kNobody || a == b ? b : kOutside;
}

AxisSet ToSet(const AxisMap& axes) {
  AxisSet set = 0;
  for (int8_t axis : axes) set |= axis == kNoAxis ? 0 : Axis(axis);
  return set;
}

Shape Extents(const Shape& shape, AxisSet axes) {
  Shape extents;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if ((axes & Axis(axis)) && shape[axis] != 1) extents.push_back(shape[axis]);
  }
  return extents;
}

AxisSet ReducedAxes(const prim::Reduce& reduce) {
  AxisSet set = 0;
  for (int64_t axis : reduce.axes) set |= Axis(axis);
  return set;
}

// The extents that an op combines into each element of its result.
Shape RowOf(const FlatGraph& graph, const FlatOp& op) {
  if (const auto* reduce = op.As<prim::Reduce>()) {
    return Extents(graph.type(op.operands[0]).shape, ReducedAxes(*reduce));
  }
  if (op.As<prim::MatMul>()) return {graph.type(op.operands[0]).shape.back()};
  return {};
}

// Whether every pass of a loop sees the operand in `slot` as it is.
bool IsLoopInvariant(const FlatOp& op, int slot) {
  if (!op.traits.is_loop) return false;
  const bool has_condition = op.traits.first == FirstOperand::kCondition;
  const int64_t carried =
      std::ssize(op.results) - std::ssize(op.source->updates);
  return slot >= has_condition + carried && !Overwrites(op, slot);
}

class Fuser {
 public:
  Fuser(const FlatGraph& graph, const Target& target)
      : graph_(graph),
        target_(target),
        demands_(graph.types.size()),
        waiting_(graph.ops.size(), kNobody) {
    fusion_.facts = AnalyseDataflow(graph, target);
    fusion_.products = FindProducts(graph, fusion_.facts);
    fusion_.choices.resize(graph.ops.size());
    fusion_.hints.resize(graph.types.size());
  }

  Fusion Run() && {
    for (int32_t i = 0; i < fusion_.products.size(); ++i) {
      const std::vector<int32_t>& ops = fusion_.products[i].ops;
      for (int32_t op : ops) fusion_.choices[op].role = Role::kInside;
      fusion_.choices[ops.back()] = {Role::kProduct, i};
    }
    for (const auto& [value, array] : graph_.constants) {
      demands_[value.index()].is_literal = array->element_count() == 1;
    }
    for (ValueId output : graph_.outputs) {
      demands_[output.index()].is_output = true;
      demands_[output.index()].last_read = kNever;
      fusion_.hints[output.index()].layout = Layout::kRowMajor;
    }
    for (auto i = static_cast<int32_t>(graph_.ops.size()); i-- > 0;) {
      const int32_t group = Decide(i);
      for (int32_t before : graph_.ops[i].after) {
        waiting_[before] = Merge(waiting_[before], group);
      }
      if (DoesWork(i) && group != open_group_) {
        const bool makes_output =
            fusion_.choices[i].role == Role::kRoot &&
            demands_[graph_.ops[i].results[0].index()].is_output;
        open_group_ = makes_output ? group : kNobody;
      }
    }
    return std::move(fusion_);
  }

 private:
  struct Demand {
    int32_t group = kNobody;
    AxisMap axes;
    Time last_read = 0;
    bool is_literal = false;
    bool is_output = false;
  };

  // Whether it is more than a view or arithmetic on one element.
  bool DoesWork(int32_t i) const {
    const OpClass kind = fusion_.facts[i].kind;
    return kind == OpClass::kMap
               ? graph_.type(graph_.ops[i].results[0]).element_count() > 1
               : kind == OpClass::kReduce || kind == OpClass::kOther;
  }

  // Whether the group of an output's consumers can also store it. Nothing else
  // lies between them, so no temporary waits longer for that. A step with
  // several results cannot reduce, so this must not take a softmax apart.
  bool CanStore(int32_t i, const Demand& demand) const {
    const Group& group = fusion_.groups[demand.group];
    const Shape& shape = graph_.type(graph_.ops[i].results[0]).shape;
    return demand.group == open_group_ &&
           fusion_.facts[i].kind == OpClass::kMap &&
           !fusion_.facts[i].spreads_rows && group.reduced == 0 &&
           shape == group.extents && demand.axes == OwnAxes(shape);
  }

  void NeedInMemory(ValueId value, Time time, Layout layout = Layout::kAny) {
    NeedInGroup(value, time, kOutside, {});
    Layout& hint = fusion_.hints[value.index()].layout;
    hint = std::max(hint, layout);
  }

  void NeedInGroup(ValueId value, Time time, int32_t group,
                   const AxisMap& axes) {
    Demand& demand = demands_[value.index()];
    const bool agrees = demand.group == kNobody || demand.axes == axes;
    demand.group = agrees ? Merge(demand.group, group) : kOutside;
    demand.axes = axes;
    demand.last_read = std::max(demand.last_read, time);
  }

  int32_t NewGroup(ValueId result, Time time) {
    fusion_.groups.push_back(
        {.result = result, .extents = graph_.type(result).shape, .time = time});
    return static_cast<int32_t>(fusion_.groups.size()) - 1;
  }

  int32_t NewBiasGroup(const FlatOp& attention, Time time) {
    const int32_t index = NewGroup(attention.operands.back(), time);
    Group& group = fusion_.groups[index];
    group.extents = graph_.type(attention.operands[0]).shape;
    group.extents.back() = graph_.type(attention.operands[1]).shape.end()[-2];
    group.is_bias = true;
    return index;
  }

  // Returns the op's group, if it has one.
  int32_t Decide(int32_t i) {
    const FlatOp& op = graph_.ops[i];
    Fusion::Choice& choice = fusion_.choices[i];
    const OpFacts& facts = fusion_.facts[i];
    if (choice.role == Role::kProduct) NeedFor(fusion_.products[choice.index]);
    if (choice.role != Role::kAlone) return kOutside;
    if (facts.kind == OpClass::kOther) {
      NeedForOther(i);
      return kOutside;
    }

    const ValueId result = op.results[0];
    const Demand demand = demands_[result.index()];
    fusion_.hints[result.index()].weights |= facts.sums_weights;
    for (ValueId operand : op.operands) {
      fusion_.hints[operand.index()].weights |=
          fusion_.hints[result.index()].weights;
    }
    if (facts.kind != OpClass::kView && demand.group >= 0 &&
        Merge(waiting_[i], demand.group) == demand.group &&
        !facts.frees_memory && !facts.sums_weights &&
        (!demand.is_output || CanStore(i, demand)) &&
        TryJoin(demand.group, {i, demand.axes}, demand.last_read)) {
      choice.role = Role::kInside;
      if (demand.is_output)
        fusion_.groups[demand.group].further_results.push_back(i);
      return demand.group;
    }

    // A view's operand is read for as long as the view is.
    const bool is_broadcast = op.As<prim::Broadcast>() != nullptr;
    const bool may_be_view = facts.kind >= OpClass::kAxisMove;
    choice.snapshot =
        may_be_view && !is_broadcast && demand.last_read > facts.deadline;
    const Time read =
        may_be_view && !choice.snapshot ? demand.last_read : TimeOf(i);
    if (facts.kind == OpClass::kView || is_broadcast) {
      NeedInMemory(op.operands[0], read, op.traits.layout);
      return kOutside;
    }
    choice.role = Role::kRoot;
    choice.index = NewGroup(result, TimeOf(i));
    TryJoin(choice.index, {i, OwnAxes(graph_.type(result).shape)}, read);
    return choice.index;
  }

  // Always succeeds for a group's first member.
  bool TryJoin(int32_t index, const Group::Member& member, Time read) {
    Group& group = fusion_.groups[index];
    const FlatOp& op = graph_.ops[member.op];
    const OpFacts& facts = fusion_.facts[member.op];
    const bool is_map = facts.kind != OpClass::kAxisMove;
    if (!is_map && group.time != TimeOf(member.op) && read > facts.deadline) {
      return false;
    }
    // An update that the group stores itself comes after all of its reads.
    const bool is_late =
        group.time > facts.deadline &&
        std::ranges::count(group.further_results, facts.deadline, TimeOf) == 0;
    if (group.members.size() >= kMostMembers || group.loads > kMostLoads ||
        is_late || (is_map && !Fit(group, member))) {
      return false;
    }
    group.members.push_back(member);
    --group.loads;
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      const Demand& demand = demands_[op.operands[slot].index()];
      group.loads += !demand.is_literal && demand.group != index;
      const Time time = is_map ? group.time : read;
      if (slot == 0 && op.traits.first == FirstOperand::kIndexed) {
        NeedInMemory(op.operands[0], time);
      } else if (op.traits.is_product) {
        NeedInMemory(op.operands[slot], time);
        fusion_.hints[op.operands[slot].index()].weights |= slot == 1;
      } else if (op.Reads(slot)) {
        NeedInGroup(op.operands[slot], time, index,
                    OperandAxes(graph_, group, member, slot));
      }
    }
    return true;
  }

  // Whether the group would compute each of the member's elements just once.
  // May give the group its rows.
  bool Fit(Group& group, const Group::Member& member) const {
    const FlatOp& op = graph_.ops[member.op];
    const AxisSet own = ToSet(member.axes);
    const AxisSet others = ToSet(OwnAxes(group.extents)) & ~own;
    const bool may_reduce = group.further_results.empty();
    auto take_rows = [&] {
      const int64_t length = ElementCount(Extents(group.extents, others));
      const bool fits =
          may_reduce && (group.reduced == 0 || group.reduced == others) &&
          target_.FusesRows(ElementCount(Extents(group.extents, own)),
                            length) &&
          (!fusion_.facts[member.op].follows_image ||
           length <= target_.longest_fused_image_row());
      if (fits) group.reduced = others;
      return fits;
    };

    const Shape row = RowOf(graph_, op);
    if (group.is_bias) {
      // A lookup would keep a backend from seeing which tiles are hidden.
      const AxisSet matrix = AxisSet{3} << (group.extents.size() - 2);
      return row.empty() && (op.traits.first != FirstOperand::kIndexed ||
                             (own & matrix) == matrix);
    }
    if (row.empty()) {
      if (others == 0 || own == 0 || others == group.reduced ||
          op.traits.is_trivial) {
        return true;
      }
      return fusion_.facts[member.op].follows_reduction && take_rows();
    }
    if (others != 0)
      return row == Extents(group.extents, others) && take_rows();
    if (group.reduced != 0 || !may_reduce) return false;
    for (int64_t extent : row) {
      group.reduced |= Axis(std::ssize(group.extents));
      group.extents.push_back(extent);
    }
    return true;
  }

  void NeedFor(const Product& product) {
    const FlatOp& op = graph_.ops[product.ops[0]];
    const Time time = TimeOf(product.ops.back());
    const Layout layout = op.traits.layout;
    NeedInMemory(op.operands[0], time, layout);
    for (int slot = 1; slot < op.operands.size(); ++slot) {
      NeedInMemory(op.operands[slot], time, layout);
      fusion_.hints[op.operands[slot].index()].weights = true;
    }
    for (const ValueId part : {product.bias, product.scale, product.offset}) {
      if (!part.valid()) continue;
      NeedInMemory(part, time);
      fusion_.hints[part.index()].weights = true;
    }
    if (product.residual.valid()) NeedInMemory(product.residual, time, layout);
    for (const ValueId scalar :
         {product.floor, product.ceiling, product.zero}) {
      if (scalar.valid()) NeedInMemory(scalar, time);
    }
  }

  void NeedForOther(int32_t i) {
    const FlatOp& op = graph_.ops[i];
    fusion_.choices[i].index = static_cast<int32_t>(fusion_.groups.size());
    const bool only_joins = op.traits.parts != Parts::kNone &&
                            op.traits.first != FirstOperand::kChanged;
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      const ValueId operand = op.operands[slot];
      fusion_.hints[operand.index()].weights |=
          only_joins ? fusion_.hints[op.results[0].index()].weights
                     : IsLoopInvariant(op, slot) ||
                           op.As<prim::Dequantize>() != nullptr;
      const Time time = TimeOf(i) + (Overwrites(op, slot) ? 0 : 1);
      if (op.traits.IsPart(slot)) {
        NeedInGroup(operand, time, NewGroup(operand, time),
                    OwnAxes(graph_.type(operand).shape));
      } else if (slot == op.traits.bias_slot) {
        NeedInGroup(operand, time, NewBiasGroup(op, time),
                    OwnAxes(graph_.type(operand).shape));
      } else {
        NeedInMemory(operand, time, op.traits.layout);
      }
    }
  }

  const FlatGraph& graph_;
  const Target& target_;
  Fusion fusion_;
  std::vector<Demand> demands_;   // By value.
  std::vector<int32_t> waiting_;  // By op: who is ordered after it.
  // The group that makes an output and has all the work decided since it began.
  int32_t open_group_ = kNobody;
};

}  // namespace

Fusion Fuse(const FlatGraph& graph, const Target& target) {
  return Fuser(graph, target).Run();
}

AxisMap OwnAxes(const Shape& shape) {
  AxisMap axes;
  for (int axis = 0; axis < shape.size(); ++axis) {
    axes.push_back(shape[axis] == 1 ? kNoAxis : static_cast<int8_t>(axis));
  }
  return axes;
}

AxisMap OperandAxes(const FlatGraph& graph, const Group& group,
                    const Group::Member& member, int slot) {
  const FlatOp& op = graph.ops[member.op];
  const Shape& shape = graph.type(op.operands[slot]).shape;
  AxisMap axes(shape.size(), kNoAxis);
  if (const auto* transpose = op.As<prim::Transpose>()) {
    for (int i = 0; i < axes.size(); ++i) {
      axes[transpose->permutation[i]] = member.axes[i];
    }
    return axes;
  }

  const auto* reduce = op.As<prim::Reduce>();
  if (reduce != nullptr || op.As<prim::Reshape>()) {
    // Axes of extent 1 come and go; the others keep their order.
    const AxisSet reduced = reduce != nullptr ? ReducedAxes(*reduce) : 0;
    AxisSet row = group.reduced;
    const int8_t* kept = member.axes.data();
    for (int i = 0; i < axes.size(); ++i) {
      if (shape[i] == 1) continue;
      if (reduced & Axis(i)) {
        axes[i] = static_cast<int8_t>(std::countr_zero(row));
        row &= row - 1;
      } else {
        while (*kept == kNoAxis) ++kept;
        axes[i] = *kept++;
      }
    }
    return axes;
  }

  const int64_t added = std::ssize(member.axes) - std::ssize(axes);
  for (int i = 0; i < axes.size(); ++i) {
    if (shape[i] != 1) axes[i] = member.axes[added + i];
  }
  if (const auto* gather = op.As<prim::Gather>();
      gather != nullptr && slot == 0) {
    axes[gather->axis] = kNoAxis;
  }
  if (op.As<prim::MatMul>()) {
    // The left operand's last axis, and the one before that of the right.
    axes[axes.size() - 1 - slot] =
        static_cast<int8_t>(std::countr_zero(group.reduced));
  }
  return axes;
}

}  // namespace sluice::lowering

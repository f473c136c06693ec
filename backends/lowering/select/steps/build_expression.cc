#include "sluice/backends/lowering/select/steps/build_expression.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::lowering {
namespace {

class ExpressionBuilder {
 public:
  ExpressionBuilder(const FlatGraph& graph, const Group& group,
                    const BufferTable& buffers, ViewOf view_of)
      : graph_(graph),
        group_(group),
        view_of_(view_of),
        expression_(buffers, group.extents, group.reduced) {}

  BuiltExpression Run() && {
    for (auto member = group_.members.rbegin(); member != group_.members.rend();
         ++member) {
      const Term term = Compute(*member);
      terms_[graph_.ops[member->op].results[0]] = term;
    }
    const Term result =
        Read(group_.result, OwnAxes(graph_.type(group_.result).shape));
    std::vector<Term> further;
    further.reserve(group_.further_results.size());
    for (const int32_t op : group_.further_results) {
      further.push_back(terms_[graph_.ops[op].results[0]]);
    }
    return {std::move(expression_), result, std::move(further)};
  }

 private:
  Term Read(ValueId value, const AxisMap& axes, Term offset = {}) {
    if (auto found = terms_.find(value); found != terms_.end()) {
      return found->second;
    }
    const View& view = view_of_(value);
    View seen = {view.address, view.dtype, group_.extents,
                 Strides(group_.extents.size())};
    for (int i = 0; i < axes.size(); ++i) {
      if (axes[i] != kNoAxis) seen.strides[axes[i]] = view.strides[i];
    }
    return expression_.Load(seen, offset);
  }

  Term Compute(const Group::Member& member) {
    using enum ScalarFunction;
    const FlatOp& op = graph_.ops[member.op];
    Expression& e = expression_;
    auto operand = [&](int slot, Term offset = {}) {
      return Read(op.operands[slot], OperandAxes(graph_, group_, member, slot),
                  offset);
    };

    if (const auto* elementwise = op.As<prim::Elementwise>()) {
      absl::InlinedVector<Term, 3> arguments;
      for (int slot = 0; slot < op.operands.size(); ++slot) {
        arguments.push_back(operand(slot));
      }
      return e.Apply(elementwise->function, arguments);
    }
    if (const auto* cast = op.As<prim::Cast>()) {
      return e.Cast(operand(0), cast->dtype);
    }
    if (const auto* iota = op.As<prim::Iota>()) {
      const int8_t axis = member.axes[iota->axis];
      return e.Cast(axis == kNoAxis ? e.Integer(0) : e.Coordinate(axis),
                    iota->dtype);
    }
    if (const auto* reduce = op.As<prim::Reduce>()) {
      const bool combines = graph_.type(op.operands[0]).element_count() !=
                            graph_.type(op.results[0]).element_count();
      return combines ? e.Reduce(reduce->combiner, operand(0)) : operand(0);
    }
    if (op.As<prim::MatMul>()) {
      const DType dtype = graph_.type(op.results[0]).dtype;
      const Term left = e.Cast(operand(0), dtype);
      return e.Dot(left, e.Cast(operand(1), dtype));
    }
    if (const auto* gather = op.As<prim::Gather>()) {
      const View& x = view_of_(op.operands[0]);
      const int64_t extent = x.shape[gather->axis];
      Term index = e.ToIndex(operand(1));
      index =
          e.Apply(kSelect, {e.Apply(kLess, {index, e.Integer(0)}),
                            e.Apply(kAdd, {index, e.Integer(extent)}), index});
      return operand(
          0, e.AddOffset({}, index, extent - 1, x.strides[gather->axis]));
    }
    if (const auto* slice = op.As<prim::DynamicSlice>()) {
      const View& x = view_of_(op.operands[0]);
      Term offset;
      for (int i = 0; i < slice->axes.size(); ++i) {
        const int64_t axis = slice->axes[i];
        offset = e.AddOffset(offset, e.ToIndex(operand(1 + i)),
                             x.shape[axis] - slice->sizes[i], x.strides[axis]);
      }
      return operand(0, offset);
    }
    CHECK(op.As<prim::Assign>() || op.traits.kind == OpClass::kAxisMove ||
          op.As<prim::Reshape>())
        << op.name << " fuses, but has no expression";
    return operand(static_cast<int>(op.operands.size()) - 1);
  }

  const FlatGraph& graph_;
  const Group& group_;
  ViewOf view_of_;
  Expression expression_;
  absl::flat_hash_map<ValueId, Term> terms_;
};

}  // namespace

BuiltExpression BuildExpression(const FlatGraph& graph, const Group& group,
                                const BufferTable& buffers, ViewOf view_of) {
  return ExpressionBuilder(graph, group, buffers, view_of).Run();
}

}  // namespace sluice::lowering

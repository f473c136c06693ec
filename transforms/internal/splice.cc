#include "sluice/transforms/internal/splice.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::internal {
namespace {

// The ordering edges of a graph, by op.
class Orderings {
 public:
  explicit Orderings(const Graph& graph)
      : earlier_(graph.edges.empty() ? 0 : graph.ops.size()),
        later_(earlier_.size()) {
    for (const auto& [before, after] : graph.edges) Add(before, after);
  }

  // Whether taking the op out would multiply the edges.
  bool IsJunction(OpId op) const {
    return IsOrdered(op) && earlier_[op.index()].size() > 1 &&
           later_[op.index()].size() > 1;
  }
  bool IsOrdered(OpId op) const {
    return op.index() < earlier_.size() &&
           !(earlier_[op.index()].empty() && later_[op.index()].empty());
  }

  void Share(OpId from, OpId with) {
    if (!IsOrdered(from)) return;
    for (const OpId before : earlier_[from.index()]) Add(before, with);
    for (const OpId after : later_[from.index()]) Add(with, after);
  }

  // What came before the op still comes before what came after it.
  void Bypass(OpId op) {
    if (!IsOrdered(op)) return;
    const std::set<OpId> earlier = std::exchange(earlier_[op.index()], {});
    const std::set<OpId> later = std::exchange(later_[op.index()], {});
    for (const OpId after : later) earlier_[after.index()].erase(op);
    for (const OpId before : earlier) {
      later_[before.index()].erase(op);
      for (const OpId after : later) Add(before, after);
    }
  }

  std::vector<OrderingEdge> Edges() const {
    std::vector<OrderingEdge> edges;
    for (int i = 0; i < earlier_.size(); ++i) {
      for (const OpId before : earlier_[i]) edges.push_back({before, OpId(i)});
    }
    return edges;
  }

 private:
  void Add(OpId before, OpId after) {
    later_[before.index()].insert(after);
    earlier_[after.index()].insert(before);
  }

  std::vector<std::set<OpId>> earlier_;
  std::vector<std::set<OpId>> later_;
};

// The values of the old graph keep their ids, and new ones follow.
class Splicer {
 public:
  Splicer(const Edits& edits, const Program& built,
          absl::Span<const GraphId> ids)
      : edits_(edits),
        old_(edits.graph),
        built_(built.main()),
        built_effects_(built),
        ids_(ids),
        graph_(old_),
        new_ids_(old_.ops.size()) {
    graph_.ops.clear();
  }

  absl::StatusOr<Graph> Run() && {
    std::vector<Splice> splices = edits_.splices;
    std::ranges::stable_sort(splices, {}, &Splice::time);
    for (const Splice& splice : splices) {
      KeepOpsUntil((splice.time + 1) / 2);
      SLUICE_RETURN_IF_ERROR(
          Annotate(Add(splice), splice.anchor.valid()
                                    ? "at " + old_.OpName(splice.anchor)
                                    : "outside its ops"));
    }
    KeepOpsUntil(std::ssize(old_.ops));
    for (Graph::Output& output : graph_.outputs)
      output.value = Redirected(output.value);
    for (OrderingEdge& edge : graph_.edges)
      edge = {new_ids_[edge.before.index()], new_ids_[edge.after.index()]};
    for (const auto& [before, after] : built_.edges) {
      if (built_ids_.contains(before) && built_ids_.contains(after))
        graph_.edges.push_back({built_ids_[before], built_ids_[after]});
    }
    return Prune();
  }

 private:
  // A builder lists its constants, and its variables, by ascending value.
  static const Graph::Data* DataOf(const std::vector<Graph::Data>& list,
                                   ValueId value) {
    const auto found = std::ranges::lower_bound(list, value, std::less<>(),
                                                &Graph::Data::value);
    return found != list.end() && found->value == value ? &*found : nullptr;
  }

  ValueId Redirected(ValueId value) const {
    value = edits_.Current(value);
    const auto found = redirected_.find(value);
    return found != redirected_.end() ? found->second : value;
  }

  OpId Append(Op op, bool has_effect) {
    pinned_.push_back(has_effect || !op.updates.empty());
    graph_.ops.push_back(std::move(op));
    return OpId(std::ssize(graph_.ops) - 1);
  }

  void KeepOpsUntil(int64_t end) {
    for (; kept_ < end; ++kept_) {
      Op op = old_.ops[kept_];
      for (ValueId& operand : op.operands) operand = Redirected(operand);
      const bool has_effect = edits_.workshop.effects.Has(op);
      new_ids_[kept_] = Append(std::move(op), has_effect);
    }
  }

  ValueId Define(ValueId built) {
    graph_.values.push_back(built_.type(built));
    return defined_[built] = ValueId(std::ssize(graph_.values) - 1);
  }

  // The new graph's value for one of the workshop.
  absl::StatusOr<ValueId> Find(ValueId built) {
    if (defined_.contains(built)) return defined_[built];
    for (const auto list : {&Graph::constants, &Graph::variables}) {
      if (const Graph::Data* data = DataOf(built_.*list, built))
        return (graph_.*list)
            .emplace_back(data->name, Define(built), data->array)
            .value;
    }
    if (!edits_.read_values.contains(built))
      return InvalidArgument(
          "a tensor comes from a later place or another graph");
    const ValueId value = Redirected(edits_.read_values.at(built));
    if (value.index() >= old_.values.size()) return value;
    if (edits_.producers[value.index()] >= OpId(kept_))
      return InvalidArgument("value %", value, " is read before it is made");
    if (const OpId updater = edits_.index().updaters[value.index()];
        updater.valid() && updater < OpId(kept_)) {
      return InvalidArgument("value %", value, " is read after ",
                             old_.OpName(updater), " has updated it");
    }
    return value;
  }

  absl::Status Add(const Splice& splice) {
    const std::string scope =
        splice.anchor.valid() ? old_.op(splice.anchor).scope : "";
    for (int32_t i = splice.first_op; i < splice.end_op; ++i) {
      Op op = built_.ops[i];
      for (const int32_t slot : op.updates) {
        const ValueId target = op.operands[slot];
        if (edits_.read_values.contains(target) ||
            DataOf(built_.variables, target) != nullptr)
          return InvalidArgument(
              "new ops may update only the tensors that they make");
      }
      for (ValueId& operand : op.operands) {
        SLUICE_ASSIGN_OR_RETURN(operand, Find(operand));
      }
      for (ValueId& result : op.results) result = Define(result);
      const bool has_effect = built_effects_.Has(op);
      op.primitive = Renumbered(op.primitive, ids_);
      op.context = splice.context;
      op.scope = absl::StrCat(
          scope, scope.empty() || op.scope.empty() ? "" : "/", op.scope);
      const OpId id = built_ids_[OpId(i)] = Append(std::move(op), has_effect);
      if (splice.replaced.valid() && splice.anchor.valid())
        heirs_.emplace_back(splice.anchor, id);
    }
    if (splice.replaced.valid()) {
      SLUICE_ASSIGN_OR_RETURN(const ValueId with, Find(splice.with));
      redirected_[splice.replaced] = with;
    }
    return absl::OkStatus();
  }

  // An ordered op goes once its readers have, and leaves its order behind.
  Graph Prune() {
    Orderings orderings(graph_);
    std::vector<bool> is_output(old_.values.size());
    for (const Graph::Output& output : old_.outputs)
      is_output[output.value.index()] = true;
    const auto was_read = [&](ValueId value) {
      return is_output[value.index()] ||
             !edits_.index().users[value.index()].empty();
    };
    for (int i = 0; i < old_.ops.size(); ++i) {
      const OpId id = new_ids_[i];
      if (orderings.IsJunction(id) ||
          (orderings.IsOrdered(id) &&
           std::ranges::none_of(old_.ops[i].results, was_read))) {
        pinned_[id.index()] = true;
      }
    }
    for (const auto& [anchor, heir] : heirs_)
      orderings.Share(new_ids_[anchor.index()], heir);

    Edits pruning(edits_.workshop, graph_, std::move(pinned_));
    for (const auto& [value, array] : edits_.constants)
      pruning.constants[value] = array;
    pruning.has_new_arrays = true;
    const std::vector<OpId> readers = pruning.LastReaders();
    for (int i = 0; i < graph_.ops.size(); ++i) {
      if (!pruning.Stays(OpId(i), readers)) orderings.Bypass(OpId(i));
    }
    graph_.edges = orderings.Edges();
    std::vector<OpId> origins;
    return pruning.Pruned(origins).value_or(Graph());
  }

  const Edits& edits_;
  const Graph& old_;
  const Graph& built_;
  const Effects built_effects_;
  absl::Span<const GraphId> ids_;

  Graph graph_;
  std::vector<bool> pinned_;   // By new op.
  int64_t kept_ = 0;           // The old ops so far.
  std::vector<OpId> new_ids_;  // By old op.
  absl::flat_hash_map<ValueId, ValueId> redirected_;
  // Each new op that takes the place of an old one, after that one.
  std::vector<std::pair<OpId, OpId>> heirs_;
  // By the workshop's ids.
  absl::flat_hash_map<ValueId, ValueId> defined_;
  absl::flat_hash_map<OpId, OpId> built_ids_;
};

}  // namespace

absl::StatusOr<Graph> Spliced(const Edits& edits, const Program& built,
                              absl::Span<const GraphId> ids) {
  return Splicer(edits, built, ids).Run();
}

}  // namespace sluice::internal

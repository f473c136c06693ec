#include "sluice/backends/lowering/graph/inliner.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::lowering {
namespace {

constexpr int32_t kNoOp = -1;

class Inliner {
 public:
  Inliner(const AnalysedProgram& program, int64_t speculation_limit)
      : program_(program),
        speculation_limit_(static_cast<double>(speculation_limit)) {}

  FlatGraph Run(const Region& region, std::string_view prefix) && {
    const Graph& graph = program_.program->graph(region.graph);
    std::vector<ValueId> values(graph.values.size());
    flat_.ops.reserve(region.ops.size());
    for (ValueId input : region.inputs) {
      values[input.index()] = NewValue(graph.type(input), kNoOp);
      flat_.inputs.push_back(values[input.index()]);
    }
    Append(region.graph, region.ops, prefix, OpId(), values);
    for (ValueId output : region.outputs) {
      flat_.outputs.push_back(values[output.index()]);
    }
    RemoveDeadOps(flat_, has_edges_);
    return std::move(flat_);
  }

 private:
  int32_t op_count() const { return static_cast<int32_t>(flat_.ops.size()); }

  ValueId NewValue(const TensorType& type, int32_t producer) {
    // A program has few distinct types. Shared, they stay in the cache.
    const std::pair key(type.dtype, absl::MakeConstSpan(type.shape));
    flat_.types.push_back(types_.try_emplace(key, &type).first->second);
    producers_.push_back(producer);
    return ValueId(std::ssize(producers_) - 1);
  }

  // `values` maps the graph's values to flat ones, and has its inputs filled
  // in.
  void Append(GraphId graph_id, const std::vector<OpId>& order,
              std::string_view prefix, OpId origin,
              std::vector<ValueId>& values) {
    const Graph& graph = program_.program->graph(graph_id);
    const Graph& as_built = program_.rewritten->source().graph(graph_id);
    for (const Graph::Data& constant : graph.constants) {
      const ValueId value = NewValue(constant.array.type(), kNoOp);
      flat_.constants.emplace_back(value, &constant.array);
      values[constant.value.index()] = value;
    }
    std::vector<std::vector<OpId>> predecessors(graph.ops.size());
    std::vector<bool> has_successor(graph.ops.size());
    for (const auto& [before, after] : graph.edges) {
      predecessors[after.index()].push_back(before);
      has_successor[before.index()] = true;
      has_edges_ = true;
    }

    // The flat op with which each op ends.
    std::vector<int32_t> ends(graph.ops.size(), kNoOp);
    for (OpId id : order) {
      const Op& op = graph.op(id);
      const OpId built_id = program_.rewritten->Origin(graph_id, id);
      const Op& source = *SourceOf(op);
      FlatOp flat = {.source = &source,
                     .origin = origin.valid() ? origin : built_id,
                     .name = absl::StrCat(prefix, as_built.OpName(built_id)),
                     .traits = TraitsOf(source.primitive)};
      for (ValueId operand : op.operands) {
        flat.operands.push_back(values[operand.index()]);
      }
      for (OpId before : predecessors[id.index()]) {
        // An op outside the region has run before it.
        const int32_t end = ends[before.index()];
        if (end != kNoOp) flat.after.push_back(end);
      }
      const auto* branch = flat.As<prim::If>();
      if (flat.As<prim::Call>() != nullptr ||
          (branch != nullptr &&
           program_.speculation.Of(*branch) < speculation_limit_)) {
        const std::vector<ValueId> results =
            InlineCall(flat, has_successor[id.index()]);
        for (int i = 0; i < results.size(); ++i) {
          values[op.results[i].index()] = results[i];
        }
      } else {
        flat.has_effect = program_.effects.Has(op);
        if (program_.effects.UsesStream(op)) ChainTransfer(flat);
        for (ValueId result : op.results) {
          values[result.index()] = NewValue(graph.type(result), op_count());
          flat.results.push_back(values[result.index()]);
        }
        flat_.ops.push_back(std::move(flat));
      }
      ends[id.index()] = op_count() - 1;
    }
  }

  const Op* SourceOf(const Op& op) const {
    const auto* call = op.primitive.As<prim::Call>();
    const Op* stand_in =
        call != nullptr ? program_.stand_ins[call->callee.index()] : nullptr;
    return stand_in != nullptr ? stand_in : &op;
  }

  void ChainTransfer(FlatOp& next) {
    if (last_transfer_ != kNoOp) next.after.push_back(last_transfer_);
    last_transfer_ = op_count();
  }

  // Appends graph `id`, whose inputs are the operands of `site` from
  // `first_slot` on. Returns what the site's results would then be.
  std::vector<ValueId> AppendCallee(const FlatOp& site, GraphId id,
                                    int first_slot, std::string_view part) {
    const Op& op = *site.source;
    const Graph& callee = program_.program->graph(id);
    std::vector<ValueId> values(callee.values.size());
    for (int i = 0; i < callee.inputs.size(); ++i) {
      values[callee.inputs[i].value.index()] = site.operands[first_slot + i];
    }
    Append(id, program_.orders[id.index()], absl::StrCat(site.name, "/", part),
           site.origin, values);

    std::vector<ValueId> results;
    results.reserve(op.results.size());
    for (const Graph::Output& output : callee.outputs) {
      results.push_back(values[output.value.index()]);
    }
    // By tensor, since both branches of an If may take the same one.
    absl::flat_hash_map<ValueId, ValueId> written;
    for (int i = 0; i < callee.inputs.size(); ++i) {
      const ValueId last = program_.Written(id, i);
      if (last.valid())
        written[op.operands[first_slot + i]] = values[last.index()];
    }
    for (const int32_t slot : op.updates) {
      const auto found = written.find(op.operands[slot]);
      results.push_back(found != written.end() ? found->second
                                               : site.operands[slot]);
    }
    return results;
  }

  std::vector<ValueId> AppendBothBranches(const FlatOp& site,
                                          const prim::If& branch) {
    static const absl::NoDestructor<Op> kSelect(
        Op{.primitive = prim::Elementwise{ScalarFunction::kSelect}});
    const int else_slot =
        1 + static_cast<int>(
                program_.program->graph(branch.then_graph).inputs.size());
    std::vector<ValueId> results =
        AppendCallee(site, branch.then_graph, 1, "then/");
    const std::vector<ValueId> otherwise =
        AppendCallee(site, branch.else_graph, else_slot, "else/");
    for (int i = 0; i < results.size(); ++i) {
      if (results[i] == otherwise[i]) continue;
      const ValueId chosen = NewValue(flat_.type(results[i]), op_count());
      flat_.ops.push_back(
          {.source = kSelect.get(),
           .operands = {site.operands[0], results[i], otherwise[i]},
           .results = {chosen},
           .origin = site.origin,
           .name = site.name,
           .traits = TraitsOf(kSelect->primitive)});
      results[i] = chosen;
    }
    return results;
  }

  // A constrained body goes between two barriers. Edges from the first to the
  // body's sources and from its sinks to the second bind all of it.
  std::vector<ValueId> InlineCall(const FlatOp& call, bool has_successor) {
    const int32_t begin = op_count();
    if (!call.after.empty()) AddBarrier(call, call.after);
    const auto* branch = call.As<prim::If>();
    std::vector<ValueId> results =
        branch != nullptr
            ? AppendBothBranches(call, *branch)
            : AppendCallee(call, call.As<prim::Call>()->callee, 0, "");
    if (call.after.empty() && !has_successor) return results;

    std::vector<bool> is_sink(op_count() - begin, true);
    for (int32_t i = begin; i < op_count(); ++i) {
      bool is_source = true;
      ForEachPredecessor(flat_.ops[i], [&](int32_t before) {
        if (before < begin) return;
        is_source = false;
        is_sink[before - begin] = false;
      });
      if (is_source && i > begin && !call.after.empty()) {
        flat_.ops[i].after.push_back(begin);
      }
    }
    if (!has_successor) return results;
    std::vector<int32_t> sinks;
    for (int32_t i = begin; i < op_count(); ++i) {
      if (is_sink[i - begin]) sinks.push_back(i);
    }
    AddBarrier(call, std::move(sinks));
    flat_.ops.back().enclosed = op_count() - 1 - begin;
    return results;
  }

  void AddBarrier(const FlatOp& call, std::vector<int32_t> after) {
    flat_.ops.push_back(
        {.after = std::move(after), .origin = call.origin, .name = call.name});
  }

  void ForEachPredecessor(const FlatOp& op, auto visit) const {
    for (int32_t before : op.after) visit(before);
    for (ValueId operand : op.operands) {
      const int32_t producer = producers_[operand.index()];
      if (producer != kNoOp) visit(producer);
    }
  }

  const AnalysedProgram& program_;
  const double speculation_limit_;
  bool has_edges_ = false;
  int32_t last_transfer_ = kNoOp;
  FlatGraph flat_;
  std::vector<int32_t> producers_;  // By flat value.
  absl::flat_hash_map<std::pair<DType, absl::Span<const int64_t>>,
                      const TensorType*>
      types_;
};

}  // namespace

FlatGraph Inline(const AnalysedProgram& program, const Region& region,
                 std::string_view prefix, int64_t speculation_limit) {
  return Inliner(program, speculation_limit).Run(region, prefix);
}

}  // namespace sluice::lowering

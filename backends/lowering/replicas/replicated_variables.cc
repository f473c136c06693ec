#include "sluice/backends/lowering/replicas/replicated_variables.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/graph/flatten.h"
#include "sluice/backends/lowering/graph/simplify.h"
#include "sluice/backends/lowering/replicas/bind.h"
#include "sluice/backends/lowering/replicas/element_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::lowering {
namespace {

// The program itself, or one of its entry points.
struct Entry {
  ElementFlow flow;
  std::map<std::string, int32_t> variables;  // With their nodes.
};

// Each holds if it does in any entry.
struct VariableFacts {
  bool is_local = false;  // As ElementFlow means it, unless it is replicated.
  bool is_read_whole = false;
  bool stays_whole = false;
};

// The other contexts run on one replica at a time, so they cannot gather.
std::vector<bool> UsedOutsideRuns(const FlatProgram& flat) {
  std::vector<bool> used(flat.globals.size());
  for (const ExecutionContext which :
       {ExecutionContext::kLoadWeights, ExecutionContext::kStoreWeights}) {
    const auto& context = flat.contexts[static_cast<int>(which)];
    if (!context) continue;
    for (const int32_t global : context->destinations) used[global] = true;
    for (int i = 0; i < context->sources.size(); ++i) {
      if (context->graph.needed[context->graph.inputs[i].index()])
        used[context->sources[i]] = true;
    }
  }
  return used;
}

absl::StatusOr<Entry> Analyse(const Program& program,
                              const Replication& replication,
                              std::map<std::string, VariableFacts>& all) {
  SLUICE_ASSIGN_OR_RETURN(const Program bound,
                          BindToReplicas(program, replication.count));
  SLUICE_ASSIGN_OR_RETURN(const transforms::Rewritten simple, Simplify(bound));
  SLUICE_ASSIGN_OR_RETURN(const FlatProgram flat,
                          Flatten(simple, /*speculation_limit=*/0));
  Entry entry = {ElementFlow(flat, replication)};
  const ElementFlow::Nodes read_whole = entry.flow.ReadWhole();
  const std::vector<bool> used_outside = UsedOutsideRuns(flat);
  for (int32_t i = 0; i < flat.globals.size(); ++i) {
    const Global& global = flat.globals[i];
    if (global.kind != Buffer::Kind::kVariable) continue;
    entry.variables[global.name] = i;
    VariableFacts& facts = all[global.name];
    // The host may give each replica other values.
    facts.is_local |= global.type.element_count() > 1;
    facts.is_read_whole |= read_whole[i];
    facts.stays_whole |=
        used_outside[i] || global.type.element_count() < kLeastShardedElements;
  }
  return entry;
}

// Drops those that the entry may make differ. Returns whether it learnt
// anything.
bool Narrow(const Entry& entry, std::map<std::string, VariableFacts>& all,
            Replication& replication) {
  std::vector<int32_t> others;
  std::vector<int32_t> locals;
  for (const auto& [name, node] : entry.variables) {
    if (replication.replicated.contains(name)) continue;
    others.push_back(node);
    if (all[name].is_local) locals.push_back(node);
  }
  const ElementFlow::Nodes is_local = entry.flow.Local(locals);
  const ElementFlow::Nodes varies = entry.flow.Varying(others, is_local);
  bool has_learnt = false;
  for (const auto& [name, node] : entry.variables) {
    if (varies[node]) has_learnt |= replication.replicated.erase(name) > 0;
    if (is_local[node]) has_learnt |= !std::exchange(all[name].is_local, true);
  }
  return has_learnt;
}

// Those that an all-reduce flows into, and nothing that may vary.
void FindReplicated(const std::vector<Entry>& entries,
                    std::map<std::string, VariableFacts>& all,
                    Replication& replication) {
  for (const auto& [flow, variables] : entries) {
    const ElementFlow::Nodes reduced = flow.Reduced();
    for (const auto& [name, node] : variables) {
      if (reduced[node]) replication.replicated.insert(name);
    }
  }
  while (std::ranges::any_of(entries, [&](const Entry& entry) {
    return Narrow(entry, all, replication);
  })) {
  }
  for (const auto& [name, facts] : all) {
    if (facts.is_local && !replication.replicated.contains(name))
      replication.local.insert(name);
  }
}

}  // namespace

absl::Status FindReplicatedVariables(const Program& program,
                                     Replication& replication) {
  if (replication.count == 1) return absl::OkStatus();
  std::map<std::string, VariableFacts> all;
  std::vector<Entry> entries;
  if (UsesReplicas(program)) {
    SLUICE_ASSIGN_OR_RETURN(Entry main, Analyse(program, replication, all));
    entries.push_back(std::move(main));
    for (const auto& [name, other] : program.entry_points) {
      absl::StatusOr<Entry> entry = Analyse(other, replication, all);
      if (!entry.ok())
        return Annotate(entry.status(), "entry point ", Quoted(name));
      entries.push_back(*std::move(entry));
    }
  }
  FindReplicated(entries, all, replication);
  const Sharding sharding = replication.sharding;
  if (sharding == Sharding::kNone) return absl::OkStatus();
  for (const std::string& name : replication.replicated) {
    const VariableFacts& facts = all[name];
    if (!facts.stays_whole &&
        (sharding == Sharding::kWeights || !facts.is_read_whole))
      replication.sharded.insert(name);
  }
  if (!replication.replicated.empty()) return absl::OkStatus();
  return InvalidArgument(
      "there is nothing to shard: no variable is updated alike on all "
      "replicas, element by element, from an all-reduce such as Grad makes "
      "with data_parallel");
}

}  // namespace sluice::lowering

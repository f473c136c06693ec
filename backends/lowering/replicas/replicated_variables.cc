#include "sluice/backends/lowering/replicas/replicated_variables.h"

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "sluice/backends/lowering/graph/flatten.h"
#include "sluice/backends/lowering/graph/simplify.h"
#include "sluice/backends/lowering/replicas/bind.h"
#include "sluice/backends/lowering/replicas/element_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::lowering {
namespace {

// Each holds if it does in any entry point.
struct VariableFacts {
  bool is_trained = false;
  bool varies = false;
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

absl::Status AddFacts(const Program& program, int count,
                      std::map<std::string, VariableFacts>& all) {
  SLUICE_ASSIGN_OR_RETURN(const Program bound, BindToReplicas(program, count));
  SLUICE_ASSIGN_OR_RETURN(const transforms::Rewritten simple, Simplify(bound));
  SLUICE_ASSIGN_OR_RETURN(const FlatProgram flat,
                          Flatten(simple, /*speculation_limit=*/0));
  const ElementFlow flow(flat, count);
  const ElementFlow::Nodes reduced = flow.Reduced();
  // The host may give each replica other values for these.
  std::vector<int32_t> untrained;
  for (int32_t i = 0; i < flat.globals.size(); ++i) {
    if (!reduced[i]) untrained.push_back(i);
  }
  const ElementFlow::Nodes may_vary = flow.Varying(untrained);
  const ElementFlow::Nodes varies = flow.Varying({});
  const ElementFlow::Nodes read_whole = flow.ReadWhole();
  const std::vector<bool> used_outside = UsedOutsideRuns(flat);
  for (int32_t i = 0; i < flat.globals.size(); ++i) {
    const Global& global = flat.globals[i];
    if (global.kind != Buffer::Kind::kVariable) continue;
    VariableFacts& facts = all[global.name];
    facts.is_trained |= !may_vary[i];
    facts.varies |= varies[i];
    facts.is_read_whole |= read_whole[i];
    facts.stays_whole |=
        used_outside[i] || global.type.element_count() < kLeastShardedElements;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status FindReplicatedVariables(const Program& program,
                                     Replication& replication) {
  if (replication.count == 1) return absl::OkStatus();
  std::map<std::string, VariableFacts> all;
  if (UsesReplicas(program)) {
    SLUICE_RETURN_IF_ERROR(AddFacts(program, replication.count, all));
    for (const auto& [name, entry] : program.entry_points) {
      SLUICE_RETURN_IF_ERROR(Annotate(AddFacts(entry, replication.count, all),
                                      "entry point ", Quoted(name)));
    }
  }
  const Sharding sharding = replication.sharding;
  for (const auto& [name, facts] : all) {
    if (!facts.is_trained || facts.varies) continue;
    replication.replicated.insert(name);
    if (facts.stays_whole || sharding == Sharding::kNone) continue;
    if (sharding == Sharding::kWeights || !facts.is_read_whole)
      replication.sharded.insert(name);
  }
  if (sharding == Sharding::kNone || !replication.replicated.empty())
    return absl::OkStatus();
  return InvalidArgument(
      "there is nothing to shard: no variable is updated, element by element, "
      "from "
      "an all-reduce over all replicas, such as Grad makes with data_parallel");
}

}  // namespace sluice::lowering

#include "sluice/backends/lowering/replicas/bind.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "sluice/ir/call_sites.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::lowering {
namespace {

absl::Status FixSize(ReplicaGroups& groups, int count) {
  const int64_t span = std::max<int64_t>(groups.size, 1) * groups.stride;
  if (count % span != 0) {
    return InvalidArgument("its groups need a multiple of ", span,
                           " replicas, but there ", count == 1 ? "is " : "are ",
                           count);
  }
  if (groups.size == 0) groups.size = count / groups.stride;
  return absl::OkStatus();
}

absl::Status BindOp(const Graph& graph, Op& op, int count) {
  if (const auto* index = op.primitive.As<prim::ReplicaIndex>()) {
    prim::ReplicaIndex bound = *index;
    SLUICE_RETURN_IF_ERROR(FixSize(bound.groups, count));
    op.primitive = bound;
  } else if (const auto* collective = op.primitive.As<prim::Collective>()) {
    prim::Collective bound = *collective;
    SLUICE_RETURN_IF_ERROR(FixSize(bound.groups, count));
    const int64_t size = bound.groups.size;
    const bool shifts = bound.kind == prim::CollectiveKind::kRingShift;
    if (shifts) bound.offset = (bound.offset % size + size) % size;
    if (bound.offset >= size)
      return InvalidArgument("a group of ", size, " has no member ",
                             bound.offset);
    const TensorType& result = graph.type(op.results[0]);
    const bool stays = size == 1 || result.element_count() == 0 ||
                       (shifts && bound.offset == 0);
    op.primitive = stays ? Primitive(prim::Reshape{result.shape}) : bound;
  }
  return absl::OkStatus();
}

}  // namespace

bool UsesReplicas(const Program& program) {
  for (const Graph& graph : program.graphs) {
    for (const Op& op : graph.ops) {
      if (op.primitive.As<prim::Collective>() ||
          op.primitive.As<prim::ReplicaIndex>())
        return true;
    }
  }
  return std::ranges::any_of(program.entry_points, [](const auto& entry) {
    return UsesReplicas(entry.second);
  });
}

absl::StatusOr<Program> BindToReplicas(const Program& program, int count) {
  SLUICE_RETURN_IF_ERROR(Verify(program));
  Program bound = {program.graphs};
  const std::vector<bool> reached =
      internal::ReachedGraphs(bound, internal::Reach::kRun);
  for (int i = 0; i < reached.size(); ++i) {
    Graph& graph = bound.graphs[i];
    for (int k = 0; reached[i] && k < graph.ops.size(); ++k) {
      const absl::Status status = BindOp(graph, graph.ops[k], count);
      if (!status.ok())
        return Annotate(status, "graph ", Quoted(graph.name), ", ",
                        graph.OpName(OpId(k)));
    }
  }
  return bound;
}

}  // namespace sluice::lowering

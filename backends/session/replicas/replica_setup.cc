#include "sluice/backends/session/replicas/replica_setup.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/backends/lowering/replicas/bind.h"
#include "sluice/backends/lowering/replicas/replicated_variables.h"
#include "sluice/ir/collectives.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/listing.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/streams.h"

namespace sluice {

absl::StatusOr<lowering::Replication> ReplicationFor(
    const Program& program, const SessionOptions& options,
    lowering::Replication::Names batches) {
  if (options.replicas < 0 || options.replicas > kMaxReplicas) {
    return InvalidArgument("the number of replicas must be from 0 to ",
                           kMaxReplicas, ", but is ", options.replicas);
  }
  lowering::Replication replication = {.count = std::max(options.replicas, 1),
                                       .sharding = options.sharding,
                                       .batches = std::move(batches)};
  if (options.replicas == 0 && (lowering::UsesReplicas(program) ||
                                options.sharding != Sharding::kNone)) {
    SLUICE_ASSIGN_OR_RETURN(const Replicas launched,
                            JoinReplicas(options.replica_timeout));
    replication.count = launched.count;
    replication.index = launched.index;
  }
  SLUICE_RETURN_IF_ERROR(
      lowering::FindReplicatedVariables(program, replication));
  return replication;
}

absl::StatusOr<lowering::Replication::Names> BatchesOf(const Program& program) {
  lowering::Replication::Names batches;
  const Graph& main = program.main();
  for (const Graph::Input& input : main.inputs) {
    if (main.type(input.value).element_count() > 1) batches.insert(input.name);
  }
  SLUICE_ASSIGN_OR_RETURN(const std::vector<HostStream> streams,
                          StreamsOf(program));
  for (const auto& [name, type, is_input] : streams) {
    if (is_input && type.element_count() > 1) batches.insert(name);
  }
  for (const auto& [name, entry] : program.entry_points) {
    SLUICE_ASSIGN_OR_RETURN(lowering::Replication::Names more,
                            BatchesOf(entry));
    batches.merge(more);
  }
  return batches;
}

absl::Status JoinAsLaunched(const Program& program, SessionOptions& options) {
  if (options.replica_timeout <= absl::ZeroDuration())
    return InvalidArgument("the replicas' timeout must be above 0");
  if (options.replicas == 1 ||
      (options.replicas == 0 && !lowering::UsesReplicas(program)))
    return absl::OkStatus();
  SLUICE_ASSIGN_OR_RETURN(const Replicas launched,
                          JoinReplicas(options.replica_timeout));
  if (options.replicas != 0 && options.replicas != launched.count) {
    return InvalidArgument(
        "the session is for ", options.replicas, " replicas, but ",
        launched.count,
        launched.count == 1 ? " process was" : " processes were",
        " launched; start it with mpirun -n ", options.replicas);
  }
  options.replicas = 0;
  return absl::OkStatus();
}

int64_t DigestOf(const Program& program) {
  absl::crc32c_t digest{0};
  const auto add = [&](const auto&... pieces) {
    digest = absl::ExtendCrc32c(digest, absl::StrCat(pieces..., ";"));
  };
  for (const Graph& graph : program.graphs) {
    for (const TensorType& type : graph.values) add(type);
    for (const Graph::Input& input : graph.inputs) add(input.name, input.value);
    for (const Graph::Data& variable : graph.variables)
      add(variable.name, variable.value);
    for (const Graph::Data& constant : graph.constants) {
      if (constant.array.element_count() == 1)
        add(constant.array, constant.value);
    }
    for (const Op& op : graph.ops) {
      add(op.primitive.name(), absl::StrJoin(op.operands, ","),
          absl::StrJoin(op.updates, ","));
      for (const Attribute& attribute : op.primitive.attributes())
        add(internal::AttributeText(attribute));
    }
    for (const Graph::Output& output : graph.outputs)
      add(output.name, output.value);
  }
  for (const auto& [name, entry] : program.entry_points)
    add(name, DigestOf(entry));
  return static_cast<uint32_t>(digest);
}

}  // namespace sluice

// From a session's options and its program to its place among the replicas.

#ifndef SLUICE_BACKENDS_SESSION_REPLICAS_REPLICA_SETUP_H_
#define SLUICE_BACKENDS_SESSION_REPLICAS_REPLICA_SETUP_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/replicas/replication.h"
#include "sluice/backends/session_options.h"
#include "sluice/ir/program.h"

namespace sluice {

// It joins the other processes only if the program needs them, and the options
// give no count.
absl::StatusOr<lowering::Replication> ReplicationFor(
    const Program& program, const SessionOptions& options,
    lowering::Replication::Names batches = {});

// The inputs and input streams, of any entry point, with several elements.
absl::StatusOr<lowering::Replication::Names> BatchesOf(const Program& program);

// For a session that is to run: joins the others if the program needs them, and
// refuses a count that was not launched. `options` then give no count but 1.
absl::Status JoinAsLaunched(const Program& program, SessionOptions& options);

// Of its ops, types, names and one-element constants. Other contents may differ
// between replicas, as those of a layer that is split by hand do.
int64_t DigestOf(const Program& program);

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_REPLICAS_REPLICA_SETUP_H_

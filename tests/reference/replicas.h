// What collectives compute, and replicas that are threads of one process.

#ifndef SLUICE_TESTS_REFERENCE_REPLICAS_H_
#define SLUICE_TESTS_REFERENCE_REPLICAS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "sluice/ir/collectives.h"
#include "sluice/tests/reference/dense.h"
#include "sluice/tests/reference/machine.h"

namespace sluice::reference {

int64_t PlaceInGroup(ReplicaGroups groups, const Host& host);
Dense Communicate(const prim::Collective& collective, const Dense& own,
                  const Host& host);

// Calls `replica` on a thread for each. The hosts have no streams.
void RunReplicas(int count, absl::FunctionRef<void(Host)> replica);

}  // namespace sluice::reference

#endif  // SLUICE_TESTS_REFERENCE_REPLICAS_H_

// Checks that a program keeps the rules of program.h and the limits of
// limits.h. Every later stage relies on them.

#ifndef SLUICE_IR_VERIFIER_H_
#define SLUICE_IR_VERIFIER_H_

#include "absl/status/status.h"
#include "sluice/ir/program.h"

namespace sluice {

// Safe on any Program. A kInvalidArgument error names each fault on a line of
// its own. Ordering cycles are left to scheduling: see TopologicalOrder.
absl::Status Verify(const Program& program);

}  // namespace sluice

#endif  // SLUICE_IR_VERIFIER_H_

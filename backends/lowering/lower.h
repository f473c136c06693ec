// From a Program to a Plan, in five stages:
//
//   graph/simplify.h -> graph/flatten.h -> select/select.h -> memory/place.h
//       -> assemble.h

#ifndef SLUICE_BACKENDS_LOWERING_LOWER_H_
#define SLUICE_BACKENDS_LOWERING_LOWER_H_

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/lower_options.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/ir/program.h"

namespace sluice::lowering {

absl::StatusOr<Plan> Lower(const Program& program, Target& target,
                           const LowerOptions& options = {});

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_LOWER_H_

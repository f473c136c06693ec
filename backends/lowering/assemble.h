// The last stage of lowering: joins the blocks of a placement into a plan, with
// only the buffers that a backend must allocate, and writes its memory report.

#ifndef SLUICE_BACKENDS_LOWERING_ASSEMBLE_H_
#define SLUICE_BACKENDS_LOWERING_ASSEMBLE_H_

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/memory/placement.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/ir/program.h"

namespace sluice::lowering {

absl::StatusOr<Plan> Assemble(const Program& program, Placement placement);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_ASSEMBLE_H_

// Puts Attend and AttendBackward ops in the place of the ordinary ops that
// compute attention, and gives every such op a mask of its own.

#ifndef SLUICE_BACKENDS_LOWERING_ATTENTION_RECOGNIZE_H_
#define SLUICE_BACKENDS_LOWERING_ATTENTION_RECOGNIZE_H_

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/backends/lowering/plan/target.h"

namespace sluice::lowering {

void RecognizeAttention(FlatProgram& program, const Target& target,
                        Additions& additions);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_ATTENTION_RECOGNIZE_H_

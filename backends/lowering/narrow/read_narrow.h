// Lets products and lookups read narrow tensors as they are, where the program
// widens them first.
//
// A MatMul or Conv of a flat graph may then have operands that are narrower
// than its result: f16 or bf16 weights for f32, and two of 8 bits for i32.

#ifndef SLUICE_BACKENDS_LOWERING_NARROW_READ_NARROW_H_
#define SLUICE_BACKENDS_LOWERING_NARROW_READ_NARROW_H_

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/backends/lowering/plan/target.h"

namespace sluice::lowering {

void ReadNarrowTensors(FlatProgram& program, const Target& target,
                       Additions& additions);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_NARROW_READ_NARROW_H_

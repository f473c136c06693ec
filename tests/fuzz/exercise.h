// Takes a program as far as its cost allows, and ends the process on a fault.
//
// Every program is scheduled and planned, however large its tensors. Then its
// loops are cut to a few passes, and it runs on wild inputs if that is cheap.
// A sanitizer cannot see a stray access within the arena, so three checks do:
//   - the results must not depend on what the arena held before;
//   - the plan checker follows every byte that a plan touches;
//   - the results must be the interpreter's, unless rounding may differ.
// Inputs, outputs and constants each get a heap block of just their size.

#ifndef SLUICE_TESTS_FUZZ_EXERCISE_H_
#define SLUICE_TESTS_FUZZ_EXERCISE_H_

#include "sluice/ir/array.h"
#include "sluice/ir/program.h"
#include "sluice/ir/tensor_type.h"
#include "sluice/tests/fuzz/target.h"

namespace sluice::fuzz {

// The program must be verified. False if it was not run.
bool Exercise(Program program, Dice& dice);

// Integers make indices in range, just outside it and far outside it.
Array WildArray(const TensorType& type, Dice& dice);

}  // namespace sluice::fuzz

#endif  // SLUICE_TESTS_FUZZ_EXERCISE_H_

// Programs for replicas. The results of the cases are exact.

#ifndef SLUICE_TESTS_BACKENDS_REPLICAS_CASES_H_
#define SLUICE_TESTS_BACKENDS_REPLICAS_CASES_H_

#include <cstdint>
#include <vector>

#include "sluice/ir/program.h"
#include "sluice/tests/conformance/case.h"

namespace sluice::replicas {

using Cases = std::vector<conformance::Case>;  // By replica.

// Every collective, reduction and dtype, with NaNs and with empty tensors.
Cases TableCases(int count);

// Steps of a random optimiser, on weights large enough to shard and of sizes
// that the replicas do not divide. By the seed, a step is the main graph, or
// the body of a Call, a Repeat or an If.
Cases TrainingCases(uint64_t seed, int count);

// Variables and temporaries of one type that are made from each other at
// random, in nested loops and branches. Some come to differ between replicas,
// and some to agree again.
Cases MixingCases(uint64_t seed, int count);

// One step of data-parallel AdamW with clipping, on `rows` rows of input "x".
// It outputs the mean loss.
Program Perceptron(int64_t rows, int64_t width = 50, int layers = 3);

}  // namespace sluice::replicas

#endif  // SLUICE_TESTS_BACKENDS_REPLICAS_CASES_H_

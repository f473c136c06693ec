// What the steps of attention compute, one row of scores at a time.

#ifndef SLUICE_TESTS_REFERENCE_ATTENTION_H_
#define SLUICE_TESTS_REFERENCE_ATTENTION_H_

#include <array>

#include "sluice/backends/lowering/plan/attention_step.h"
#include "sluice/tests/reference/dense.h"

namespace sluice::reference {

struct AttentionInputs {
  Dense query;
  Dense key;
  Dense value;
  Dense bias;  // It broadcasts to the scores.
  lowering::ScoreRule rule;
};

Dense AttentionOutput(const AttentionInputs& inputs);

// Of the query, the key and the value.
std::array<Dense, 3> AttentionGradients(const AttentionInputs& inputs,
                                        const Dense& output_gradient);

}  // namespace sluice::reference

#endif  // SLUICE_TESTS_REFERENCE_ATTENTION_H_

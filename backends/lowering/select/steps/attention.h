// Writes the steps of attention and of its gradient.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_ATTENTION_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_ATTENTION_H_

#include <optional>
#include <vector>

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/select/steps/build_expression.h"
#include "sluice/backends/lowering/select/steps/step_writer.h"

namespace sluice::lowering {

struct AttentionSite {
  const FlatOp& op;            // An Attend or an AttendBackward.
  std::vector<View> operands;  // Without the bias.
  std::optional<BuiltExpression> bias;
  std::vector<Layout> hints;  // By result.
};

// Returns the results.
std::vector<View> WriteAttention(StepWriter& writer, AttentionSite site);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_ATTENTION_H_

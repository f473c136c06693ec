// Spells out a group of ops as one scalar expression.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_BUILD_EXPRESSION_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_BUILD_EXPRESSION_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/select/buffer_table.h"
#include "sluice/backends/lowering/select/fusion/fusion.h"
#include "sluice/backends/lowering/select/steps/expression.h"

namespace sluice::lowering {

struct BuiltExpression {
  Expression expression;
  Term result;
  std::vector<Term> further_results;  // As in the group.
};

// Where a value lies that the group reads from memory.
using ViewOf = absl::FunctionRef<const View&(ValueId)>;

BuiltExpression BuildExpression(const FlatGraph& graph, const Group& group,
                                const BufferTable& buffers, ViewOf view_of);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_BUILD_EXPRESSION_H_

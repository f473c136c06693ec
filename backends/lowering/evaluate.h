// Spells out a group of ops as one scalar expression.

#ifndef SLUICE_BACKENDS_LOWERING_EVALUATE_H_
#define SLUICE_BACKENDS_LOWERING_EVALUATE_H_

#include "absl/functional/function_ref.h"
#include "sluice/backends/lowering/buffer_table.h"
#include "sluice/backends/lowering/expression.h"
#include "sluice/backends/lowering/flatten.h"
#include "sluice/backends/lowering/fusion.h"

namespace sluice::lowering {

struct Evaluation {
  Expression expression;
  Term result;
};

// Where a value lies that the group reads from memory.
using ViewOf = absl::FunctionRef<const View&(ValueId)>;

Evaluation Evaluate(const FlatGraph& graph, const Group& group,
                    const BufferTable& buffers, ViewOf view_of);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_EVALUATE_H_

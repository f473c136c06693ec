// Spells out a group of ops as one scalar expression.

#ifndef SLUICE_BACKENDS_LOWERING_EVALUATE_H_
#define SLUICE_BACKENDS_LOWERING_EVALUATE_H_

#include <vector>

#include "sluice/backends/lowering/buffer_table.h"
#include "sluice/backends/lowering/expression.h"
#include "sluice/backends/lowering/flatten.h"
#include "sluice/backends/lowering/fusion.h"

namespace sluice::lowering {

struct Evaluation {
  Expression expression;
  Term result;
};

// `views` (by value) must hold what the group reads from memory.
Evaluation Evaluate(const FlatGraph& graph, const Group& group,
                    const std::vector<View>& views, const BufferTable& buffers);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_EVALUATE_H_

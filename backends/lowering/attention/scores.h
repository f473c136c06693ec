// The part of attention's pattern that leads from two operands to the weights.

#ifndef SLUICE_BACKENDS_LOWERING_ATTENTION_SCORES_H_
#define SLUICE_BACKENDS_LOWERING_ATTENTION_SCORES_H_

#include <optional>
#include <vector>

#include "sluice/backends/lowering/attention/graph_index.h"
#include "sluice/backends/lowering/attention/pattern.h"

namespace sluice::lowering {

// The ops that a match has taken for its own so far.
using Claims = std::vector<const FlatOp*>;

// What `value` is made of by moves that do not transpose.
ValueId BehindMoves(const GraphIndex& index, ValueId value, Claims& claims);

// The operand, if `value` combines its rows along `axis`, and keeps that axis.
std::optional<ValueId> ReducedRows(const GraphIndex& index, ValueId value,
                                   Combiner combiner, int64_t axis,
                                   Claims& claims);

// Nothing unless it is one. Of two tensors, `slot` has the scores.
std::optional<ScoreChange> AsScoreChange(const GraphIndex& index,
                                         const FlatOp& op, int slot);

struct Scores {
  const FlatOp* product = nullptr;
  std::vector<ScoreChange> changes;  // In order.
  // After them. Einsum and named dimensions put the axes in another order.
  Frame frame;
  Shape shape;
};

// Nothing unless `op` ends a softmax over the rows of a changed product.
std::optional<Scores> MatchSoftmaxOfProduct(const GraphIndex& index,
                                            const FlatOp& op, Claims& claims);

// Fills in the query, the key, the scores, the rule and the bias. False if a
// step cannot make these changes.
bool DescribeScores(const GraphIndex& index, const Scores& scores,
                    AttentionPattern& pattern);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_ATTENTION_SCORES_H_

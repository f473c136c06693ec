// Finds attention among ordinary ops: a product, some changes to the scores, a
// softmax and a second product, and perhaps the ops that Grad made of those.

#ifndef SLUICE_BACKENDS_LOWERING_ATTENTION_PATTERN_H_
#define SLUICE_BACKENDS_LOWERING_ATTENTION_PATTERN_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/backends/lowering/attention/graph_index.h"
#include "sluice/backends/lowering/attention/matrices.h"
#include "sluice/backends/lowering/plan/attention_step.h"

namespace sluice::lowering {

// One thing that is done to the scores on their way to the softmax.
struct ScoreChange {
  enum class Kind : uint8_t {
    kScale,  // By `number`.
    kTanh,
    kAdd,  // `operand`, and likewise the next.
    kSubtract,
    kKeep,  // Where `operand` holds. Elsewhere they become `number`.
    kHide,  // The opposite.
  };

  Kind kind = Kind::kScale;
  const FlatOp* op = nullptr;
  ValueId operand;
  double number = 0;
  Frame frame;  // Of the op.
};

// A product that makes one of attention's results, or its transpose.
struct ResultProduct {
  const FlatOp* op = nullptr;  // Null if nothing needs that result.
  bool transposed = false;
};

struct AttentionPattern {
  Matrices query;
  Matrices key;
  Matrices value;
  Shape scores;    // In the shape that the biases and masks broadcast to.
  ScoreRule rule;  // With the factors of the query and the key.
  std::vector<ScoreChange> bias;  // Applied to 0, they give it.

  ResultProduct output;
  // The gradients are those of the operands with their factors and repeats.
  std::optional<Matrices> output_gradient;
  ResultProduct query_gradient;
  ResultProduct key_gradient;
  ResultProduct value_gradient;

  // The positions of the ops that only serve the results, ascending: first
  // those of the weights, then those that the gradients need beside them.
  std::vector<int32_t> weight_ops;
  std::vector<int32_t> gradient_ops;

  // The earliest product of the three gradients, or null.
  const FlatOp* FirstGradient() const;
};

// Nothing unless `op` ends the softmax of an attention whose scores and weights
// have no other readers, and whose ordering edges can all be kept.
std::optional<AttentionPattern> MatchAttention(const GraphIndex& index,
                                               const FlatOp& op);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_ATTENTION_PATTERN_H_

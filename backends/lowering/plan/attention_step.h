// Attention and its gradient, which work in tiles and never hold the scores.
//
//   score  = scale * query . key, or cap * tanh(that / cap) with a cap
//   output = softmax(score + bias) value

#ifndef SLUICE_BACKENDS_LOWERING_PLAN_ATTENTION_STEP_H_
#define SLUICE_BACKENDS_LOWERING_PLAN_ATTENTION_STEP_H_

#include <cstdint>
#include <optional>

#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/view.h"

namespace sluice::lowering {

// How scores become weights.
struct ScoreRule {
  // A bias of this or less hides its key. In a row that has a key which is not
  // hidden, the hidden ones weigh exactly 0, and may be left unread.
  static constexpr double kHidden = -1e8;

  // What a row gives whose softmax is NaN, as when all its scores are minus
  // infinity.
  enum class Guard : uint8_t {
    kNone,
    kBlindRows,  // Zeros if they all are minus infinity.
    kNanRows,    // Zeros.
  };

  double scale = 1;
  double cap = 0;
  // A bias that hides replaces the score, and lets no gradient through.
  bool bias_replaces = false;
  Guard guard = Guard::kNone;

  bool operator==(const ScoreRule&) const = default;
};

// All views have one rank and one float dtype, and adjacent elements along
// their last axis. 16-bit floats are computed in f32.
struct AttentionOperands {
  View query;  // [batch..., Q, D].
  // Both have the same batch extents, which divide those of the query. Where
  // one is n times smaller, position i of the query reads position i / n.
  View key;    // [batch..., K, D].
  View value;  // [batch..., K, E].
  // Ranges over exactly [batch..., Q, K], so that an extent may be 1 and no
  // axes are merged. It has no reduction and no store. Its last instruction is
  // the bias, in the register type of the views.
  std::optional<FusedStep> bias;
  ScoreRule rule;
};

struct AttentionStep : AttentionOperands {
  View output;  // [batch..., Q, E].
};

// It works out the weights again, and needs nothing that the forward step made.
struct AttentionGradientStep : AttentionOperands {
  View output_gradient;
  // Written, in the shapes of the operands.
  View query_gradient;
  View key_gradient;
  View value_gradient;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_PLAN_ATTENTION_STEP_H_

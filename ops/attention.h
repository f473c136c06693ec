// Scaled dot-product attention, in memory that is linear in the lengths.

#ifndef SLUICE_OPS_ATTENTION_H_
#define SLUICE_OPS_ATTENTION_H_

#include <cstdint>
#include <optional>

#include "sluice/ops/tensor.h"

namespace sluice {

// A query sees a key only if all of these let it. The last query has the
// position of the last key that is in use.
struct AttentionOptions {
  // Both broadcast to the scores, [..., Q, K]. The mask is of bool, and true
  // where a query sees a key. The bias has the query's dtype, or f32 for 16-bit
  // floats. One of -1e8 or less takes the place of the score.
  std::optional<Tensor> mask = std::nullopt;
  std::optional<Tensor> bias = std::nullopt;
  std::optional<double> scale = std::nullopt;  // 1 / sqrt(D) by default.
  // If not 0, a score becomes softcap * tanh(score / softcap) before the bias.
  double softcap = 0;
  // No query sees a key at a later position.
  bool causal = false;
  // A query sees only the keys that are fewer than this many positions away.
  std::optional<int64_t> window = std::nullopt;
  // How many of the keys are in use: an integer, or one for each position along
  // the first axes of the query. The other keys and values may hold anything,
  // and cost no time.
  std::optional<Tensor> length = std::nullopt;
};

// Softmax(scale * query key^T + bias) value, for a query [..., Q, D], a key
// [..., K, D] and a value [..., K, E] of one rank. Gives [..., Q, E], with
// zeros for a query that sees no key.
//
// Along a leading axis, the key and the value may be n times smaller than the
// query. Each of their heads then serves n neighbouring heads of the query.
Tensor Attention(const Operand& query, const Operand& key, const Operand& value,
                 const AttentionOptions& options = {});

}  // namespace sluice

#endif  // SLUICE_OPS_ATTENTION_H_

// The named composites of attention, as the builder writes them and lowering
// reads them.

#ifndef SLUICE_OPS_PRIMITIVES_ATTENTION_H_
#define SLUICE_OPS_PRIMITIVES_ATTENTION_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/program.h"

namespace sluice::internal {

// Its inputs are a query [batch..., Q, D], a key [batch..., K, D], a value
// [batch..., K, E], for the gradient that of the output, and perhaps a bias.
// The batch extents of the key and the value divide those of the query. The
// bias has their rank, is at least f32, and broadcasts to [batch..., Q, K].
//
// It gives the output [batch..., Q, E], or the gradients of the first three.
struct AttentionComposite {
  // A bias of this or less takes the place of the score.
  static constexpr double kHidden = -1e8;

  // Nothing if it has another name, or attributes that make no sense.
  static std::optional<AttentionComposite> From(const Composite& composite);
  Composite ToComposite() const;

  absl::StatusOr<std::vector<TensorType>> Infer(TypeSpan inputs) const;

  bool is_gradient = false;
  double scale = 1;
  double cap = 0;
};

}  // namespace sluice::internal

#endif  // SLUICE_OPS_PRIMITIVES_ATTENTION_H_

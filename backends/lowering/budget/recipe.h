// One way to save memory, and the plan that it leads to.

#ifndef SLUICE_BACKENDS_LOWERING_BUDGET_RECIPE_H_
#define SLUICE_BACKENDS_LOWERING_BUDGET_RECIPE_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/budget/planner.h"
#include "sluice/backends/lowering/checkpoints/checkpoint_loops.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/backends/lowering/split/split.h"

namespace sluice::lowering {

// The means, in the order in which they are applied.
struct Recipe {
  std::optional<int64_t> saved_by_loops;  // The limit for CheckpointLoops.
  std::optional<SplitOptions> split;
  std::optional<int64_t> recompute_within;
};

// A flat program after the means of a recipe that change its ops.
class Variant {
 public:
  Variant(const FlatProgram& flat, const Target& target, const Recipe& recipe);

  // False if one of them does not apply.
  bool exists() const { return exists_; }
  const FlatProgram& program() const {
    return split_ ? split_->program : unsplit();
  }
  // Is the same for variants that came out the same.
  uint64_t Fingerprint() const;

  // The plan, with a report of what was done and what it costs beside `plain`,
  // which is the flat program's own.
  absl::StatusOr<Trial> Lower(const Planner& planner, const Plan& plain) const;

 private:
  const FlatProgram& unsplit() const {
    return checkpointed_ ? checkpointed_->program : flat_;
  }

  const FlatProgram& flat_;
  Recipe recipe_;
  Additions additions_;
  std::optional<Checkpointed> checkpointed_;
  std::optional<SplitProgram> split_;
  bool exists_ = true;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_BUDGET_RECIPE_H_

// One way to save memory, and the plan that it leads to.

#ifndef SLUICE_BACKENDS_LOWERING_BUDGET_RECIPE_H_
#define SLUICE_BACKENDS_LOWERING_BUDGET_RECIPE_H_

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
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

// What the programs that a search has lowered came to without repeats, by their
// fingerprints. The plans hold only their figures.
using KnownTrials = absl::flat_hash_map<uint64_t, Trial>;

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
  // which is the flat program's own. The plans on the way to it are taken from
  // `known`, or added there.
  absl::StatusOr<Trial> Lower(const Planner& planner, const Plan& plain,
                              KnownTrials& known) const;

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
  uint64_t fingerprint_ = 0;  // Of program().
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_BUDGET_RECIPE_H_

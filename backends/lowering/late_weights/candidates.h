// Which weights to read late, by estimates alone.

#ifndef SLUICE_BACKENDS_LOWERING_LATE_WEIGHTS_CANDIDATES_H_
#define SLUICE_BACKENDS_LOWERING_LATE_WEIGHTS_CANDIDATES_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/late_weights/insert_fetches.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"

namespace sluice::lowering {

struct LateChoice {
  absl::flat_hash_set<ConstantKey> late;
  int64_t freed_bytes = 0;
  int64_t largest_copy = 0;
  double bytes_read = 0;
};

// The bytes to free.
struct Shortfall {
  int64_t needed = 0;
  int64_t wanted = 0;  // Freed if there are that many.
};

// The constants that a target can fetch.
class LateCandidates {
 public:
  // `plain` is the plan of `program`, which holds them all.
  LateCandidates(const FlatProgram& program, const Plan& plain,
                 const Target& target);

  // Both take only constants whose copies have at most `copy_limit` bytes.

  LateChoice All(int64_t copy_limit) const;

  // The choice that reads least and makes up `shortfall(largest_copy)`, since a
  // large copy takes back in the arena what it frees. All, if there is none.
  LateChoice Cheapest(int64_t copy_limit,
                      absl::FunctionRef<Shortfall(int64_t)> shortfall) const;

 private:
  struct Candidate {
    ConstantKey key;
    int64_t held_bytes = 0;
    int64_t most_bytes = 0;  // As in Fetches.
    double bytes_read = 0;
  };

  static void Add(const Candidate& candidate, LateChoice& choice);
  LateChoice Freeing(int64_t bytes, int64_t copy_limit) const;

  std::vector<Candidate> candidates_;  // The cheapest for a freed byte first.
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_LATE_WEIGHTS_CANDIDATES_H_

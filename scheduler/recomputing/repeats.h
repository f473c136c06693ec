// A set of repeats, and the lifetimes and live bytes that follow from it.
//
// Every set is a valid plan: a step reads the latest making of each operand,
// which stays live until then. Edits are on trial until they are committed, so
// that their effect on the profile can be judged before it is paid for.

#ifndef SLUICE_SCHEDULER_RECOMPUTING_REPEATS_H_
#define SLUICE_SCHEDULER_RECOMPUTING_REPEATS_H_

#include <compare>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/recompute.h"
#include "sluice/scheduler/recomputing/profile.h"

namespace sluice::scheduler {

// All the writers of `value` run again in `slot`.
struct Repeat {
  int32_t value = 0;
  int32_t slot = 0;

  friend auto operator<=>(const Repeat&, const Repeat&) = default;
};

// A set of repeats, ascending, and what it comes to.
struct Candidate {
  std::vector<Repeat> repeats;
  int64_t peak = 0;
  double cost = 0;

  // Lower is better.
  std::pair<int64_t, double> Score(int64_t limit) const {
    return {std::max(limit, peak), cost};
  }
};

// What some step needs whatever is dropped.
int64_t Floor(const Computation& computation);

class Repeats {
 public:
  struct Value {
    int64_t bytes = 0;
    double cost = 0;
    int32_t last_slot = -1;  // The last in which it may be made again.
    absl::InlinedVector<int32_t, 2> writers;
    // Where each making begins, ascending. The first is the original.
    absl::InlinedVector<int32_t, 2> slots;
    // For each read, the first moment that no longer needs it. Ascending.
    std::vector<Moment> uses;
  };

  Repeats(const Computation& computation, Budget& budget);

  const std::vector<Value>& values() const { return values_; }
  const Profile& profile() const { return profile_; }
  double Cost() const;
  int64_t repeated_steps() const { return repeated_steps_; }
  std::vector<Repeat> List() const;  // Ascending.
  // The most steps that a plan may add.
  int64_t most_steps() const;

  // For any set: the steps that it runs, and the bytes live during each.
  std::vector<int32_t> Sequence(const std::vector<Repeat>& repeats) const;
  std::vector<int64_t> LiveBytes(const std::vector<Repeat>& repeats) const;

  // The making that a read in `slot` sees, as an index into Value::slots.
  int MakingAt(int32_t value, int32_t slot) const;
  // The moments [begin, end) at which that making is live, and the first at
  // which it is complete.
  Moment Begin(int32_t value, int making) const;
  Moment Made(int32_t value, int making) const;
  Moment End(int32_t value, int making) const;

  // Adds the repeat, or removes it if it is there.
  void Toggle(Repeat repeat);
  bool Contains(Repeat repeat) const;
  // Removes the repeats that the edits on trial have left without a reader.
  void RemoveOrphans();

  // What the edits on trial do to the live bytes at one moment.
  int64_t GrowthAt(Moment moment) const;
  // Whether every moment that they make fuller stays within `ceiling`.
  bool StaysWithin(int64_t ceiling);
  void Commit();
  void Discard();

  // Commits whatever turns the set into `wanted`, which is ascending, less its
  // orphans.
  void Assign(const std::vector<Repeat>& wanted);

 private:
  void Flip(Repeat repeat);
  // Notes that a making's lifetime counts, or with a sign of -1 no longer does.
  void Note(int32_t value, int making, int sign);
  // The reads and the workspace of a step that runs in `slot`.
  void Run(int32_t step, int32_t slot, int sign);
  void MergeChanges();

  const Computation& computation_;
  Budget& budget_;
  std::vector<Value> values_;
  Profile profile_;
  int64_t repeated_steps_ = 0;

  // On trial.
  std::vector<Repeat> toggled_;
  std::vector<Change> changes_;
  std::vector<Repeat> suspects_;  // Makings that have lost a reader.
};

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_RECOMPUTING_REPEATS_H_

#include "sluice/backends/lowering/budget/arena_search.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/budget/recipe.h"
#include "sluice/backends/lowering/checkpoints/checkpoint_loops.h"
#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/backends/lowering/plan/rounding.h"
#include "sluice/backends/lowering/split/split.h"
#include "sluice/ir/status_macros.h"

namespace sluice::lowering {
namespace {

// Splitting can change the last bits of results, so it must win by this much.
constexpr double kSplittingHandicap = 1.15;
// A search ends once it has a plan this close to the one without a budget.
constexpr double kGoodEnough = 1.05;
// The ops that one search may lower, without repeats and with them.
constexpr int64_t kOpsToLower = 60'000;
constexpr int64_t kOpsToRecompute = 5'000;
constexpr int kMostRecomputations = 4;
// However large a program is, this many of its variants may be lowered.
constexpr int64_t kFewestLowerings = 3;
// Effort::kMax multiplies the three limits on work by this.
constexpr int kMaxEffort = 10;

// Tells recipes apart without applying them.
auto KeyOf(const Recipe& recipe) {
  const SplitOptions split = recipe.split.value_or(SplitOptions());
  return std::tuple(recipe.saved_by_loops, recipe.split.has_value(),
                    split.largest_whole, split.room, split.repeats_products,
                    recipe.recompute_within);
}

// What came of a recipe.
struct Outcome {
  Recipe recipe;
  int64_t arena_bytes = 0;
  int64_t widest_step_bytes = 0;
  int64_t ops = 0;
  double time = 1;  // Against that without a budget.

  double rank() const { return time * (recipe.split ? kSplittingHandicap : 1); }
};

class ArenaSearch {
 public:
  ArenaSearch(const Planner& planner, const FlatProgram& flat, Trial plain,
              int64_t budget)
      : options_(planner.options),
        quiet_(planner),
        flat_(flat),
        budget_(budget),
        unchanged_{
            {}, plain.arena_bytes(), plain.widest_step_bytes, CountOps(flat)},
        plain_{.memory = std::move(plain.plan.memory), .cost = plain.plan.cost},
        saved_bytes_(SavedBytes(flat)),
        effort_(planner.options.effort == scheduler::Effort::kMax ? kMaxEffort
                                                                  : 1) {
    quiet_.is_brief = true;
    quiet_.options.explain = false;
    quiet_.options.dump = nullptr;
    if (planner.options.allow_splitting)
      sizes_ = TemporarySizes(flat, planner.target);
  }

  absl::StatusOr<Plan> Run(OnMiss on_miss) && {
    Aim(budget_);
    if (!best_ && on_miss == OnMiss::kGiveUp && status_.ok()) return plain_;
    const Outcome smallest = best_ ? unchanged_ : Smallest();
    SLUICE_RETURN_IF_ERROR(status_);
    if (best_ && !options_.explain && !options_.dump)
      return std::move(best_plan_);
    Planner watching = quiet_;
    watching.options = options_;
    watching.options.explain |= !best_;
    const Variant variant(flat_, quiet_.target,
                          best_.value_or(smallest).recipe);
    KnownTrials none;
    SLUICE_ASSIGN_OR_RETURN(Trial watched,
                            variant.Lower(watching, plain_, none));
    return std::move(watched.plan);
  }

 private:
  // What one aim has found, and the work that it has left.
  struct Round {
    int64_t aim;
    int64_t ops_left;
    std::vector<Outcome> misses;
    std::optional<Outcome> best;
    std::optional<Outcome> least;  // Of those within the aim.

    bool CouldGain(double rank) const { return !best || rank < best->rank(); }
    void Note(const Outcome& outcome) {
      ops_left -= outcome.ops;
      if (outcome.arena_bytes > aim) {
        if (!outcome.recipe.recompute_within) misses.push_back(outcome);
        return;
      }
      if (CouldGain(outcome.rank())) best = outcome;
      if (!least || outcome.arena_bytes < least->arena_bytes) least = outcome;
    }
  };

  // Nothing if the recipe does not apply. Any plan that meets the budget
  // counts, whatever was aimed at.
  std::optional<Outcome> Try(const Recipe& recipe) {
    if (!status_.ok()) return std::nullopt;
    const auto [known, is_new] = tried_.try_emplace(KeyOf(recipe));
    if (is_new) known->second = Apply(recipe);
    return known->second;
  }

  // Different recipes often come to the same program, which is lowered once.
  std::optional<Outcome> Apply(const Recipe& recipe) {
    const Variant variant(flat_, quiet_.target, recipe);
    if (!variant.exists()) return std::nullopt;
    const auto [known, is_new] = outcomes_.try_emplace(variant.Fingerprint());
    if (!is_new) return known->second;
    absl::StatusOr<Trial> trial = variant.Lower(quiet_, plain_, known_trials_);
    status_.Update(trial.status());
    if (!trial.ok()) return std::nullopt;
    const Outcome& outcome = known->second = {
        recipe, trial->arena_bytes(), trial->widest_step_bytes,
        CountOps(variant.program()), trial->plan.memory.relative_time()};
    if (outcome.arena_bytes <= budget_ &&
        (!best_ || outcome.rank() < best_->rank())) {
      best_ = outcome;
      best_plan_ = std::move(trial->plan);
    }
    return outcome;
  }

  // The work of a try, in ops. Finding that a recipe does not apply takes about
  // half as long as lowering.
  int64_t WorkOf(const std::optional<Outcome>& outcome) const {
    return outcome ? outcome->ops : unchanged_.ops / 2;
  }

  // Seeks the quickest plan within `aim` bytes, and returns the smallest seen.
  std::optional<Outcome> Aim(int64_t aim) {
    Round round = {
        aim,
        effort_ * std::max(kOpsToLower, kFewestLowerings * unchanged_.ops),
        {unchanged_}};
    const std::optional<int64_t> saved = TuneCheckpoints(round);
    // What keeps every bit comes first, and sets the mark for the rest.
    Recompute(round);
    for (const int64_t largest_whole : Thresholds(aim)) {
      for (const bool repeats_products : {false, true}) {
        if (!round.CouldGain(kGoodEnough * kSplittingHandicap)) break;
        TuneRoom(saved, {largest_whole, aim, repeats_products}, round);
      }
    }
    Recompute(round);
    return round.least;
  }

  // Lowers what differentiated loops save until the plan fits. If none does,
  // returns a limit that leaves room for the other means.
  std::optional<int64_t> TuneCheckpoints(Round& round) {
    constexpr int kMostTries = 3;
    constexpr int kLeastFall = 4;  // The limit falls by one part in so many.
    if (saved_bytes_ == 0) return std::nullopt;
    int64_t limit = saved_bytes_ - (unchanged_.arena_bytes - round.aim);
    for (int tries = 0; tries < kMostTries; ++tries) {
      limit = std::max(limit, round.aim >> (tries + 1));
      const std::optional<Outcome> outcome = Try({.saved_by_loops = limit});
      if (outcome) round.Note(*outcome);
      if (round.best) return std::nullopt;
      limit = std::min(
          limit - ((outcome ? *outcome : unchanged_).arena_bytes - round.aim),
          limit - CeilDiv(limit, kLeastFall));
    }
    const int64_t half = round.aim / 2;
    return saved_bytes_ > half ? std::optional(half) : std::nullopt;
  }

  // Values of largest_whole that make different temporaries large, falling.
  std::vector<int64_t> Thresholds(int64_t aim) const {
    constexpr int kMostHalvings = 5;
    std::vector<int64_t> thresholds;
    auto smallest_large = sizes_.end();
    const auto add = [&](int64_t bytes) {
      const auto first = std::ranges::upper_bound(sizes_, bytes);
      if (first >= smallest_large) return;
      smallest_large = first;
      thresholds.push_back(bytes);
    };
    for (int halvings = 0; halvings <= kMostHalvings; ++halvings)
      add(aim >> halvings);
    // Many small tensors may add up, and then the batch is the thing to split.
    if (!sizes_.empty()) add(TypicalBytes() - 1);
    return thresholds;
  }

  // Half of all the temporaries' bytes are in those of at least this size.
  int64_t TypicalBytes() const {
    double left = 0;
    for (const int64_t bytes : sizes_) left += static_cast<double>(bytes) / 2;
    return *std::ranges::find_if(sizes_, [&](int64_t bytes) {
      return (left -= static_cast<double>(bytes)) <= 0;
    });
  }

  // Splitting only estimates what its loops need, and knows nothing of what
  // lies beside them. So their room follows what the plans turn out to take.
  void TuneRoom(std::optional<int64_t> saved, SplitOptions options,
                Round& round) {
    constexpr int kMostTries = 4;
    // Each of these is one part in so many.
    constexpr int kLittleSpare = 4;  // Of the aim: not worth another try.
    constexpr int kLeastGain = 4;    // Of the excess: what a try must take off.
    constexpr int kMargin = 16;      // Of the aim: taken off beyond the excess.
    constexpr int kMostFall = 4;     // Of the room: taken off in one try.
    // The largest room that has fitted, and the smallest that has not.
    int64_t fitting = 0;
    int64_t missing = 2 * round.aim;
    int64_t last_miss = INT64_MAX;  // Its arena.
    for (int tries = 0; tries < kMostTries && round.ops_left > 0; ++tries) {
      const std::optional<Outcome> outcome = Try({saved, options});
      const int64_t spare =
          round.aim - (outcome ? *outcome : unchanged_).arena_bytes;
      if (!outcome) {
        round.ops_left -= WorkOf(outcome);
      } else if (spare >= 0) {
        round.Note(*outcome);
        if (spare < round.aim / kLittleSpare || outcome->time < kGoodEnough)
          return;
      } else {
        round.Note(*outcome);
        const int64_t excess = -spare;
        const int64_t gain = last_miss - outcome->arena_bytes;
        // The peak may lie where no room of a loop reaches it.
        const bool is_stuck = gain < excess / kLeastGain;
        if (is_stuck || !round.CouldGain(outcome->rank())) return;
        last_miss = outcome->arena_bytes;
      }
      (spare >= 0 ? fitting : missing) = options.room;
      options.room =
          std::max(options.room + spare - (spare < 0 ? round.aim / kMargin : 0),
                   options.room / kMostFall * (kMostFall - 1));
      if (options.room <= fitting || options.room >= missing)
        options.room = std::midpoint(fitting, missing);
    }
  }

  // Finishes the most promising misses by repeating steps.
  void Recompute(Round& round) {
    std::erase_if(round.misses, [&](const Outcome& miss) {
      return miss.widest_step_bytes > round.aim;
    });
    // What dropping all that waits for a backward pass adds, at the least.
    constexpr double kCostOfDroppingAll = 0.125;
    const auto hope = [&](const Outcome& miss) {
      const auto dropped = static_cast<double>(miss.arena_bytes - round.aim);
      const auto waiting =
          static_cast<double>(miss.arena_bytes - miss.widest_step_bytes);
      return miss.rank() * (1 + kCostOfDroppingAll * dropped / waiting);
    };
    // Little room beside the widest step makes it much more: twice as much with
    // this share of the aim.
    constexpr double kCrampedShare = 0.02;
    const auto fear = [&](const Outcome& miss) {
      const double share =
          static_cast<double>(round.aim - miss.widest_step_bytes + 1) /
          static_cast<double>(round.aim);
      return hope(miss) * (1 + kCrampedShare / share);
    };
    std::ranges::stable_sort(round.misses, {}, fear);
    const auto figures = [](const Outcome& miss) {
      return std::pair(miss.arena_bytes, miss.time);
    };
    round.misses.erase(std::ranges::unique(round.misses, {}, figures).begin(),
                       round.misses.end());

    int64_t ops_left = effort_ * kOpsToRecompute;
    int tries_left = effort_ * kMostRecomputations;
    for (Outcome miss : std::exchange(round.misses, {})) {
      if (tries_left == 0 || (round.best && ops_left <= 0)) break;
      if (!round.CouldGain(hope(miss))) continue;
      miss.recipe.recompute_within = round.aim;
      if (const std::optional<Outcome> outcome = Try(miss.recipe))
        round.Note(*outcome);
      ops_left -= miss.ops;
      --tries_left;
    }
  }

  // Does not depend on the budget, so a budget of what it finds is met.
  Outcome Smallest() {
    constexpr int kFall = 4;  // What each try divides a limit or a room by.
    // Below one part in so many of the arena, these no longer matter.
    constexpr int kNegligibleSaved = 64;
    constexpr int kNegligibleRoom = 256;
    // The promise of OnMiss::kSeekSmallest: no plan has one part in this less.
    constexpr int kPrecision = 10;
    Outcome smallest = unchanged_;
    int64_t ops_left = effort_ * kOpsToLower;
    const auto try_for_less = [&](const Recipe& recipe) {
      const std::optional<Outcome> outcome = Try(recipe);
      ops_left -= WorkOf(outcome);
      if (outcome && outcome->arena_bytes < smallest.arena_bytes)
        smallest = *outcome;
    };
    for (int64_t limit = saved_bytes_ / kFall;
         limit > smallest.arena_bytes / kNegligibleSaved; limit /= kFall) {
      try_for_less({.saved_by_loops = limit});
    }
    const Outcome unsplit = smallest;
    // Falling in steps keeps slices no narrower than they need be.
    for (int64_t room = unsplit.widest_step_bytes / kFall;
         !sizes_.empty() && room > smallest.arena_bytes / kNegligibleRoom &&
         ops_left > 0;
         room /= kFall) {
      for (const bool repeats_products : {false, true}) {
        try_for_less({unsplit.recipe.saved_by_loops,
                      {{room / 2, room, repeats_products}}});
      }
    }
    for (Outcome base : {smallest, unsplit}) {
      base.recipe.recompute_within = 0;
      if (base.widest_step_bytes < smallest.arena_bytes)
        try_for_less(base.recipe);
    }
    // A search that knows its aim may still get further.
    while (smallest.arena_bytes > 0) {
      const std::optional<Outcome> lower =
          Aim(smallest.arena_bytes - CeilDiv(smallest.arena_bytes, kPrecision));
      if (!lower) break;
      smallest = *lower;
    }
    return smallest;
  }

  const LowerOptions& options_;
  Planner quiet_;  // For plans that may be thrown away.
  const FlatProgram& flat_;
  const int64_t budget_;
  const Outcome unchanged_;
  const Plan plain_;           // Only its figures.
  const int64_t saved_bytes_;  // By differentiated loops.
  const int effort_;
  std::vector<int64_t> sizes_;  // Of the temporaries, if they may be split.
  absl::flat_hash_map<decltype(KeyOf({})), std::optional<Outcome>> tried_;
  absl::flat_hash_map<uint64_t, Outcome> outcomes_;  // By fingerprint.
  KnownTrials known_trials_;
  std::optional<Outcome> best_;
  Plan best_plan_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Plan> SearchArena(const Planner& planner,
                                 const FlatProgram& flat, Trial plain,
                                 int64_t budget, OnMiss on_miss) {
  if (plain.arena_bytes() <= budget) return std::move(plain.plan);
  return ArenaSearch(planner, flat, std::move(plain), budget).Run(on_miss);
}

}  // namespace sluice::lowering

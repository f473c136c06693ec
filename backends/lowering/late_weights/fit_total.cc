#include "sluice/backends/lowering/late_weights/fit_total.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/backends/lowering/budget/refusal.h"
#include "sluice/backends/lowering/late_weights/candidates.h"
#include "sluice/backends/lowering/late_weights/insert_fetches.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::lowering {
namespace {

constexpr int64_t kNoLimit = INT64_MAX;
// Another plan is not sought for less than this share of a run's cost.
constexpr double kLeastGain = 0.02;

// A program with some constants late, and its plan without a budget.
struct LateVariant {
  Additions additions;
  LateProgram late;
  Plan free;
};

// Puts the costs in terms of the plan that holds every weight.
void ReportLate(const LateVariant& variant, double plain_cost,
                MemoryReport& report) {
  const double scale = plain_cost > 0 ? variant.free.cost / plain_cost : 1;
  report.recomputation_cost *= scale;
  for (RecomputedTensor& tensor : report.recomputed) tensor.cost *= scale;
  report.splitting_cost *= scale;
  for (SplitOps& ops : report.split) ops.cost *= scale;

  report.late_weight_cost = std::max(scale - 1, 0.0);
  double bytes_read = 0;
  for (const Fetches& fetches : variant.late.constants)
    bytes_read += fetches.bytes_read;
  for (const Fetches& fetches : variant.late.constants) {
    const TensorType& type = fetches.constant.type();
    report.late_weights.push_back(
        {type.byte_size(), type.ToString(), fetches.first_reader,
         report.late_weight_cost * fetches.bytes_read / bytes_read});
  }
  std::ranges::stable_sort(report.late_weights, std::greater(),
                           &LateWeight::cost);
}

// What makes up a plan's session_bytes(), the largest part first.
std::string PartsOfTotal(const Plan& plan, const Target& target) {
  // Files keep tensors up to this size with the graph, so saving is no help.
  constexpr int64_t kMostInlineBytes = 32 << 10;
  const bool has_unfiled =
      std::ranges::any_of(plan.buffers, [&](const Buffer& buffer) {
        return (buffer.kind == Buffer::Kind::kConstant ||
                buffer.kind == Buffer::Kind::kSetupSource) &&
               buffer.bytes > kMostInlineBytes && !target.Fetches(buffer.data);
      });
  const MemoryReport& report = plan.memory;
  const std::string peak =
      report.explanation
          ? absl::StrCat(" (", DescribePeak(*report.explanation), ")")
          : "";
  std::vector<std::pair<int64_t, std::string>> parts = {
      {report.arena_bytes, "the arena" + peak},
      {report.variable_bytes, "variables"},
      {report.weight_bytes,
       has_unfiled ? "held weights (only those in a file can be read late: "
                     "save the program, and load it)"
                   : "held weights"},
      {report.staging_bytes, "staging"}};
  std::erase_if(parts, [](const auto& part) { return part.first == 0; });
  std::ranges::stable_sort(parts, {},
                           [](const auto& part) { return -part.first; });
  return absl::StrJoin(parts, ", ", [](std::string* text, const auto& part) {
    absl::StrAppend(text, part.first, " for ", part.second);
  });
}

class TotalSearch {
 public:
  TotalSearch(const FlatProgram& program, const Plan& plain,
              const Target& target, const LowerOptions& options, FitArena fit)
      : program_(program),
        plain_(plain),
        target_(target),
        total_(options.total_memory.value_or(kNoLimit)),
        budget_(options.memory_budget.value_or(kNoLimit)),

        fit_(fit) {}

  absl::StatusOr<Plan> Run() && {
    SLUICE_RETURN_IF_ERROR(TryHoldingAll());
    if (!IsGoodEnough()) {
      const LateCandidates candidates(program_, plain_, target_);
      // A copy that cannot be split may be too large for the budget.
      for (const int64_t limit : {kNoLimit, budget_ / 2, budget_ / 8}) {
        const LateChoice all = candidates.All(limit);
        if (all.late.empty()) break;
        SLUICE_RETURN_IF_ERROR(TryLate(candidates, all, limit));
        if (best_) break;
        SLUICE_ASSIGN_OR_RETURN(const auto variant, WithLate(all));
        SLUICE_RETURN_IF_ERROR(TrySmallest(variant.get()));
        if (least_) break;
      }
    }
    if (!best_ && (!least_ || BesideArena(plain_) < least_->bytes))
      SLUICE_RETURN_IF_ERROR(TrySmallest(nullptr));
    if (best_) return *std::move(best_);
    if (!least_) return Refusal(budget_, least_arena_);
    return ResourceExhausted("the total memory of ", total_,
                             " bytes cannot be met: with ", least_->parts,
                             ", the smallest session found needs ",
                             least_->bytes, " bytes");
  }

 private:
  struct Least {
    int64_t bytes = 0;
    std::string parts;
  };

  int64_t BesideArena(const Plan& plan) const {
    return plan.memory.weight_bytes + plan.memory.variable_bytes +
           target_.StagingBytes(plan);
  }
  int64_t RoomForArena(const Plan& plan) const {
    return total_ - BesideArena(plan);
  }

  // Creating the session may pass the cap by a little. More is avoided where
  // late weights can avoid it, but is no reason to refuse.
  int64_t CreationExcess(const Plan& plan) const {
    const int64_t allowed = std::max(total_ / 8, int64_t{1} << 20);
    return std::max(target_.CreationBytes(plan) - allowed, total_) - total_;
  }

  bool IsGoodEnough() const {
    return best_ && CreationExcess(*best_) == 0 &&
           best_->cost <= (1 + kLeastGain) * plain_.cost;
  }

  // Keeps the plan if it fits, and is the best so far.
  void Offer(Plan plan, const LateVariant* variant) {
    if (plan.memory.arena_bytes > std::min(budget_, RoomForArena(plan))) return;
    const auto rank = [&](const Plan& ranked) {
      return std::pair(CreationExcess(ranked) > 0, ranked.cost);
    };
    if (best_ && rank(*best_) <= rank(plan)) return;
    plan.memory.staging_bytes = target_.StagingBytes(plan);
    if (variant != nullptr) ReportLate(*variant, plain_.cost, plan.memory);
    best_ = std::move(plan);
  }

  // Without a variant, every weight is held.
  absl::StatusOr<Plan> Fit(const LateVariant* variant, int64_t arena_bytes) {
    return fit_(variant != nullptr ? variant->late.program : program_,
                std::min(arena_bytes, budget_));
  }

  absl::Status TryArena(const LateVariant* variant, int64_t arena_bytes) {
    // The plan under a budget may hold a little more beside its arena.
    for (int attempt = 0; attempt < 2 && arena_bytes >= 0; ++attempt) {
      SLUICE_ASSIGN_OR_RETURN(Plan plan, Fit(variant, arena_bytes));
      const int64_t room = RoomForArena(plan);
      const int64_t taken = plan.memory.arena_bytes;
      Offer(std::move(plan), variant);
      if (taken <= room || taken > arena_bytes) break;
      arena_bytes = room;
    }
    return absl::OkStatus();
  }

  absl::Status TryHoldingAll() {
    const int64_t room = RoomForArena(plain_);
    if (budget_ != kNoLimit || room < plain_.memory.arena_bytes)
      return TryArena(nullptr, room);
    Offer(plain_, nullptr);
    return absl::OkStatus();
  }

  // The plans that this finds do not depend on the total, so the least of them
  // is found again when its size is the total.
  absl::Status TrySmallest(const LateVariant* variant) {
    SLUICE_ASSIGN_OR_RETURN(Plan plan, Fit(variant, 0));
    plan.memory.staging_bytes = target_.StagingBytes(plan);
    const int64_t bytes = plan.memory.session_bytes();
    if (plan.memory.arena_bytes < least_arena_.arena_bytes)
      least_arena_ = plan.memory;
    if (plan.memory.arena_bytes <= budget_ &&
        (!least_ || bytes < least_->bytes))
      least_ = {bytes, PartsOfTotal(plan, target_)};
    Offer(std::move(plan), variant);
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<LateVariant>> WithLate(
      const LateChoice& choice) {
    auto variant = std::make_unique<LateVariant>();
    variant->late = InsertFetches(
        program_,
        [&](const Array& constant) {
          return choice.late.contains(KeyOfConstant(constant));
        },
        variant->additions);
    SLUICE_ASSIGN_OR_RETURN(variant->free,
                            fit_(variant->late.program, std::nullopt));
    return variant;
  }

  // First gives the arena all that it wants, and then less, to hold more.
  absl::Status TryLate(const LateCandidates& candidates, const LateChoice& all,
                       int64_t copy_limit) {
    constexpr int kMostDivisions = 3;
    int64_t arena_limit = budget_;
    for (int i = 0; i < kMostDivisions; ++i) {
      const double cost_before = best_ ? best_->cost : -1;
      SLUICE_ASSIGN_OR_RETURN(
          const double cost_of_arena,
          TryDivision(candidates, all, copy_limit, arena_limit));
      if (!best_ || (i > 0 && best_->cost == cost_before) ||
          cost_of_arena < kLeastGain * plain_.cost) {
        break;
      }
      arena_limit = std::min(arena_limit, best_->memory.arena_bytes) / 4;
    }
    return absl::OkStatus();
  }

  // Holds as many weights as fit beside an arena of at most `arena_limit`.
  // Returns the cost of reading those that the arena's bytes could hold.
  absl::StatusOr<double> TryDivision(const LateCandidates& candidates,
                                     const LateChoice& all, int64_t copy_limit,
                                     int64_t arena_limit) {
    constexpr int kMostGuesses = 3;
    const int64_t excess = -RoomForArena(plain_);
    int64_t least_freed = 0;
    const auto shortfall = [&](int64_t copy) -> Shortfall {
      const int64_t arena = plain_.memory.arena_bytes + copy;
      // Room for a second copy lets it be fetched while the first is used.
      // The margin is for workspaces and checksums.
      const int64_t margin = copy / 8 + excess / 256;
      const int64_t ahead = copy <= (excess + arena) / 4 ? copy + margin : 0;
      return {std::max(excess + std::min(arena, arena_limit), least_freed),
              excess + std::min(arena + ahead, arena_limit)};
    };
    for (int guess = 0; true; ++guess) {
      const LateChoice choice = guess < kMostGuesses
                                    ? candidates.Cheapest(copy_limit, shortfall)
                                    : all;
      SLUICE_ASSIGN_OR_RETURN(const auto variant, WithLate(choice));
      const Plan& free = variant->free;
      int64_t room = RoomForArena(free);
      const int64_t missing =
          std::max(std::min(free.memory.arena_bytes, arena_limit) - room,
                   CreationExcess(free));
      if (missing > 0 && choice.late.size() < all.late.size()) {
        least_freed = choice.freed_bytes +
                      std::min(missing, all.freed_bytes) * (guess + 1);
        continue;
      }
      if (budget_ == kNoLimit)
        room = std::min(room, 2 * free.memory.arena_bytes);
      SLUICE_RETURN_IF_ERROR(TryArena(variant.get(), room));
      return (free.cost - plain_.cost) *
             std::min(1.0, static_cast<double>(room) / choice.bytes_read);
    }
  }

  const FlatProgram& program_;
  const Plan& plain_;
  const Target& target_;
  int64_t total_;
  int64_t budget_;
  FitArena fit_;

  std::optional<Plan> best_;
  // Of the smallest plans: the session within the budget, and the arena.
  std::optional<Least> least_;
  MemoryReport least_arena_ = {.arena_bytes = kNoLimit};
};

}  // namespace

absl::StatusOr<Plan> FitTotalMemory(const FlatProgram& program,
                                    const Plan& plain, const Target& target,
                                    const LowerOptions& options, FitArena fit) {
  return TotalSearch(program, plain, target, options, fit).Run();
}

}  // namespace sluice::lowering

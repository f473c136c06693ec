#include "sluice/backends/session/family/plan_cache.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "sluice/backends/collectives/cluster.h"
#include "sluice/backends/lowering/replicas/bind.h"
#include "sluice/backends/session/planning.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {

PlanCache::PlanCache(Backend& backend, SessionOptions options,
                     lowering::Replication replication, MemoryReport memory)
    : backend_(backend),
      options_(std::move(options)),
      replication_(std::move(replication)),
      memory_(std::move(memory)) {
  most_.arena_bytes = memory_.arena_bytes;
}

ReadyPlanPtr PlanCache::Find(const std::string& key) {
  const std::scoped_lock lock(finding_);
  const auto found = places_.find(key);
  if (found == places_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->plan;
}

bool PlanCache::EvictOldest() {
  ReadyPlanPtr oldest;  // Is freed after the lock.
  const std::scoped_lock lock(finding_);
  if (entries_.empty()) return false;
  oldest = std::move(entries_.back().plan);
  oldest->is_evicted = true;
  places_.erase(entries_.back().key);
  entries_.pop_back();
  return true;
}

absl::StatusOr<ReadyPlanPtr> PlanCache::Get(const std::string& key,
                                            MakeStage make, bool is_joint,
                                            Instance& caller) {
  if (ReadyPlanPtr plan = Find(key)) return plan;
  const std::scoped_lock making(making_);
  if (ReadyPlanPtr plan = Find(key)) return plan;
  SLUICE_ASSIGN_OR_RETURN(internal::FamilyStage stage, make());
  SLUICE_ASSIGN_OR_RETURN(std::shared_ptr<ReadyPlan> plan,
                          Make(stage.program, caller));
  if (!is_joint && NeedsOtherReplicas(stage.program, *plan)) {
    return FailedPrecondition(
        "the program has collectives that it lacks at the sizes that the "
        "session was made with; give it one at every size, or bound all "
        "its sizes so that it has one at the largest");
  }
  // The others may be at a size that has collectives.
  if (is_joint && !plan->communication) plan->communication.emplace();
  plan->sequel = std::move(stage.sequel);
  plan->lengths = stage.lengths;
  // Only the thread that makes plans changes their number.
  if (places_.size() >= options_.max_cached_plans) EvictOldest();
  const std::scoped_lock finding(finding_);
  entries_.push_front({key, plan});
  places_[key] = entries_.begin();
  return plan;
}

absl::StatusOr<std::shared_ptr<ReadyPlan>> PlanCache::Make(
    const Program& program, Instance& caller) {
  const std::optional<int64_t> arena_limit =
      memory_.may_grow ? std::nullopt : std::optional(memory_.arena_bytes);
  // A plan that finds no room has still emptied the cache. With that, the
  // weights that it would have shared with unneeded ones have gone.
  for (bool is_first = true; true; is_first = false) {
    SLUICE_ASSIGN_OR_RETURN(
        lowering::Plan plan,
        LowerOneSize(backend_.target(), program, options_, arena_limit,
                     {.replication = replication_}));
    SLUICE_ASSIGN_OR_RETURN(const int64_t limit,
                            RoomForWeights(plan.memory, caller));
    absl::Status room;
    group_.make_room = [&](absl::Span<const Weights::Part> parts) {
      return room = MakeRoom(parts, limit, caller);
    };
    auto ready = ReadyPlan::Create(backend_, program, std::move(plan),
                                   options_.kernels, {.arena = false}, &group_);
    group_.make_room = nullptr;
    if (room.ok() || !is_first) return ready;
  }
}

bool PlanCache::NeedsOtherReplicas(const Program& program,
                                   const ReadyPlan& plan) const {
  if (replication_.count > 1) return plan.communication.has_value();
  // A session that saw no collective when it was made has not joined the rest.
  return options_.replicas != 1 && collectives::LaunchedCount() > 1 &&
         lowering::UsesReplicas(program);
}

absl::StatusOr<int64_t> PlanCache::RoomForWeights(const MemoryReport& plan,
                                                  Instance& caller) {
  if (options_.total_memory) {
    const MemoryReport alone = {.arena_bytes = plan.arena_bytes,
                                .variable_bytes = plan.variable_bytes,
                                .staging_bytes = plan.staging_bytes};
    for (int64_t MemoryReport::* figure :
         {&MemoryReport::arena_bytes, &MemoryReport::variable_bytes,
          &MemoryReport::staging_bytes}) {
      most_.*figure = std::max(most_.*figure, alone.*figure);
    }
    // Late weights bring memory of their own, which no two plans share.
    if (!plan.late_weights.empty() || !most_.late_weights.empty() ||
        most_.session_bytes() + plan.weight_bytes > *options_.total_memory) {
      while (EvictOldest()) {
      }
      SLUICE_RETURN_IF_ERROR(caller.Release());
      most_ = alone;
      most_.late_weights = plan.late_weights;
    }
    return *options_.total_memory - most_.session_bytes();
  }
  if (memory_.may_grow) return INT64_MAX;
  const int64_t beside = plan.variable_bytes + plan.staging_bytes;
  const int64_t allowed = memory_.variable_bytes + memory_.staging_bytes;
  if (beside <= allowed) return memory_.weight_bytes;
  return ResourceExhausted("its variables and staging need ", beside,
                           " bytes, but those at the bounds only ", allowed);
}

int64_t PlanCache::HeldBytes(absl::Span<const Weights::Part> parts) {
  absl::flat_hash_set<const void*> seen;
  int64_t bytes = 0;
  const auto add = [&](absl::Span<const Weights::Part> some) {
    for (const Weights::Part& part : some) {
      if (seen.insert(part.identity).second) bytes += part.bytes;
    }
  };
  add(parts);
  const std::scoped_lock lock(finding_);
  for (const Entry& entry : entries_) add(entry.plan->weights.parts);
  return bytes;
}

absl::Status PlanCache::MakeRoom(absl::Span<const Weights::Part> parts,
                                 int64_t limit, Instance& caller) {
  if (limit == INT64_MAX) return absl::OkStatus();
  int64_t bytes = HeldBytes(parts);
  while (bytes > limit && EvictOldest()) bytes = HeldBytes(parts);
  SLUICE_RETURN_IF_ERROR(caller.DropEvicted());
  if (bytes <= limit) return absl::OkStatus();
  return ResourceExhausted("its weights need ", bytes,
                           " bytes, but there is room for ", limit);
}

}  // namespace sluice

// The plans of a family that a session and its forks have in hand.
//
// Any thread may use it. One plan is made at a time, and meanwhile the others
// can still be found.

#ifndef SLUICE_BACKENDS_SESSION_FAMILY_PLAN_CACHE_H_
#define SLUICE_BACKENDS_SESSION_FAMILY_PLAN_CACHE_H_

#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/lowering/replicas/replication.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/executable.h"
#include "sluice/backends/session/instance.h"
#include "sluice/backends/session/ready_plan.h"
#include "sluice/backends/session/weight_store.h"
#include "sluice/ir/family_definition.h"

namespace sluice {

class PlanCache {
 public:
  using MakeStage = absl::FunctionRef<absl::StatusOr<internal::FamilyStage>()>;

  // No plan takes more than `memory`, unless that may grow. The backend must
  // outlive this and its plans.
  PlanCache(Backend& backend, SessionOptions options,
            lowering::Replication replication, MemoryReport memory);

  // If the plan is new, others may make way for it, and `caller` lets go of
  // those at once. The replicas meet before each run of a plan that `is_joint`.
  absl::StatusOr<ReadyPlanPtr> Get(const std::string& key, MakeStage make,
                                   bool is_joint, Instance& caller);

 private:
  struct Entry {
    std::string key;
    ReadyPlanPtr plan;
  };

  ReadyPlanPtr Find(const std::string& key);
  absl::StatusOr<std::shared_ptr<ReadyPlan>> Make(const Program& program,
                                                  Instance& caller);
  bool NeedsOtherReplicas(const Program& program, const ReadyPlan& plan) const;
  absl::StatusOr<int64_t> RoomForWeights(const MemoryReport& plan,
                                         Instance& caller);
  absl::Status MakeRoom(absl::Span<const Weights::Part> parts, int64_t limit,
                        Instance& caller);
  int64_t HeldBytes(absl::Span<const Weights::Part> parts);
  // False if there is none.
  bool EvictOldest();

  Backend& backend_;
  const SessionOptions options_;
  const lowering::Replication replication_;
  const MemoryReport memory_;

  std::mutex making_;  // Guards the next two.
  WeightGroup group_;
  MemoryReport most_;  // The largest arena and so on since the room was let go.

  std::mutex finding_;        // Guards the next two.
  std::list<Entry> entries_;  // The latest first.
  absl::flat_hash_map<std::string, std::list<Entry>::iterator> places_;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_FAMILY_PLAN_CACHE_H_

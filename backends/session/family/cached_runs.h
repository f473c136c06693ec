// Runs plans whose caches are variables, whether the session keeps those or the
// caller passes them in and out.
//
// One thread uses it at a time, but any may ask for kept_length().

#ifndef SLUICE_BACKENDS_SESSION_FAMILY_CACHED_RUNS_H_
#define SLUICE_BACKENDS_SESSION_FAMILY_CACHED_RUNS_H_

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/family/cache_storage.h"
#include "sluice/backends/session/family/sizes.h"
#include "sluice/backends/session/instance.h"
#include "sluice/backends/session/named_tensors.h"

namespace sluice {

class CachedRuns {
 public:
  // All must outlive this. `ports` has those that the caller sees.
  CachedRuns(const internal::Caches& caches, const SizeSpace& space,
             const PlanSummary& ports, Instance& instance)
      : caches_(caches),
        space_(space),
        ports_(ports),
        instance_(instance),
        storage_(caches, instance) {}

  const internal::Caches& definition() const { return caches_; }

  std::vector<std::string> OptionalInputs() const;
  // With the length of kept caches.
  Sizes WithLength(Sizes sizes) const;
  int64_t CapacityFor(const Sizes& sizes) const;
  // The caller's, in order.
  std::vector<NamedType> OutputsOf(const ReadyPlan& plan,
                                   const Sizes& sizes) const;

  // Whether a run of these inputs can take place here. With kept caches there
  // is no other way, so the answer is never false.
  absl::StatusOr<bool> Suits(const Sizes& sizes,
                             const NamedTensors& tensors) const;

  // `plan` was made for these sizes and their capacity.
  absl::Status Run(const ReadyPlanPtr& plan, const Sizes& sizes,
                   NamedTensors& tensors, PlaceOutputs place,
                   const RunOptions& options);

  int64_t kept_length() const { return kept_length_; }
  absl::Status Truncate(int64_t length);
  absl::Status CopyFrom(const CachedRuns& other);

 private:
  absl::Status MakeOmittedInputs(const Sizes& sizes, bool has_gaps,
                                 NamedTensors& tensors) const;
  absl::Status PadMasks(const ReadyPlan& plan, NamedTensors& tensors) const;
  absl::Status TakePasts(const NamedTensors& tensors);
  int CacheOfOutput(const std::string& name) const;

  const internal::Caches& caches_;
  const SizeSpace& space_;
  const PlanSummary& ports_;
  Instance& instance_;
  CacheStorage storage_;
  std::atomic<int64_t> kept_length_ = 0;
  // A mask has hidden some of the kept positions, so it cannot be left out.
  bool has_gaps_ = false;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_FAMILY_CACHED_RUNS_H_

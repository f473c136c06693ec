// What a session holds on its device for itself: its variables, its arena, and
// the rest of a plan's buffers. Plans take turns on that memory. Their weights
// and code are shared (ready_plan.h).
//
// One thread uses it at a time.

#ifndef SLUICE_BACKENDS_SESSION_INSTANCE_H_
#define SLUICE_BACKENDS_SESSION_INSTANCE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/allocator.h"
#include "sluice/backends/session/executable.h"
#include "sluice/backends/session/host_link.h"
#include "sluice/backends/session/probes.h"
#include "sluice/backends/session/ready_plan.h"
#include "sluice/backends/session/variable_store.h"

namespace sluice {

class Instance {
 public:
  struct Room {
    int64_t arena_bytes = 0;
    int64_t rest_bytes = 0;
  };

  // `home` serves to reach the variables while no other plan is selected. The
  // allocator must outlive this.
  Instance(const Allocator& allocator, ReadyPlanPtr home,
           std::optional<BufferView> callers_arena);

  // Comes first. The contents of the variables are undefined. The room grows if
  // a plan needs more.
  absl::Status Allocate(absl::Span<const NamedType> variables, Room room);

  const std::optional<BufferView>& callers_arena() const {
    return callers_arena_;
  }

  // Makes the plan ready to run. A change of plans is as if the host read the
  // variables and wrote them again.
  absl::Status Select(const ReadyPlanPtr& plan);

  // The arguments must have been checked.
  absl::Status Run(const ReadyPlanPtr& plan,
                   absl::Span<const BufferView> inputs,
                   absl::Span<const BufferView> outputs,
                   const RunOptions& options);

  Probes& probes() { return probes_; }

  // Plans with collectives need these. The digest must be equal on all
  // replicas.
  void set_peers(collectives::Peers* peers) { peers_ = peers; }
  void add_to_variables_digest(int64_t change) { variables_digest_ += change; }

  // Any thread may ask.
  VariableState variable_state() const { return variable_state_; }
  void set_variable_state(VariableState state) {
    variable_state_.store(state, std::memory_order_relaxed);
  }

  absl::StatusOr<Array> Read(std::string_view variable);
  // `to` is on the host, and takes all of it, but for the end of `axis`.
  absl::Status ReadInto(std::string_view variable, const BufferView& to,
                        int axis = 0);
  // `value` fills the variable, but for `axis`, along which it starts at
  // `start`.
  absl::Status Write(std::string_view variable, const Array& value,
                     int axis = 0, int64_t start = 0);

  // Replaces the variables that hold caches. Their contents are undefined.
  absl::Status AllocateCaches(absl::Span<const NamedType> caches);

  // Lets go of the plans that have left their cache.
  absl::Status DropEvicted();
  // Lets go of all plans, and of the room.
  absl::Status Release();

 private:
  // On a GPU, each holds CUDA Graphs.
  static constexpr size_t kMostBindings = 16;

  struct Binding {
    ReadyPlanPtr plan;
    std::unique_ptr<Executable> executable;
  };

  Executable& executable() { return *bindings_.front().executable; }
  const VariableStore::Place* Find(std::string_view variable) const;
  absl::Status Reserve(Room room);
  absl::StatusOr<Binding> Bind(const ReadyPlanPtr& plan) const;
  absl::Status MeetPeers(const ReadyPlan::Communication& communication,
                         std::string_view entry_point, HostLink& host);
  absl::Status Store();
  absl::Status Deselect();
  absl::Status BeforeCopying();

  const Allocator& allocator_;
  ReadyPlanPtr home_;
  std::optional<BufferView> callers_arena_;
  VariableStore variables_;
  VariableStore caches_;
  Room room_ = {-1, -1};
  Allocation arena_;
  Allocation rest_;
  // The latest first. They go before the memory: they may still be running.
  std::list<Binding> bindings_;
  // The first binding's, if it is selected.
  std::optional<HostLink> host_;
  Probes probes_;
  collectives::Peers* peers_ = nullptr;
  int64_t variables_digest_ = 0;
  bool needs_load_ = true;
  bool needs_store_ = false;
  std::atomic<VariableState> variable_state_ = VariableState::kWholeRun;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_INSTANCE_H_

// A step compiled for the CPU.
//
// A kernel never changes once it is made, so a session and its forks share it.
// All that differs between them reaches it through the Context.

#ifndef SLUICE_BACKENDS_CPU_KERNEL_H_
#define SLUICE_BACKENDS_CPU_KERNEL_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/kernel/kernel.h"
#include "sluice/backends/lowering/plan/view.h"

namespace sluice {
class HostLink;
}  // namespace sluice

namespace sluice::cpu {

class Fetcher;
class Tracer;

// What one kernel keeps for one session, such as handles or counters.
struct KernelState {
  virtual ~KernelState() = default;
};

// What all the kernels of a plan are compiled with.
struct Compilation {
  using StateFactory =
      std::function<absl::StatusOr<std::unique_ptr<KernelState>>()>;

  // Where in Context::states each session will keep what `factory` makes.
  int AddState(StateFactory factory) {
    state_factories.push_back(std::move(factory));
    return static_cast<int>(state_factories.size()) - 1;
  }

  int threads = 1;
  std::vector<sluice::Kernel> users_kernels;
  std::vector<StateFactory> state_factories;
  std::shared_ptr<Fetcher> fetcher;
};

// One session's side of a run.
struct Context {
  std::byte* At(const lowering::Address& address) const {
    return buffers[address.buffer.index()] + address.offset;
  }

  // No further step starts, so none sees what the failed one left unwritten.
  // The run reports the first failure.
  void Fail(const absl::Status& status) {
    const std::scoped_lock lock(failure_mutex);
    failure.Update(status);
    failed.store(true, std::memory_order_relaxed);
  }
  bool has_failed() const { return failed.load(std::memory_order_relaxed); }

  // After a run, to be ready for the next.
  absl::Status TakeFailure() {
    failed.store(false, std::memory_order_relaxed);
    return std::exchange(failure, absl::OkStatus());
  }

  std::vector<std::byte*> buffers;  // By BufferId.
  std::vector<std::unique_ptr<KernelState>> states;
  HostLink* host = nullptr;
  Tracer* tracer = nullptr;
  std::mutex failure_mutex;
  absl::Status failure;
  std::atomic<bool> failed = false;
};

// A rough guess, which decides how work is shared out and never a result.
struct Cost {
  // Less work than this is not worth handing to another thread.
  static constexpr double kGrainNs = 4000;

  // Of work that splits freely.
  static Cost Divisible(double work_ns, int most_threads) {
    const int threads = static_cast<int>(
        std::clamp<double>(work_ns / kGrainNs, 1, most_threads));
    return {work_ns / threads, threads};
  }

  double elapsed_ns = 0;
  int threads = 1;  // The most that it keeps busy. With 1, it makes no task.
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  virtual void Run(Context& context) const = 0;

  const Cost& cost() const { return cost_; }

 protected:
  Cost cost_;
};

using KernelPtr = std::unique_ptr<const Kernel>;

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_KERNEL_H_

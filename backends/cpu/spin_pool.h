// Hands parts of a step to other threads in the time of a cache miss.
//
// A task costs oneTBB a few microseconds, which is much beside a small step. So
// a thread that has helped once stays for a while and watches its slot, where
// the next part is offered. It also gets the same part each time, and finds its
// share of the weights in its own cache. Nothing depends on a helper's coming:
// the thread that offered a part takes it back if it is still there.

#ifndef SLUICE_BACKENDS_CPU_SPIN_POOL_H_
#define SLUICE_BACKENDS_CPU_SPIN_POOL_H_

#include <atomic>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "oneapi/tbb/task_group.h"

namespace sluice::cpu {

// For one thread at a time, inside the arena that the helpers come from.
class SpinPool {
 public:
  explicit SpinPool(int helpers) : slots_(helpers) {}

  int64_t most_parts() const { return std::ssize(slots_) + 1; }

  // Calls body(0) on this thread, and the others side by side with it. If any
  // throws, the first exception comes here once all have ended.
  void Run(int64_t parts, absl::FunctionRef<void(int64_t)> body);

  // Returns the helpers to oneTBB. Call it before leaving the arena.
  void Dismiss();

 private:
  enum class State : uint8_t { kIdle, kOffered, kTaken, kDismissed };

  struct alignas(64) Slot {
    std::atomic<State> state = State::kIdle;
    std::atomic<bool> occupied =
        false;  // A helper watches it, or is on its way.
    const absl::FunctionRef<void(int64_t)>* part = nullptr;
  };

  static void Serve(Slot& slot, int64_t number);

  std::vector<Slot> slots_;
  // Not bound to whatever task of the user's makes the first run.
  tbb::task_group_context context_{tbb::task_group_context::isolated};
  tbb::task_group helpers_{context_};
  bool has_called_ = false;
};

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_SPIN_POOL_H_

#include "sluice/backends/collectives/watchdog.h"

#include <cstdint>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace sluice::collectives {

Watchdog::~Watchdog() {
  const absl::MutexLock lock(mutex_);
  is_ending_ = true;
}

bool Watchdog::Watch(absl::FunctionRef<void()> work,
                     absl::FunctionRef<void()> rescue) {
  {
    const absl::MutexLock lock(mutex_);
    rescue_ = &rescue;
  }
  bool is_in_time = false;
  {
    // Also if the thread is cancelled, which takes `rescue` with it.
    const absl::Cleanup finish = [&] {
      const absl::MutexLock lock(mutex_);
      ++finished_;
      is_in_time = std::exchange(rescue_, nullptr) != nullptr;
    };
    work();
  }
  return is_in_time;
}

void Watchdog::Guard() {
  const absl::MutexLock lock(mutex_);
  const auto is_needed = [&] { return rescue_ != nullptr || is_ending_; };
  while (true) {
    mutex_.Await(absl::Condition(&is_needed));
    if (is_ending_) return;
    const auto has_finished = [&, before = finished_] {
      return finished_ > before;
    };
    if (!mutex_.AwaitWithTimeout(absl::Condition(&has_finished), timeout_))
      (*std::exchange(rescue_, nullptr))();
  }
}

}  // namespace sluice::collectives

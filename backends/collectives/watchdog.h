// A time limit for calls that have none, such as those that wait for a replica.

#ifndef SLUICE_BACKENDS_COLLECTIVES_WATCHDOG_H_
#define SLUICE_BACKENDS_COLLECTIVES_WATCHDOG_H_

#include <cstdint>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace sluice::collectives {

// It keeps a thread, so that a loop can afford to watch each pass.
class Watchdog {
 public:
  explicit Watchdog(absl::Duration timeout)
      : timeout_(timeout), thread_([this] { Guard(); }) {}
  ~Watchdog();

  absl::Duration timeout() const { return timeout_; }

  // Does `work`, and returns whether it ended in time. If not, `rescue` has
  // been called meanwhile on another thread, to make it end.
  bool Watch(absl::FunctionRef<void()> work, absl::FunctionRef<void()> rescue);

 private:
  void Guard();

  const absl::Duration timeout_;
  absl::Mutex mutex_;
  const absl::FunctionRef<void()>* rescue_ = nullptr;  // Until it is called.
  int64_t finished_ = 0;                               // Calls of Watch.
  bool is_ending_ = false;
  std::jthread thread_;  // Last, for it reads the others.
};

}  // namespace sluice::collectives

#endif  // SLUICE_BACKENDS_COLLECTIVES_WATCHDOG_H_

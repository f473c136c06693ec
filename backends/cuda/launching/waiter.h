// A thread that launches a graph and waits for it, so that the thread that the
// graph depends on makes no driver call meanwhile.
//
// Any driver call may block until the GPU is idle: a thread that loads a module
// holds the context's lock while it waits for just that.

#ifndef SLUICE_BACKENDS_CUDA_LAUNCHING_WAITER_H_
#define SLUICE_BACKENDS_CUDA_LAUNCHING_WAITER_H_

#include <cuda.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "sluice/backends/cuda/driver/gpu.h"

namespace sluice::cuda {

class Waiter {
 public:
  explicit Waiter(const Gpu& gpu);
  ~Waiter();

  // Has the thread call `launch` and then wait for `stream`. Both must last
  // until is_done(). Allocates nothing.
  void Start(absl::FunctionRef<absl::Status()> launch, CUstream stream);

  bool is_done() const { return is_done_.load(std::memory_order_acquire); }
  // Once it is done: the failure of the launch, or the device's fault.
  const absl::Status& status() const { return status_; }

 private:
  void Work();

  const Gpu& gpu_;
  std::mutex mutex_;
  std::condition_variable woken_;
  std::optional<absl::FunctionRef<absl::Status()>> launch_;
  CUstream stream_ = nullptr;
  bool quits_ = false;
  absl::Status status_;
  std::atomic<bool> is_done_ = true;
  std::thread thread_;  // Last, since it uses the rest.
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LAUNCHING_WAITER_H_

#include "sluice/backends/cuda/launching/waiter.h"

#include <cuda.h>

#include <atomic>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {

Waiter::Waiter(const Gpu& gpu) : gpu_(gpu), thread_([this] { Work(); }) {}

Waiter::~Waiter() {
  {
    const std::scoped_lock lock(mutex_);
    quits_ = true;
  }
  woken_.notify_one();
  thread_.join();
}

void Waiter::Start(absl::FunctionRef<absl::Status()> launch, CUstream stream) {
  {
    const std::scoped_lock lock(mutex_);
    launch_.emplace(launch);
    stream_ = stream;
    is_done_.store(false, std::memory_order_relaxed);
  }
  woken_.notify_one();
}

void Waiter::Work() {
  std::unique_lock lock(mutex_);
  while (true) {
    woken_.wait(lock, [this] { return quits_ || launch_.has_value(); });
    if (quits_) return;
    status_ = gpu_.Enter([this] {
      SLUICE_RETURN_IF_ERROR((*launch_)());
      return gpu_.driver().StreamSynchronize(stream_);
    });
    launch_.reset();
    is_done_.store(true, std::memory_order_release);
  }
}

}  // namespace sluice::cuda

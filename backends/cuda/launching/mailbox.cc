#include "sluice/backends/cuda/launching/mailbox.h"

#include <cuda.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <thread>

#include "absl/status/status.h"
#include "sluice/backends/cuda/kernels/shapes/control.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {

absl::Status Mailbox::Open(const Gpu& gpu, const MailboxLayout& layout,
                           bool allow_threads) {
  layout_ = &layout;
  allow_threads_ = allow_threads;
  if (layout.bytes == 0) return absl::OkStatus();
  SLUICE_ASSIGN_OR_RETURN(watched_, Allocate(gpu, sizeof(uint32_t)));
  void* pinned = nullptr;
  SLUICE_RETURN_IF_ERROR(
      Annotate(gpu.driver().MemHostAlloc(&pinned, layout.bytes,
                                         CU_MEMHOSTALLOC_DEVICEMAP),
               "pinning ", layout.bytes, " bytes of host memory"));
  memory_ = gpu.Own(
      pinned, [&gpu](void* owned) { return gpu.driver().MemFreeHost(owned); });
  Clear();
  return gpu.driver().MemHostGetDevicePointer(&device_address_, pinned, 0);
}

absl::Status Mailbox::Announce(Queue& queue, uint32_t is_watched) {
  if (watched_ == nullptr || is_watched_ == is_watched) return absl::OkStatus();
  is_watched_.reset();
  SLUICE_RETURN_IF_ERROR(queue.Upload(
      {reinterpret_cast<const std::byte*>(&is_watched), sizeof(is_watched)},
      watched_address()));
  is_watched_ = is_watched;
  return absl::OkStatus();
}

void Mailbox::Clear() {
  for (int i = 0; i < mail::kWordCount; ++i) word(i) = 0;
}

bool Mailbox::Serve(uint32_t request, HostLink& host) {
  const auto& [kind, level, items] = layout_->requests[request - 1];
  for (const auto& [stream, offset] : items) {
    std::byte* item = static_cast<std::byte*>(memory_.get()) + offset;
    if (kind == Request::Kind::kSend) {
      host.Send(stream, item);
    } else if (kind == Request::Kind::kReceive) {
      host.Receive(stream, item);
    } else if (!host.Feed(stream, item, level)) {
      return false;
    }
  }
  return true;
}

void Mailbox::ServeUntilDone(HostLink& host) {
  uint32_t stop = 0;
  while (!waiter_->is_done()) {
    const uint32_t request =
        word(mail::kRequest).load(std::memory_order_acquire);
    const bool asked = request != mail::kGranted && request != mail::kRefused;
    const bool granted = asked && Serve(request, host);
    // Before the answer, so that a callback stops its loop at the very next
    // test.
    if (stop < kLoopLevels && host.Stops(static_cast<LoopLevel>(stop))) {
      stop = host.Stops(LoopLevel::kInner) ? kLoopLevels : 1;
      word(mail::kStop).store(stop, std::memory_order_relaxed);
    }
    if (asked) {
      word(mail::kRequest)
          .store(granted ? mail::kGranted : mail::kRefused,
                 std::memory_order_release);
    } else {
      std::this_thread::yield();
    }
  }
}

absl::Status Mailbox::Attend(Queue& queue, HostLink& host,
                             absl::FunctionRef<absl::Status()> launch) {
  SLUICE_RETURN_IF_ERROR(Announce(queue, NeedsAttention(host) ? 1 : 0));
  if (!NeedsAttention(host)) return launch();
  // An earlier run that nobody waited for is not to be stopped with this one.
  SLUICE_RETURN_IF_ERROR(queue.Wait());
  Clear();
  if (!waiter_.has_value()) waiter_.emplace(queue.gpu());
  waiter_->Start(launch, queue.stream());
  ServeUntilDone(host);
  absl::Status status = waiter_->status();
  if (!status.ok()) {
    word(mail::kStop) = mail::kAbandoned;  // Else it might wait for ever.
    SLUICE_RETURN_IF_ERROR(queue.Wait());
  }
  for (const LoopLevel level : {LoopLevel::kOuter, LoopLevel::kInner}) {
    if (word(mail::kStopped + static_cast<int>(level)) != 0)
      host.NoteStopped(level);
  }
  Clear();
  return status;
}

}  // namespace sluice::cuda

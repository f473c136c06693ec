// How a running graph and the host talk: through pinned memory that the device
// has mapped, since a conditional body may hold no host node.
//
// A kernel stores the number of a request with release order, and spins with
// acquire loads until the host has replaced it in the same way. So the items
// behind the words of kernels/shapes/control.h belong to one side at a time.
// All transfers of a program lie in a line, so one mailbox serves them all.

#ifndef SLUICE_BACKENDS_CUDA_LAUNCHING_MAILBOX_H_
#define SLUICE_BACKENDS_CUDA_LAUNCHING_MAILBOX_H_

#include <cuda.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/driver/queue.h"
#include "sluice/backends/cuda/launching/waiter.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/backends/session/host_link.h"

namespace sluice::cuda {

struct Request {
  enum class Kind : uint8_t { kSend, kReceive, kFeed };
  struct Item {
    int stream = 0;
    int64_t offset = 0;  // In the mailbox.
  };

  Kind kind = Kind::kSend;
  LoopLevel level = LoopLevel::kOuter;  // Of the loop that is fed.
  std::vector<Item> items;
};

struct MailboxLayout {
  // Commands address the mailbox as one more buffer, after those of the plan.
  lowering::BufferId buffer;
  // Another: a word in device memory that says whether the host is attending.
  lowering::BufferId watched;
  int64_t bytes = 0;              // 0 without loops and streams.
  std::vector<Request> requests;  // Numbered from 1.
};

class Mailbox {
 public:
  // `layout` must outlive this.
  absl::Status Open(const Gpu& gpu, const MailboxLayout& layout,
                    bool allow_threads);

  CUdeviceptr device_address() const { return device_address_; }
  CUdeviceptr watched_address() const {
    return ToDevicePointer(watched_.get());
  }

  // Does what a request asks, while the device leaves the items alone. False if
  // a loop must end for want of an item.
  bool Serve(uint32_t request, HostLink& host);

  // False if this run's graph would need a thread that is not allowed.
  bool CanAttend(const HostLink& host) const {
    return allow_threads_ || !NeedsAttention(host);
  }

  // Calls `launch`. If the graph may need the host, or be stopped by it, that
  // happens on a Waiter, and this thread attends to the graph until it ends.
  absl::Status Attend(Queue& queue, HostLink& host,
                      absl::FunctionRef<absl::Status()> launch);

 private:
  std::atomic_ref<uint32_t> word(int index) const {
    return std::atomic_ref(static_cast<uint32_t*>(memory_.get())[index]);
  }
  bool NeedsAttention(const HostLink& host) const {
    return memory_ != nullptr && host.is_watched();
  }
  absl::Status Announce(Queue& queue, uint32_t is_watched);
  void Clear();
  // Must make no driver call. See waiter.h.
  void ServeUntilDone(HostLink& host);

  const MailboxLayout* layout_ = nullptr;
  Owned<void*> memory_;
  CUdeviceptr device_address_ = 0;
  DeviceMemory watched_;
  std::optional<uint32_t>
      is_watched_;  // What `watched_` holds, if that is known.
  bool allow_threads_ = false;
  std::optional<Waiter> waiter_;  // From the first run that needs it.
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LAUNCHING_MAILBOX_H_

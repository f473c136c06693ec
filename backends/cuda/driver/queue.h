// A stream, and copies between it and ordinary host memory.
//
// The copies pass through one pinned buffer, piece by piece, so the host fills
// a piece while the device takes the last. No byte of the buffer is used twice
// between two waits for the stream.

#ifndef SLUICE_BACKENDS_CUDA_DRIVER_QUEUE_H_
#define SLUICE_BACKENDS_CUDA_DRIVER_QUEUE_H_

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/driver/gpu.h"

namespace sluice::cuda {

class Queue {
 public:
  // `stream` is the caller's, or null for a new one. `traffic_bytes` is about
  // how much will be copied between two waits.
  static absl::StatusOr<std::unique_ptr<Queue>> Create(const Gpu& gpu,
                                                       CUstream stream,
                                                       int64_t traffic_bytes);

  // Waits, so that what the stream still uses may be released after this.
  ~Queue();

  const Gpu& gpu() const { return gpu_; }
  CUstream stream() const { return stream_; }

  // `source` may change as soon as this returns.
  absl::Status Upload(absl::Span<const std::byte> source, CUdeviceptr target);
  // `target` holds the bytes once Wait has succeeded. After any error it is not
  // touched again.
  absl::Status Download(CUdeviceptr source, absl::Span<std::byte> target);
  absl::Status Wait();

  // Forgets the downloads that are under way.
  void Abandon() { downloads_.clear(); }

 private:
  struct PendingDownload {
    absl::Span<const std::byte> pinned;
    std::byte* target;
  };

  explicit Queue(const Gpu& gpu) : gpu_(gpu) {}

  // Unused pinned bytes: at least one, and at most `wanted`.
  absl::StatusOr<absl::Span<std::byte>> TakePiece(size_t wanted);

  const Gpu& gpu_;
  Owned<CUstream> own_stream_;
  CUstream stream_ = nullptr;
  Owned<void*> pinned_;
  size_t capacity_ = 0;
  size_t used_ = 0;
  std::vector<PendingDownload> downloads_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_DRIVER_QUEUE_H_

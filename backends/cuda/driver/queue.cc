#include "sluice/backends/cuda/driver/queue.h"

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

constexpr int64_t kMinPinnedBytes = 64 << 10;
constexpr int64_t kMaxPinnedBytes = 16 << 20;
constexpr size_t kPieceBytes = 1 << 20;

}  // namespace

absl::StatusOr<std::unique_ptr<Queue>> Queue::Create(const Gpu& gpu,
                                                     CUstream stream,
                                                     int64_t traffic_bytes) {
  auto queue = absl::WrapUnique(new Queue(gpu));
  if (stream == nullptr) {
    // Ordered with the default stream, where a caller who names no stream has
    // made the inputs.
    SLUICE_ASSIGN_OR_RETURN(queue->own_stream_,
                            gpu.CreateStream(CU_STREAM_DEFAULT));
    stream = queue->own_stream_.get();
  }
  queue->stream_ = stream;

  queue->capacity_ =
      std::clamp(traffic_bytes, kMinPinnedBytes, kMaxPinnedBytes);
  void* pinned = nullptr;
  SLUICE_RETURN_IF_ERROR(
      Annotate(gpu.driver().MemHostAlloc(&pinned, queue->capacity_, 0),
               "pinning ", queue->capacity_, " bytes of host memory"));
  queue->pinned_ = gpu.Own(
      pinned, [&gpu](void* owned) { return gpu.driver().MemFreeHost(owned); });
  return queue;
}

Queue::~Queue() {
  if (stream_ == nullptr) return;
  Abandon();
  LogIfFailed(gpu_.Enter([this] { return Wait(); }));
}

absl::StatusOr<absl::Span<std::byte>> Queue::TakePiece(size_t wanted) {
  if (used_ == capacity_) SLUICE_RETURN_IF_ERROR(Wait());
  const absl::Span<std::byte> piece(
      static_cast<std::byte*>(pinned_.get()) + used_,
      std::min({wanted, kPieceBytes, capacity_ - used_}));
  used_ += piece.size();
  return piece;
}

absl::Status Queue::Upload(absl::Span<const std::byte> source,
                           CUdeviceptr target) {
  for (size_t done = 0; done < source.size();) {
    SLUICE_ASSIGN_OR_RETURN(const auto piece, TakePiece(source.size() - done));
    std::memcpy(piece.data(), source.data() + done, piece.size());
    SLUICE_RETURN_IF_ERROR(gpu_.driver().MemcpyHtoDAsync(
        target + done, piece.data(), piece.size(), stream_));
    done += piece.size();
  }
  return absl::OkStatus();
}

absl::Status Queue::Download(CUdeviceptr source, absl::Span<std::byte> target) {
  for (size_t done = 0; done < target.size();) {
    SLUICE_ASSIGN_OR_RETURN(const auto piece, TakePiece(target.size() - done));
    if (const absl::Status status = gpu_.driver().MemcpyDtoHAsync(
            piece.data(), source + done, piece.size(), stream_);
        !status.ok()) {
      Abandon();
      return status;
    }
    downloads_.push_back({piece, target.data() + done});
    done += piece.size();
  }
  return absl::OkStatus();
}

absl::Status Queue::Wait() {
  const absl::Status status = gpu_.driver().StreamSynchronize(stream_);
  if (status.ok()) {
    for (const auto& [pinned, target] : downloads_) {
      std::memcpy(target, pinned.data(), pinned.size());
    }
    used_ = 0;
  }
  downloads_.clear();
  return status;
}

}  // namespace sluice::cuda

// What cuBLASLt and cuDNN have in common for the backend: each is asked for a
// way to do a step, and that way is later enqueued at any addresses.
//
// Every algorithm is chosen by heuristics, never by timing, and gives the same
// bits in every run.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_LIBRARY_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_LIBRARY_H_

#include <cuda.h>

#include <compare>
#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/kernels/kernel.h"

namespace sluice::cuda {

// Of a lowering::LibraryStep, or of attention, whose queries are the input and
// whose keys are the weights. What the step does not have is 0.
struct LibraryPointers {
  CUdeviceptr input = 0;
  CUdeviceptr weights = 0;
  CUdeviceptr output = 0;
  CUdeviceptr bias = 0;
  CUdeviceptr residual = 0;
  CUdeviceptr values = 0;
  CUdeviceptr workspace = 0;

  std::strong_ordering operator<=>(const LibraryPointers&) const = default;
};

// Any thread may use one. It must not outlive its library.
class Algorithm {
 public:
  virtual ~Algorithm() = default;

  virtual int64_t workspace_bytes() const = 0;

  // Whether it is a collective, which no conditional body may hold.
  virtual bool communicates() const { return false; }

  // To be held around Enqueue.
  virtual std::mutex& mutex() = 0;

  // The pointers are aligned as the step's addresses were. The stream may be
  // capturing.
  virtual absl::Status Enqueue(const LibraryPointers& pointers,
                               CUstream stream) = 0;
};

template <typename Step>
class Library {
 public:
  virtual ~Library() = default;

  // The best way that passes its trial. kUnimplemented if there is none.
  virtual absl::StatusOr<std::unique_ptr<Algorithm>> Choose(
      const Step& step) = 0;
};

// The largest power of two that an address is known to be a multiple of, when
// it lies this far into a buffer.
constexpr int64_t AlignmentAt(int64_t offset) {
  const int64_t bits = offset | kBufferAlignment;
  return bits & -bits;
}

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_LIBRARY_H_

// A library's call, recorded as a graph instead of being run.
//
// Any thread that waits for the whole device breaks a capture, in every mode,
// and its own wait fails too. So a capture spans one call and nothing else, is
// repeated if it breaks, and is kept once it is made.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_CAPTURE_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_CAPTURE_H_

#include <cuda.h>

#include <map>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/libraries/library.h"

namespace sluice::cuda {

inline constexpr int kCaptureAttempts = 6;

struct Recording {
  absl::Status answer;   // The library's.
  Owned<CUgraph> graph;  // Of use only if that is OK.
};

// Nothing runs. An error is the driver's: kAborted if every attempt was broken.
absl::StatusOr<Recording> Capture(const Gpu& gpu, Algorithm& algorithm,
                                  const LibraryPointers& pointers);

// The calls that have been captured so far. A copy shares their graphs.
class Captures {
 public:
  // A graph that lives as long as this. Unless it is a collective's, it may be
  // a child inside a conditional body: kUnimplemented if the library records a
  // node that forbids that.
  absl::StatusOr<CUgraph> GraphOf(const Gpu& gpu, Algorithm& algorithm,
                                  const LibraryPointers& pointers);

 private:
  using Call = std::pair<const Algorithm*, LibraryPointers>;

  std::map<Call, std::shared_ptr<CUgraph_st>> graphs_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_CAPTURE_H_

// The threads that share one row of a reduction or one line of a scan.
//
// A team of adjacent threads reads along a row. A team whose members lie
// `stride` apart is interleaved with its neighbours, so that a warp reads
// across adjacent rows. Either way the accesses of a warp coalesce.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_TEAM_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_TEAM_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>

#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/lowering/plan/rounding.h"

namespace sluice::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr int kMaxBlockSize = 1024;
// Eight such blocks fill a multiprocessor.
inline constexpr int kBlockSize = 256;

// The least power of two that reaches `count`, but at most `limit`.
constexpr int PowerOfTwoFor(int64_t count, int limit) {
  return static_cast<int>(
      std::bit_ceil<uint64_t>(std::clamp<int64_t>(count, 1, limit)));
}

// Both numbers are powers of two.
struct Team {
  int size = 1;
  int stride = 1;

  // The threads in each block when `teams` of these are launched.
  int BlockSize(int64_t teams, const Sizes& sizes) const;

  // Declares the device's `Crew` for this team, and `scratch` for it.
  std::string Declare(int block_size) const;
};

// Into how many parts to split work that occupies `threads` for `trips` turns
// of a loop. More than one part costs a further launch.
int64_t CountSplits(int64_t threads, int64_t trips, const Chip& chip);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_TEAM_H_

#include "sluice/backends/cuda/kernels/printing/team.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"

namespace sluice::cuda {

int Team::BlockSize(int64_t teams, const Sizes& sizes) const {
  // A single team, as for a scalar, stays small enough to join a chain.
  if (sizes.vary() && teams > 1) teams = kBlockSize;
  // Small blocks spread a small launch over more multiprocessors.
  return std::max(
      {kWarpSize, size * stride, PowerOfTwoFor(teams * size, kBlockSize / 2)});
}

std::string Team::Declare(int block_size) const {
  const int used_stride = size == 1 ? 1 : stride;
  return absl::StrCat(
      "using Crew = Team<", size, ", ", used_stride, ">;\n",
      size * used_stride > kWarpSize
          ? absl::StrCat("__shared__ u64 scratch[", block_size, "];\n")
          : "u64* const scratch = nullptr;\n");
}

int64_t CountSplits(int64_t threads, int64_t trips, const Chip& chip) {
  // A launch takes about as long as this many trips to memory.
  constexpr int64_t kWorthwhileTrips = 8;
  if (trips < kWorthwhileTrips) return 1;
  return std::clamp<int64_t>(chip.threads() / threads, 1, trips / 2);
}

}  // namespace sluice::cuda

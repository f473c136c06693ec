// Aligned, uninitialised memory for a session's buffers.

#ifndef SLUICE_BACKENDS_CPU_HOST_MEMORY_H_
#define SLUICE_BACKENDS_CPU_HOST_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/plan/rounding.h"

namespace sluice::cpu {

inline constexpr int64_t kAlignment = 64;

constexpr int64_t Aligned(int64_t bytes) {
  return AlignedUp(bytes, kAlignment);
}

using HostMemory = std::shared_ptr<std::byte>;

// The error names the bytes and their `purpose`.
absl::StatusOr<HostMemory> AllocateHost(int64_t bytes,
                                        std::string_view purpose);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_HOST_MEMORY_H_

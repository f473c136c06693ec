#include "sluice/backends/cpu/host_memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "sluice/ir/errors.h"

namespace sluice::cpu {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

int64_t MachineBytes() {
  struct sysinfo info = {};
  if (sysinfo(&info) != 0) return INT64_MAX;
  return static_cast<int64_t>((info.totalram + info.totalswap) * info.mem_unit);
}

}  // namespace

absl::StatusOr<HostMemory> AllocateHost(int64_t bytes,
                                        std::string_view purpose) {
  const bool huge = bytes >= kHugePageBytes;
  // The kernel may grant more than it has, and kill the process that uses it.
  if (huge && bytes > MachineBytes()) {
    return ResourceExhausted("out of memory: ", bytes, " bytes are needed for ",
                             purpose, ", but the machine has ", MachineBytes());
  }
  void* block = nullptr;
  if (posix_memalign(&block, huge ? kHugePageBytes : kAlignment,
                     std::max<int64_t>(bytes, 1)) != 0) {
    return ResourceExhausted("out of memory: ", bytes, " bytes are needed for ",
                             purpose);
  }
  if (!huge) return HostMemory(static_cast<std::byte*>(block), std::free);
  // Weights and temporaries are too many pages for the TLB. Only a hint.
  const int64_t whole_pages = bytes - bytes % kHugePageBytes;
  madvise(block, whole_pages, MADV_HUGEPAGE);
  return HostMemory(static_cast<std::byte*>(block), [=](std::byte* memory) {
    // The allocator may keep what it gets back, which would stay resident.
    madvise(memory, whole_pages, MADV_DONTNEED);
    std::free(memory);
  });
}

}  // namespace sluice::cpu

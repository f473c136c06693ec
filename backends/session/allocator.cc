#include "sluice/backends/session/allocator.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "absl/algorithm/container.h"
#include "sluice/backends/lowering/plan/rounding.h"
#include "sluice/ir/status_macros.h"

namespace sluice {

bool KeepsSourcesOnHost(const lowering::Plan& plan) {
  return std::ranges::count(plan.buffers, lowering::Buffer::Kind::kLate,
                            &lowering::Buffer::kind) > 0;
}

Pool::Pool(const Allocator& allocator,
           absl::Span<const lowering::Buffer> buffers,
           absl::Span<const lowering::Buffer::Kind> kinds)
    : allocator_(allocator) {
  for (int i = 0; i < buffers.size(); ++i) {
    if (absl::c_linear_search(kinds, buffers[i].kind)) Add(i, buffers[i].bytes);
  }
}

void Pool::Add(int buffer, int64_t bytes) {
  members_.push_back({buffer, AlignedUp(bytes_, allocator_.alignment())});
  bytes_ = members_.back().offset + bytes;
}

void Pool::Place(std::byte* base, Addresses& addresses) const {
  for (const auto [buffer, offset] : members_)
    addresses[buffer] = base + offset;
}

absl::StatusOr<Allocation> Pool::Allocate(std::string_view purpose,
                                          Addresses& addresses) const {
  SLUICE_ASSIGN_OR_RETURN(Allocation memory,
                          allocator_.Allocate(bytes_, purpose));
  Place(memory.get(), addresses);
  return memory;
}

}  // namespace sluice

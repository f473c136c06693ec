// Buffers of a plan that share one allocation, and where each lies in it.

#ifndef SLUICE_BACKENDS_SESSION_POOL_H_
#define SLUICE_BACKENDS_SESSION_POOL_H_

#include <cstdint>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/types/span.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/rounding.h"

namespace sluice {

class Pool {
 public:
  struct Member {
    int buffer;  // In Plan::buffers.
    int64_t offset;
  };

  // All buffers of these kinds, in order, at multiples of `alignment`.
  Pool(absl::Span<const lowering::Buffer> buffers,
       absl::Span<const lowering::Buffer::Kind> kinds, int64_t alignment) {
    for (int i = 0; i < buffers.size(); ++i) {
      if (!absl::c_linear_search(kinds, buffers[i].kind)) continue;
      members_.push_back({i, AlignedUp(bytes_, alignment)});
      bytes_ = members_.back().offset + buffers[i].bytes;
    }
  }

  // Up to the end of the last buffer.
  int64_t bytes() const { return bytes_; }
  const std::vector<Member>& members() const { return members_; }

  // Sets the members' entries of `addresses`, for an allocation at `base`.
  template <typename Pointer>
  void Place(Pointer base, std::vector<Pointer>& addresses) const {
    for (const auto [buffer, offset] : members_) {
      addresses[buffer] = base + offset;
    }
  }

 private:
  std::vector<Member> members_;
  int64_t bytes_ = 0;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_POOL_H_

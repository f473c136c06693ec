// Memory on a device, and where the buffers of a plan lie in it.

#ifndef SLUICE_BACKENDS_SESSION_ALLOCATOR_H_
#define SLUICE_BACKENDS_SESSION_ALLOCATOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice {

// It may outlive its allocator. Only the host's memory can be dereferenced.
using Allocation = std::shared_ptr<std::byte>;

// By buffer of a plan: its first byte.
using Addresses = std::vector<std::byte*>;

class Allocator {
 public:
  virtual ~Allocator() = default;

  // The same for allocators of one device's memory. Null for the host's.
  virtual const void* space() const = 0;
  virtual int64_t alignment() const = 0;

  // Too little memory is kResourceExhausted, with the bytes in the message.
  virtual absl::StatusOr<Allocation> Allocate(
      int64_t bytes, std::string_view purpose) const = 0;
  // The error that allocations of this much in all would give, if it is known.
  virtual absl::Status CheckRoom(int64_t bytes) const = 0;

  bool is_host() const { return space() == nullptr; }
};

// A plan with late weights is short of device memory. So the constants that it
// needs only to prepare its other weights stay on the host too.
bool KeepsSourcesOnHost(const lowering::Plan& plan);

// Buffers of a plan that share one allocation.
class Pool {
 public:
  explicit Pool(const Allocator& allocator) : allocator_(allocator) {}
  // With all the buffers of these kinds.
  Pool(const Allocator& allocator, absl::Span<const lowering::Buffer> buffers,
       absl::Span<const lowering::Buffer::Kind> kinds);

  void Add(int buffer, int64_t bytes);

  // Up to the end of the last buffer.
  int64_t bytes() const { return bytes_; }

  // Sets the buffers' entries of `addresses`, for a pool that starts at `base`.
  void Place(std::byte* base, Addresses& addresses) const;

  // Also sets the buffers' entries of `addresses`.
  absl::StatusOr<Allocation> Allocate(std::string_view purpose,
                                      Addresses& addresses) const;

 private:
  struct Member {
    int buffer;
    int64_t offset;
  };

  const Allocator& allocator_;
  std::vector<Member> members_;
  int64_t bytes_ = 0;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_ALLOCATOR_H_

// The memory of a model's caches in one session: variables with room for more
// positions than are in use. The unused ones hold zeros, which programs rely
// on.

#ifndef SLUICE_BACKENDS_SESSION_FAMILY_CACHE_STORAGE_H_
#define SLUICE_BACKENDS_SESSION_FAMILY_CACHE_STORAGE_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/instance.h"
#include "sluice/ir/family_definition.h"

namespace sluice {

class CacheStorage {
 public:
  // Both must outlive this.
  CacheStorage(const internal::Caches& caches, Instance& instance)
      : caches_(caches), instance_(instance) {}

  int64_t length() const { return length_; }
  int64_t capacity() const { return capacity_; }

  // Refuses sizes, such as another batch, that the positions in use do not
  // have.
  absl::Status CheckFits(const Sizes& sizes) const;

  // Lays the caches out for sizes that fit, and keeps the positions in use.
  absl::Status Reserve(const Sizes& sizes, int64_t capacity);

  // Drops the positions from `length` on.
  void Truncate(int64_t length) { length_ = length; }

  // Fills them from the caller's tensors, one for each cache.
  absl::Status Assign(absl::Span<const Array> pasts);

  // These enclose a run that adds positions. Only a run that succeeds ends.
  absl::Status BeginRun(int64_t added);
  void EndRun(int64_t added) { length_ += added; }

  // The positions in use, into host memory of their type.
  absl::Status Read(int cache, const BufferView& to) const;

  absl::Status CopyFrom(const CacheStorage& other);

 private:
  std::vector<NamedType> TypesAt(const Sizes& sizes, int64_t positions) const;
  absl::StatusOr<Array> Copy(int cache) const;
  absl::Status Clear(int64_t begin, int64_t end);

  const internal::Caches& caches_;
  Instance& instance_;
  Sizes sizes_;
  std::vector<NamedType> types_;
  int64_t capacity_ = 0;
  int64_t length_ = 0;
  int64_t written_ = 0;  // From here on, all is zero.
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_FAMILY_CACHE_STORAGE_H_

#include "sluice/backends/session/family/cache_storage.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {

std::vector<NamedType> CacheStorage::TypesAt(const Sizes& sizes,
                                             int64_t positions) const {
  std::vector<NamedType> types;
  types.reserve(caches_.all.size());
  for (const internal::Caches::Cache& cache : caches_.all) {
    types.push_back(
        {cache.past, internal::Caches::TypeOf(cache, sizes, positions)});
  }
  return types;
}

absl::Status CacheStorage::CheckFits(const Sizes& sizes) const {
  if (length_ == 0) return absl::OkStatus();
  const std::vector<NamedType> wanted = TypesAt(sizes, length_);
  const std::vector<NamedType> held = TypesAt(sizes_, length_);
  const auto [first, second] = std::ranges::mismatch(wanted, held);
  if (first == wanted.end()) return absl::OkStatus();
  return FailedPrecondition("these inputs need the cache ", Quoted(first->name),
                            " as ", first->type, ", but it holds ",
                            second->type,
                            "; empty it first with TruncateCaches(0)");
}

absl::Status CacheStorage::Reserve(const Sizes& sizes, int64_t capacity) {
  std::vector<NamedType> types = TypesAt(sizes, capacity);
  if (types == types_) return absl::OkStatus();
  for (const NamedType& cache : types) {
    SLUICE_RETURN_IF_ERROR(
        Annotate(cache.type.Validate(), "the cache ", Quoted(cache.name)));
  }
  std::vector<Array> kept;
  for (int i = 0; length_ > 0 && i < types.size(); ++i) {
    SLUICE_ASSIGN_OR_RETURN(kept.emplace_back(), Copy(i));
  }
  const auto lay_out = [&](const Sizes& with, int64_t positions) {
    types_.clear();
    length_ = capacity_ = 0;
    SLUICE_RETURN_IF_ERROR(instance_.AllocateCaches(TypesAt(with, positions)));
    sizes_ = with;
    written_ = capacity_ = positions;
    types_ = TypesAt(with, positions);
    return kept.empty() ? absl::OkStatus() : Assign(kept);
  };
  const int64_t old_capacity = capacity_;
  const absl::Status status = lay_out(sizes, capacity);
  // If there is no room to grow, what they held is not to be lost.
  if (!status.ok() && !kept.empty()) lay_out(sizes, old_capacity).IgnoreError();
  return status;
}

absl::Status CacheStorage::Assign(absl::Span<const Array> pasts) {
  const int64_t length = pasts[0].shape()[caches_.all[0].axis];
  length_ = 0;
  written_ = std::max(written_, length);
  for (int i = 0; i < pasts.size(); ++i) {
    SLUICE_RETURN_IF_ERROR(
        instance_.Write(types_[i].name, pasts[i], caches_.all[i].axis));
  }
  length_ = length;
  return absl::OkStatus();
}

absl::Status CacheStorage::Clear(int64_t begin, int64_t end) {
  const std::vector<NamedType> parts = TypesAt(sizes_, end - begin);
  Array zeros;
  for (int i = 0; i < parts.size(); ++i) {
    if (zeros.type() != parts[i].type) {
      SLUICE_ASSIGN_OR_RETURN(zeros, Array::Zeros(parts[i].type));
    }
    SLUICE_RETURN_IF_ERROR(
        instance_.Write(parts[i].name, zeros, caches_.all[i].axis, begin));
  }
  return absl::OkStatus();
}

absl::Status CacheStorage::BeginRun(int64_t added) {
  if (written_ > length_) SLUICE_RETURN_IF_ERROR(Clear(length_, written_));
  written_ = length_ + added;
  return absl::OkStatus();
}

absl::Status CacheStorage::Read(int cache, const BufferView& to) const {
  return instance_.ReadInto(types_[cache].name, to, caches_.all[cache].axis);
}

absl::StatusOr<Array> CacheStorage::Copy(int cache) const {
  SLUICE_ASSIGN_OR_RETURN(
      Array copy, Array::Zeros(internal::Caches::TypeOf(caches_.all[cache],
                                                        sizes_, length_)));
  SLUICE_RETURN_IF_ERROR(Read(cache, BufferView::Writing(copy)));
  return copy;
}

absl::Status CacheStorage::CopyFrom(const CacheStorage& other) {
  if (other.length_ == 0) return absl::OkStatus();
  SLUICE_RETURN_IF_ERROR(Reserve(other.sizes_, other.capacity_));
  for (int i = 0; i < types_.size(); ++i) {
    SLUICE_ASSIGN_OR_RETURN(const Array part, other.Copy(i));
    SLUICE_RETURN_IF_ERROR(
        instance_.Write(types_[i].name, part, caches_.all[i].axis));
  }
  length_ = other.length_;
  return absl::OkStatus();
}

}  // namespace sluice

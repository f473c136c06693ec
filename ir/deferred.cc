#include "sluice/ir/deferred.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "sluice/ir/status_macros.h"

namespace sluice::internal {

Array Deferred::Make(TensorType type, Reader reader,
                     std::shared_ptr<const std::byte> mapped,
                     std::string origin, Opener opener) {
  Array array;
  array.type_ = std::move(type);
  array.data_ = std::move(mapped);
  array.deferred_ = std::make_shared<Deferred>(
      std::move(reader), std::move(origin), std::move(opener));
  array.owns_data_ = false;
  return array;
}

const void* Deferred::Identity(const Array& array) {
  if (array.data_ != nullptr) return array.data_.get();
  return array.deferred_.get();
}

std::string_view Deferred::Origin(const Array& array) {
  if (!Is(array)) return "";
  return array.deferred_->origin_;
}

absl::StatusOr<Array> Deferred::InMemory(const Array& array) {
  if (!Is(array)) return array;
  SLUICE_ASSIGN_OR_RETURN(Array copy, Array::Zeros(array.type()));
  SLUICE_RETURN_IF_ERROR(Read(array, copy.mutable_bytes()));
  return copy;
}

absl::Status Deferred::Read(const Array& array, absl::Span<std::byte> target) {
  if (Is(array) && array.deferred_->kept_data_ == nullptr) {
    return array.deferred_->reader_(target);
  }
  std::copy_n(array.data(), target.size(), target.data());
  return absl::OkStatus();
}

absl::Status Deferred::Load(const Array& array) {
  if (!Is(array) || array.data_ != nullptr) return absl::OkStatus();
  return array.deferred_->Keep(array.type_).status();
}

bool Deferred::HasParts(const Array& array) {
  return Is(array) && array.deferred_->opener_ != nullptr;
}

Deferred::Parts Deferred::OpenParts(const Array& array) {
  if (!HasParts(array)) return absl::InternalError("the array is in no file");
  return array.deferred_->opener_();
}

absl::StatusOr<const std::byte*> Deferred::Keep(const TensorType& type) {
  if (const std::byte* data = kept_data_) return data;
  const std::scoped_lock lock(mutex_);
  if (kept_data_ == nullptr) {
    SLUICE_ASSIGN_OR_RETURN(kept_, Array::Zeros(type));
    SLUICE_RETURN_IF_ERROR(reader_(kept_.mutable_bytes()));
    kept_data_ = kept_.bytes().data();
  }
  return kept_data_.load();
}

}  // namespace sluice::internal

#include "sluice/ir/array.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

// Walking a large array in small pages costs a third more. Only a hint.
void AskForHugePages(void* block, size_t bytes) {
  constexpr size_t kHugePageBytes = size_t{2} << 20;
  if (bytes >= 16 * kHugePageBytes &&
      std::align(kHugePageBytes, kHugePageBytes, block, bytes) != nullptr) {
    madvise(block, bytes - bytes % kHugePageBytes, MADV_HUGEPAGE);
  }
}

}  // namespace

absl::StatusOr<Array> Array::Zeros(TensorType type) {
  SLUICE_RETURN_IF_ERROR(type.Validate());
  // calloc leaves large blocks untouched until they are used.
  size_t space = type.byte_size() + kAlignment;
  void* block = std::calloc(space, 1);
  if (block == nullptr) {
    return ResourceExhausted("out of memory: ", type, " needs ",
                             type.byte_size(), " bytes");
  }
  const std::shared_ptr<void> owner(block, std::free);
  AskForHugePages(block, space);
  std::align(kAlignment, type.byte_size(), block, space);
  Array array;
  array.type_ = std::move(type);
  array.data_ = {owner, static_cast<const std::byte*>(block)};
  return array;
}

absl::StatusOr<Array> Array::FromBytes(TensorType type,
                                       absl::Span<const std::byte> bytes) {
  SLUICE_RETURN_IF_ERROR(type.Validate());
  if (bytes.size() != type.byte_size()) {
    return InvalidArgument(type, " needs ", type.element_count(), " elements (",
                           type.byte_size(), " bytes), but got ", bytes.size(),
                           " bytes");
  }
  SLUICE_ASSIGN_OR_RETURN(Array array, Zeros(std::move(type)));
  std::byte* target = array.mutable_bytes().data();
  if (array.dtype() == kBool) {
    for (std::byte byte : bytes) *target++ = std::byte{byte != std::byte{0}};
  } else {
    std::copy(bytes.begin(), bytes.end(), target);
  }
  return array;
}

absl::StatusOr<Array> Array::Share(TensorType type,
                                   std::shared_ptr<const std::byte> data) {
  SLUICE_RETURN_IF_ERROR(type.Validate());
  if (type.dtype == kBool ||
      reinterpret_cast<uintptr_t>(data.get()) % ByteSize(type.dtype) != 0) {
    return FromBytes(type, {data.get(), static_cast<size_t>(type.byte_size())});
  }
  Array array;
  array.type_ = std::move(type);
  array.data_ = std::move(data);
  array.owns_data_ = false;
  return array;
}

absl::Span<std::byte> Array::mutable_bytes() {
  if (!owns_data_ || data_.use_count() > 1) {
    *this = FromBytes(type_, bytes()).value();
  }
  return {const_cast<std::byte*>(data_.get()), bytes().size()};
}

absl::StatusOr<Array> Array::Cast(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  SLUICE_ASSIGN_OR_RETURN(Array result, Zeros({dtype, shape()}));
  const int64_t count = element_count();
  const void* source = data();
  void* target = result.mutable_bytes().data();
  VisitDType(this->dtype(), [=]<typename From>(std::type_identity<From>) {
    VisitDType(dtype, [=]<typename To>(std::type_identity<To>) {
      for (int64_t i = 0; i < count; ++i) {
        static_cast<To*>(target)[i] =
            ConvertElement<To>(static_cast<const From*>(source)[i]);
      }
    });
  });
  return result;
}

absl::StatusOr<Array> Array::Reshape(Shape shape) const {
  Array result = *this;
  result.type_.shape = std::move(shape);
  SLUICE_RETURN_IF_ERROR(result.type_.Validate());
  if (result.element_count() != element_count()) {
    return InvalidArgument("cannot reshape ", type_, " to ", result.type_);
  }
  return result;
}

std::string Array::ToString() const {
  constexpr int64_t kShown = 8;
  std::string text = absl::StrCat(type_, " {");
  VisitDType(dtype(), [&]<typename T>(std::type_identity<T>) {
    for (int64_t i = 0; i < std::min(element_count(), kShown); ++i) {
      absl::StrAppend(&text, i > 0 ? ", " : "", +values<T>()[i]);
    }
  });
  return absl::StrCat(text, element_count() > kShown ? ", ...}" : "}");
}

bool Array::operator==(const Array& other) const {
  return type_ == other.type_ &&
         (bytes().empty() ||
          std::memcmp(data(), other.data(), bytes().size()) == 0);
}

const std::byte* Array::data() const {
  if (data_ != nullptr || deferred_ == nullptr) return data_.get();
  const absl::StatusOr<const std::byte*> kept = deferred_->Keep(type_);
  CHECK_OK(kept.status());
  return *kept;
}

void Array::CheckDType(DType dtype) const {
  CHECK(dtype == type_.dtype)
      << "an array of " << type_.ToString() << " was read as " << NameOf(dtype);
}

void Array::Repeat(const void* element) {
  const absl::Span<std::byte> target = mutable_bytes();
  if (target.empty()) return;
  size_t filled = ByteSize(dtype());
  std::memcpy(target.data(), element, filled);
  // Doubles the filled part until it no longer fits in the cache.
  constexpr size_t kLongestCopy = 1 << 15;
  while (filled < target.size()) {
    const size_t size =
        std::min({filled, kLongestCopy, target.size() - filled});
    std::memcpy(target.data() + filled, target.data(), size);
    filled += size;
  }
}

}  // namespace sluice

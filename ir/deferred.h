// Arrays whose bytes stay in a file until they are needed.
//
// A session reads such an array straight into memory of its own, so a model's
// weights are in memory once although its Program lives on. To all other code
// it is an ordinary array, which is read and kept when it is first looked at.

#ifndef SLUICE_IR_DEFERRED_H_
#define SLUICE_IR_DEFERRED_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/ir/array.h"
#include "sluice/ir/tensor_type.h"

namespace sluice::internal {

class Deferred {
 public:
  // Writes all of an array's bytes. Any thread may call it, any number of
  // times.
  using Reader = std::function<absl::Status(absl::Span<std::byte>)>;

  // `type` must be valid. `mapped`, if given, shows the same bytes, aligned, so
  // that looking at them needs no copy. `origin` is as Origin describes.
  static Array Make(TensorType type, Reader reader,
                    std::shared_ptr<const std::byte> mapped = nullptr,
                    std::string origin = "");

  static bool Is(const Array& array) { return array.deferred_ != nullptr; }

  // The rest take any array.

  // Is the same for arrays that share their bytes, and reads none of them.
  static const void* Identity(const Array& array);

  // Says where the bytes come from, even if their file was loaded twice. Arrays
  // of one size and origin are equal unless that was written unnoticed. Empty
  // if it is unknown.
  static std::string_view Origin(const Array& array);

  // The array itself, or a copy if it is deferred. Nothing is kept.
  static absl::StatusOr<Array> InMemory(const Array& array);

  // Copies the bytes, and keeps none. `target` is aligned and of their size.
  static absl::Status Read(const Array& array, absl::Span<std::byte> target);

  // Makes sure that bytes() succeeds, which has no way to report an error.
  static absl::Status Load(const Array& array);

  Deferred(Reader reader, std::string origin)
      : reader_(std::move(reader)), origin_(std::move(origin)) {}

 private:
  friend class sluice::Array;

  absl::StatusOr<const std::byte*> Keep(const TensorType& type);

  Reader reader_;
  std::string origin_;
  std::mutex mutex_;
  Array kept_;
  std::atomic<const std::byte*> kept_data_ = nullptr;
};

}  // namespace sluice::internal

#endif  // SLUICE_IR_DEFERRED_H_

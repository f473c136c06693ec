// Arrays whose bytes stay in a file until they are needed.
//
// A session reads such an array straight into memory of its own, so a model's
// weights are in memory once although its Program lives on. To all other code
// it is an ordinary array, which is read and kept when it is first looked at.

#ifndef SLUICE_IR_DEFERRED_H_
#define SLUICE_IR_DEFERRED_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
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

// Reads parts of one array from its file, with no mapping. Any thread may use
// it. Offsets are in the array, and errors do not name the file.
class PartReader {
 public:
  virtual ~PartReader() = default;

  virtual const std::string& path() const = 0;

  // Whole elements, as the file has them now. `target` is aligned for them.
  virtual absl::Status Read(int64_t offset,
                            absl::Span<std::byte> target) const = 0;
  // A hint that these bytes will be read soon.
  virtual void ReadAhead(int64_t offset, int64_t bytes) const = 0;
  // Fails if the file is seen to have been written since it was loaded.
  virtual absl::Status CheckUnchanged() const = 0;
};

class Deferred {
 public:
  // Writes all of an array's bytes. Any thread may call it, any number of
  // times.
  using Reader = std::function<absl::Status(absl::Span<std::byte>)>;
  using Parts = absl::StatusOr<std::unique_ptr<const PartReader>>;
  using Opener = std::function<Parts()>;

  // `type` must be valid. `mapped`, if given, shows the same bytes, aligned, so
  // that looking at them needs no copy. `origin` is as Origin describes.
  static Array Make(TensorType type, Reader reader,
                    std::shared_ptr<const std::byte> mapped = nullptr,
                    std::string origin = "", Opener opener = nullptr);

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

  // Whether it was made with an opener, which OpenParts calls.
  static bool HasParts(const Array& array);
  static Parts OpenParts(const Array& array);

  Deferred(Reader reader, std::string origin, Opener opener)
      : reader_(std::move(reader)),
        origin_(std::move(origin)),
        opener_(std::move(opener)) {}

 private:
  friend class sluice::Array;

  absl::StatusOr<const std::byte*> Keep(const TensorType& type);

  Reader reader_;
  std::string origin_;
  Opener opener_;
  std::mutex mutex_;
  Array kept_;
  std::atomic<const std::byte*> kept_data_ = nullptr;
};

}  // namespace sluice::internal

#endif  // SLUICE_IR_DEFERRED_H_

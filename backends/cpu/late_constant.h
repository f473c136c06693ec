// A constant that stays in its file, and is read in each run.
//
// A file can change with no sign of it, as through a shared mapping. So all
// that is read is compared with checksums from when the session was created.

#ifndef SLUICE_BACKENDS_CPU_LATE_CONSTANT_H_
#define SLUICE_BACKENDS_CPU_LATE_CONSTANT_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/ir/array.h"
#include "sluice/ir/deferred.h"

namespace sluice::cpu {

class LateConstant {
 public:
  // Each has a checksum, so it is the least that can be read.
  static constexpr int64_t kBlockBytes = 4096;

  // Reads parts for one thread. Small parts of one block share a read.
  class Cursor {
   public:
    explicit Cursor(const LateConstant& constant) : constant_(constant) {}

    // Whole elements. An error names the file, and leaves `target` undefined.
    absl::Status Read(int64_t offset, absl::Span<std::byte> target);

   private:
    const LateConstant& constant_;
    // Which bytes of the constant the window holds.
    int64_t begin_ = 0;
    int64_t end_ = 0;
    alignas(Array::kAlignment) std::array<std::byte, 2 * kBlockBytes> window_;
  };

  // What a session holds in place of a constant of this size.
  static int64_t HeldBytes(int64_t bytes);

  // Reads all of `array` once. It must have parts, as Deferred::HasParts says.
  static absl::StatusOr<LateConstant> Open(const Array& array);

  int64_t bytes() const { return bytes_; }

  // A hint that these bytes will be read soon. They may reach past the end.
  void ReadAhead(int64_t offset, int64_t bytes) const;

 private:
  // From the start of a block to the end of one, or of the constant.
  absl::Status ReadBlocks(int64_t offset, absl::Span<std::byte> target) const;

  std::unique_ptr<const internal::PartReader> reader_;
  int64_t bytes_ = 0;
  std::vector<uint64_t> checksums_;  // By block.
};

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_LATE_CONSTANT_H_

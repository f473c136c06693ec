// The buffers of a Plan, with a note on each byte of what was last put there.
//
// Every access is checked against its buffer's size and kind, and recorded. A
// read must find a whole element of its own dtype, so bytes that were never
// written, that a workspace has since taken, or that another tensor has reused
// with another layout are faults.

#ifndef SLUICE_TESTS_REFERENCE_SHADOW_MEMORY_H_
#define SLUICE_TESTS_REFERENCE_SHADOW_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/array.h"
#include "sluice/tests/reference/number.h"

namespace sluice::reference {

// A set of bytes, in any buffers.
class ByteSet {
 public:
  void Add(lowering::Address address, int64_t size);
  void Add(const ByteSet& other);
  // Needed after adding and before Overlaps. True if no byte was added twice.
  bool Normalize();
  bool Overlaps(const ByteSet& other) const;

 private:
  std::vector<std::pair<int64_t, int64_t>> ranges_;
};

class ShadowMemory {
 public:
  explicit ShadowMemory(const std::vector<lowering::Buffer>& buffers);

  // After a fault, these do nothing and reads give 0.
  Number Read(lowering::Address address, DType dtype, ByteSet& touched);
  void Write(lowering::Address address, DType dtype, Number value,
             ByteSet& touched);
  // Copies from a late constant, which no other access may reach.
  void Fetch(lowering::Address from, lowering::Address to, int64_t size,
             ByteSet& written);
  // Between the two, any access to the bytes is a fault.
  void Reserve(lowering::Address address, int64_t size, ByteSet& touched);
  void Release(lowering::Address address, int64_t size);

  // What the host does, between blocks.
  void Fill(lowering::BufferId buffer, const Array& contents);
  void Poison(lowering::Buffer::Kind kind);
  void EndSetup() { in_setup_ = false; }

  // Keeps the first fault.
  void Fail(absl::Status status) { fault_.Update(std::move(status)); }
  const absl::Status& fault() const { return fault_; }

 private:
  struct Region {
    lowering::Buffer::Kind kind;
    std::vector<std::byte> bytes;
    std::vector<uint8_t> notes;
  };

  // Null after a fault.
  Region* Find(lowering::Address address, int64_t size, int64_t alignment,
               bool writes);

  std::vector<Region> regions_;
  bool in_setup_ = true;
  absl::Status fault_;
};

}  // namespace sluice::reference

#endif  // SLUICE_TESTS_REFERENCE_SHADOW_MEMORY_H_

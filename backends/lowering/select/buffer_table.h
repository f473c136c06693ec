// The buffers of a plan while it is being made. Every result starts in a buffer
// of its own; later passes place buffers inside one another.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_BUFFER_TABLE_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_BUFFER_TABLE_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/array.h"
#include "sluice/ir/deferred.h"

namespace sluice::lowering {

// The last block that may change a buffer. Work on earlier phases' buffers can
// be moved out of the run.
enum class Phase : uint8_t { kSetup, kLoad, kRun };

class BufferTable {
 public:
  struct Entry {
    Buffer::Kind kind = Buffer::Kind::kTemporary;
    int64_t bytes = 0;
    Phase phase = Phase::kRun;
    const Array* data = nullptr;
    Address place;  // If valid, the buffer is part of another.
  };

  BufferId Add(const Entry& entry) {
    entries_.push_back(entry);
    return BufferId(size() - 1);
  }

  // Arrays that share their bytes share a buffer. `array` must outlive the
  // table.
  BufferId AddConstant(const Array& array) {
    const int64_t bytes = array.type().byte_size();
    BufferId& id = constants_[{internal::Deferred::Identity(array), bytes}];
    if (!id.valid()) {
      id = Add({Buffer::Kind::kConstant, bytes, Phase::kSetup, &array});
    }
    return id;
  }

  int64_t size() const { return std::ssize(entries_); }
  Entry& operator[](BufferId id) { return entries_[id.index()]; }
  const Entry& operator[](BufferId id) const { return entries_[id.index()]; }

  // The same byte, within a buffer that is part of no other.
  Address Resolve(Address address) const {
    while ((*this)[address.buffer].place.buffer.valid()) {
      const Address& place = (*this)[address.buffer].place;
      address = {place.buffer, place.offset + address.offset};
    }
    return address;
  }

 private:
  std::vector<Entry> entries_;
  absl::flat_hash_map<std::pair<const void*, int64_t>, BufferId> constants_;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_BUFFER_TABLE_H_

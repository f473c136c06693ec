#include "sluice/tests/reference/shadow_memory.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "sluice/ir/errors.h"

namespace sluice::reference {
namespace {

using lowering::Address;
using BufferKind = lowering::Buffer::Kind;

// A byte's note is one of these, or says which byte of which dtype it is.
constexpr uint8_t kUndefined = 0xff;
constexpr uint8_t kReserved = 0xfe;
constexpr uint8_t kFromTheHost = 0xfd;

int NoteOfFirstByte(DType dtype) { return 8 * static_cast<int>(dtype); }

absl::Status Fault(Address address, std::string_view what) {
  return FailedPrecondition(what, ", at byte ", address.offset, " of buffer ",
                            address.buffer);
}

}  // namespace

void ByteSet::Add(Address address, int64_t size) {
  const int64_t begin =
      (int64_t{address.buffer.index()} << 40) + address.offset;
  if (!ranges_.empty() && ranges_.back().second == begin) {
    ranges_.back().second += size;
  } else if (size > 0) {
    ranges_.emplace_back(begin, begin + size);
  }
}

void ByteSet::Add(const ByteSet& other) {
  ranges_.insert(ranges_.end(), other.ranges_.begin(), other.ranges_.end());
}

bool ByteSet::Normalize() {
  std::sort(ranges_.begin(), ranges_.end());
  decltype(ranges_) merged;
  bool distinct = true;
  for (const auto& [begin, end] : ranges_) {
    if (merged.empty() || merged.back().second < begin) {
      merged.emplace_back(begin, end);
    } else {
      distinct &= merged.back().second == begin;
      merged.back().second = std::max(merged.back().second, end);
    }
  }
  ranges_ = merged;
  return distinct;
}

bool ByteSet::Overlaps(const ByteSet& other) const {
  auto a = ranges_.begin();
  auto b = other.ranges_.begin();
  while (a != ranges_.end() && b != other.ranges_.end()) {
    if (a->second <= b->first) {
      ++a;
    } else if (b->second <= a->first) {
      ++b;
    } else {
      return true;
    }
  }
  return false;
}

ShadowMemory::ShadowMemory(const std::vector<lowering::Buffer>& buffers) {
  for (const lowering::Buffer& buffer : buffers) {
    regions_.push_back({buffer.kind, std::vector<std::byte>(buffer.bytes),
                        std::vector<uint8_t>(buffer.bytes, kUndefined)});
    if (buffer.kind == BufferKind::kConstant ||
        buffer.kind == BufferKind::kSetupSource ||
        buffer.kind == BufferKind::kLate ||
        buffer.kind == BufferKind::kVariable) {
      Fill(lowering::BufferId(std::ssize(regions_) - 1), buffer.data);
    }
  }
}

ShadowMemory::Region* ShadowMemory::Find(Address address, int64_t size,
                                         int64_t alignment, bool writes) {
  auto refuse = [&](std::string_view what) {
    Fail(Fault(address, what));
    return nullptr;
  };
  if (!fault_.ok()) return nullptr;
  if (!address.buffer.valid() || address.buffer.index() >= regions_.size()) {
    return refuse("there is no such buffer");
  }
  Region& region = regions_[address.buffer.index()];
  if (address.offset < 0 || address.offset + size > region.bytes.size()) {
    return refuse("an access is outside its buffer");
  }
  if (address.offset % alignment != 0) return refuse("an access is misaligned");

  const BufferKind kind = region.kind;
  if (kind == BufferKind::kLate)
    return refuse("a late constant is not fetched");
  const bool setup_only =
      kind == BufferKind::kSetupArena || kind == BufferKind::kSetupSource;
  const bool shared =
      kind == BufferKind::kConstant || kind == BufferKind::kPrepared;
  if (kind == BufferKind::kTemporary || (!shared && setup_only != in_setup_)) {
    return refuse("the buffer does not exist at this time");
  }
  if (writes && (kind == BufferKind::kInput || kind == BufferKind::kConstant ||
                 kind == BufferKind::kSetupSource || (shared && !in_setup_))) {
    return refuse("a read-only buffer is written");
  }
  const uint8_t* notes = region.notes.data() + address.offset;
  for (int64_t i = 0; i < size; ++i) {
    if (notes[i] == kReserved) return refuse("a workspace overlaps other data");
  }
  return &region;
}

Number ShadowMemory::Read(Address address, DType dtype, ByteSet& touched) {
  const int64_t size = ByteSize(dtype);
  const Region* region = Find(address, size, size, /*writes=*/false);
  if (region == nullptr) return 0;
  const uint8_t* notes = region->notes.data() + address.offset;
  for (int i = 0; i < size; ++i) {
    if (notes[i] == kFromTheHost || notes[i] == NoteOfFirstByte(dtype) + i) {
      continue;
    }
    Fail(Fault(address, notes[i] == kUndefined
                            ? "a read finds undefined bytes"
                            : "a read finds the bytes of another tensor"));
    return 0;
  }
  touched.Add(address, size);
  return LoadNumber(dtype, region->bytes.data() + address.offset);
}

void ShadowMemory::Write(Address address, DType dtype, Number value,
                         ByteSet& touched) {
  const int64_t size = ByteSize(dtype);
  Region* region = Find(address, size, size, /*writes=*/true);
  if (region == nullptr) return;
  uint8_t* notes = region->notes.data() + address.offset;
  for (int i = 0; i < size; ++i) notes[i] = NoteOfFirstByte(dtype) + i;
  touched.Add(address, size);
  StoreNumber(dtype, value, region->bytes.data() + address.offset);
}

void ShadowMemory::Fetch(Address from, Address to, int64_t size,
                         ByteSet& written) {
  Region* target = Find(to, size, /*alignment=*/1, /*writes=*/true);
  if (target == nullptr) return;
  const Region& source = regions_.at(from.buffer.index());
  if (source.kind != BufferKind::kLate || from.offset < 0 ||
      from.offset + size > source.bytes.size()) {
    Fail(Fault(from, "a fetch is outside a late constant"));
    return;
  }
  std::copy_n(source.bytes.begin() + from.offset, size,
              target->bytes.begin() + to.offset);
  std::fill_n(target->notes.begin() + to.offset, size, kFromTheHost);
  written.Add(to, size);
}

void ShadowMemory::Reserve(Address address, int64_t size, ByteSet& touched) {
  if (size == 0) return;
  Region* region = Find(address, size, /*alignment=*/8, /*writes=*/true);
  if (region == nullptr) return;
  std::fill_n(region->notes.begin() + address.offset, size, kReserved);
  touched.Add(address, size);
}

void ShadowMemory::Release(Address address, int64_t size) {
  if (size == 0 || !fault_.ok()) return;
  std::fill_n(regions_[address.buffer.index()].notes.begin() + address.offset,
              size, kUndefined);
}

void ShadowMemory::Fill(lowering::BufferId buffer, const Array& contents) {
  Region& region = regions_[buffer.index()];
  if (contents.bytes().size() > region.bytes.size()) {
    Fail(Fault({buffer}, "the buffer is smaller than its contents"));
    return;
  }
  std::ranges::copy(contents.bytes(), region.bytes.begin());
  std::fill_n(region.notes.begin(), contents.bytes().size(), kFromTheHost);
}

void ShadowMemory::Poison(BufferKind kind) {
  for (Region& region : regions_) {
    if (region.kind == kind) std::ranges::fill(region.notes, kUndefined);
  }
}

}  // namespace sluice::reference

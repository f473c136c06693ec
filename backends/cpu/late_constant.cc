#include "sluice/backends/cpu/late_constant.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/hash/hash.h"
#include "sluice/backends/cpu/host_memory.h"
#include "sluice/backends/lowering/plan/rounding.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cpu {
namespace {

// Read at a time: it is still in the second-level cache when it is checked.
constexpr int64_t kStretchBytes = 64 * LateConstant::kBlockBytes;

// Of the first block of `bytes`. Abseil's hash has 64 bits, and is several
// times as fast as its CRC32C. It holds only within one process.
uint64_t ChecksumOf(absl::Span<const std::byte> bytes) {
  bytes = bytes.subspan(0, LateConstant::kBlockBytes);
  return absl::HashOf(std::string_view(
      reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

}  // namespace

int64_t LateConstant::HeldBytes(int64_t bytes) {
  return CeilDiv(bytes, kBlockBytes) * int64_t{sizeof(uint64_t)};
}

absl::StatusOr<LateConstant> LateConstant::Open(const Array& array) {
  LateConstant self;
  SLUICE_ASSIGN_OR_RETURN(self.reader_, internal::Deferred::OpenParts(array));
  self.bytes_ = array.type().byte_size();
  self.checksums_.reserve(CeilDiv(self.bytes_, kBlockBytes));
  SLUICE_ASSIGN_OR_RETURN(const HostMemory memory,
                          AllocateHost(std::min(kStretchBytes, self.bytes_),
                                       "reading the weights"));
  const auto scan = [&] {
    for (int64_t offset = 0; offset < self.bytes_; offset += kStretchBytes) {
      const absl::Span<std::byte> stretch(
          memory.get(), std::min(kStretchBytes, self.bytes_ - offset));
      SLUICE_RETURN_IF_ERROR(self.reader_->Read(offset, stretch));
      for (size_t i = 0; i < stretch.size(); i += kBlockBytes)
        self.checksums_.push_back(ChecksumOf(stretch.subspan(i)));
    }
    return self.reader_->CheckUnchanged();
  };
  SLUICE_RETURN_IF_ERROR(Annotate(scan(), Quoted(self.reader_->path())));
  return self;
}

void LateConstant::ReadAhead(int64_t offset, int64_t bytes) const {
  bytes = std::min(bytes, bytes_ - offset);
  if (bytes > 0) reader_->ReadAhead(offset, bytes);
}

absl::Status LateConstant::ReadBlocks(int64_t offset,
                                      absl::Span<std::byte> target) const {
  absl::Status status = reader_->Read(offset, target);
  const uint64_t* expected = &checksums_[offset / kBlockBytes];
  for (size_t i = 0; i < target.size() && status.ok(); i += kBlockBytes) {
    if (ChecksumOf(target.subspan(i)) == *expected++) continue;
    status = FailedPrecondition(
        "the file has been overwritten since it was loaded; load it again");
  }
  return status.ok() ? status : Annotate(status, Quoted(reader_->path()));
}

absl::Status LateConstant::Cursor::Read(int64_t offset,
                                        absl::Span<std::byte> target) {
  while (!target.empty()) {
    const int64_t wanted = std::ssize(target);
    int64_t count = 0;
    if (offset >= begin_ && offset < end_) {
      count = std::min(wanted, end_ - offset);
      std::copy_n(&window_[offset - begin_], count, target.data());
    } else if (offset % kBlockBytes == 0 && wanted >= kBlockBytes) {
      count = std::min(wanted - wanted % kBlockBytes, kStretchBytes);
      SLUICE_RETURN_IF_ERROR(constant_.ReadBlocks(offset, target.first(count)));
    } else {
      begin_ = end_ = offset - offset % kBlockBytes;
      const int64_t end =
          std::min({AlignedUp(offset + wanted, kBlockBytes),
                    begin_ + std::ssize(window_), constant_.bytes_});
      SLUICE_RETURN_IF_ERROR(constant_.ReadBlocks(
          begin_, absl::MakeSpan(window_).first(end - begin_)));
      end_ = end;
    }
    offset += count;
    target.remove_prefix(count);
  }
  return absl::OkStatus();
}

}  // namespace sluice::cpu

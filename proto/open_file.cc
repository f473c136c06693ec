#include "sluice/proto/open_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

// A model may have a file for each tensor, and a process only 1,024 in all.
constexpr int kMostDescriptors = 256;
std::atomic<int> held_descriptors = 0;

absl::Status NoLongerAsLoaded(const char* what) {
  return FailedPrecondition("the file has been ", what,
                            " since it was loaded; load it again");
}

}  // namespace

absl::StatusOr<std::shared_ptr<const OpenFile>> OpenFile::Open(
    std::string path, const struct stat& loaded) {
  std::shared_ptr<OpenFile> file(new OpenFile(std::move(path), loaded));
  SLUICE_ASSIGN_OR_RETURN(const int descriptor, file->Reopen());
  if (++held_descriptors <= kMostDescriptors) {
    file->descriptor_ = descriptor;
  } else {
    --held_descriptors;
    close(descriptor);
  }
  return file;
}

OpenFile::~OpenFile() {
  if (descriptor_ < 0) return;
  close(descriptor_);
  --held_descriptors;
}

absl::StatusOr<int> OpenFile::Reopen() const {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int file = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) {
    return errno == ENOENT ? NoLongerAsLoaded("removed")
                           : absl::ErrnoToStatus(errno, "cannot open");
  }
  struct stat now = {};
  if (fstat(file, &now) == 0 && now.st_dev == loaded_.st_dev &&
      now.st_ino == loaded_.st_ino) {
    return file;
  }
  close(file);
  return NoLongerAsLoaded("replaced");
}

absl::Status OpenFile::WithDescriptor(
    absl::FunctionRef<absl::Status(int)> work) const {
  if (descriptor_ >= 0) return work(descriptor_);
  SLUICE_ASSIGN_OR_RETURN(const int file, Reopen());
  const absl::Cleanup closer = [file] { close(file); };
  return work(file);
}

absl::Status OpenFile::Read(int64_t offset,
                            absl::Span<std::byte> target) const {
  return WithDescriptor([&](int file) {
    while (!target.empty()) {
      const ssize_t count = pread(file, target.data(), target.size(), offset);
      if (count == 0) return NoLongerAsLoaded("truncated");
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return absl::ErrnoToStatus(errno, "cannot read");
      target.remove_prefix(count);
      offset += count;
    }
    return absl::OkStatus();
  });
}

void OpenFile::ReadAhead(int64_t offset, int64_t bytes) const {
  // Linux cuts each request down to the disk's window, which is at least this.
  constexpr int64_t kWindowBytes = 128 << 10;
  WithDescriptor([&](int file) {
    // It takes time to ask even for pages that are in the cache.
    std::byte last;
    const iovec probe = {&last, 1};
    if (preadv2(file, &probe, 1, offset + bytes - 1, RWF_NOWAIT) == 1)
      return absl::OkStatus();
    for (int64_t done = 0; done < bytes; done += kWindowBytes) {
      posix_fadvise(file, offset + done, std::min(kWindowBytes, bytes - done),
                    POSIX_FADV_WILLNEED);
    }
    return absl::OkStatus();
  }).IgnoreError();
}

absl::Status OpenFile::CheckUnchanged() const {
  return WithDescriptor([&](int file) {
    struct stat now = {};
    const bool is_same = fstat(file, &now) == 0 &&
                         now.st_size == loaded_.st_size &&
                         now.st_mtim.tv_sec == loaded_.st_mtim.tv_sec &&
                         now.st_mtim.tv_nsec == loaded_.st_mtim.tv_nsec;
    return is_same ? absl::OkStatus() : NoLongerAsLoaded("overwritten");
  });
}

}  // namespace sluice

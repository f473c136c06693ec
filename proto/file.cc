#include "sluice/proto/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLfsPointer = "version https://git-lfs.";
constexpr std::string_view kDraftPrefix = ".sluice-draft-";

absl::Status Failed(std::string_view action) {
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", action));
}

absl::Status ExpectRegular(const struct stat& info) {
  if (S_ISREG(info.st_mode)) return absl::OkStatus();
  return InvalidArgument(S_ISDIR(info.st_mode) ? "is a folder, not a file"
                                               : "is not a regular file");
}

absl::Status WriteAll(int file, std::string_view piece) {
  while (!piece.empty()) {
    const ssize_t written = write(file, piece.data(), piece.size());
    if (written < 0 && errno != EINTR) return Failed("write");
    if (written > 0) piece.remove_prefix(written);
  }
  return absl::OkStatus();
}

// Makes a rename durable. Not every file system can, and the rename stands.
void SyncFolder(const fs::path& folder) {
  const int file = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (file < 0) return;
  fsync(file);
  close(file);
}

absl::Status Replace(const fs::path& path,
                     absl::FunctionRef<absl::Status(AppendToFile)> produce,
                     const fs::path& like) {
  struct stat old = {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists) {
    SLUICE_RETURN_IF_ERROR(ExpectRegular(old));
    if (access(path.c_str(), W_OK) != 0) return Failed("write");
  }

  const fs::path folder = FolderOf(path.string());
  std::random_device random;
  const fs::path draft =
      folder /
      absl::StrCat(kDraftPrefix, absl::Hex(random()), absl::Hex(random()));
  const int file =
      open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file < 0) return Failed("create");
  const absl::Cleanup discard = [&] {
    close(file);
    unlink(draft.c_str());
  };
  // A draft that has contents but no lock has been abandoned.
  flock(file, LOCK_EX);
  const bool has_model = exists || stat(like.c_str(), &old) == 0;
  if (has_model && fchmod(file, old.st_mode & 0777) != 0 && errno != EPERM) {
    return Failed("keep its permissions");
  }
  SLUICE_RETURN_IF_ERROR(
      produce([&](std::string_view piece) { return WriteAll(file, piece); }));
  if (fsync(file) != 0) return Failed("write");
  if (std::rename(draft.c_str(), path.c_str()) != 0) return Failed("create");
  SyncFolder(folder);
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> Map(const std::string& path,
                                     struct stat& info) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return Failed("open");
  const absl::Cleanup closer = [file] { close(file); };
  if (fstat(file, &info) != 0) return Failed("open");
  SLUICE_RETURN_IF_ERROR(ExpectRegular(info));
  if (info.st_size == 0) return InvalidArgument("the file is empty");
  void* data = mmap(nullptr, info.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  if (data == MAP_FAILED) return Failed("map");
  return std::string_view(static_cast<const char*>(data), info.st_size);
}

}  // namespace

absl::StatusOr<MappedFile> MappedFile::Open(std::string_view path) {
  struct stat info = {};
  const absl::StatusOr<std::string_view> mapped = Map(std::string(path), info);
  if (!mapped.ok()) return Annotate(mapped.status(), Quoted(path));
  const size_t size = mapped->size();
  const auto unmap = [size](const std::byte* data) {
    munmap(const_cast<std::byte*>(data), size);
  };
  MappedFile file({AsBytes(*mapped).data(), unmap}, size, info.st_ino);
  if (mapped->starts_with(kLfsPointer)) {
    return InvalidArgument(Quoted(path),
                           ": is a Git LFS pointer, not the file that it "
                           "stands for; fetch that with `git lfs pull`");
  }
  return file;
}

std::shared_ptr<const std::byte> MappedFile::Share(int64_t offset) const {
  CHECK(offset >= 0 && offset <= size());
  return {data_, data_.get() + offset};
}

absl::Status WriteFile(std::string_view path,
                       absl::Span<const std::string_view> pieces,
                       std::string_view like) {
  auto produce = [&](AppendToFile append) {
    for (std::string_view piece : pieces) SLUICE_RETURN_IF_ERROR(append(piece));
    return absl::OkStatus();
  };
  return StreamFile(path, produce, like);
}

absl::Status StreamFile(std::string_view path,
                        absl::FunctionRef<absl::Status(AppendToFile)> produce,
                        std::string_view like) {
  return Annotate(Replace(FollowLink(path), produce, like), Quoted(path));
}

void RemoveAbandonedDrafts(std::string_view folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path& path = entry->path();
    if (!path.filename().string().starts_with(kDraftPrefix)) continue;
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) continue;
    if (lseek(file, 0, SEEK_END) > 0 && flock(file, LOCK_EX | LOCK_NB) == 0) {
      unlink(path.c_str());
    }
    close(file);
  }
}

std::string FollowLink(std::string_view path) {
  std::error_code error;
  if (!fs::is_symlink(path, error)) return std::string(path);
  const fs::path target = fs::canonical(path, error);
  return error ? std::string(path) : target.string();
}

std::string FolderOf(std::string_view path) {
  const fs::path folder = fs::path(path).parent_path();
  return folder.empty() ? "." : folder.string();
}

std::string ExtensionOf(std::string_view path) {
  return absl::AsciiStrToLower(fs::path(path).extension().string());
}

}  // namespace sluice

#include "sluice/proto/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/open_file.h"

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

// The array that starts at `offset`.
class FileParts final : public internal::PartReader {
 public:
  FileParts(std::shared_ptr<const OpenFile> file, int64_t offset)
      : file_(std::move(file)), offset_(offset) {}

  const std::string& path() const override { return file_->path(); }
  absl::Status Read(int64_t offset,
                    absl::Span<std::byte> target) const override {
    return file_->Read(offset_ + offset, target);
  }
  void ReadAhead(int64_t offset, int64_t bytes) const override {
    file_->ReadAhead(offset_ + offset, bytes);
  }
  absl::Status CheckUnchanged() const override {
    return file_->CheckUnchanged();
  }

 private:
  std::shared_ptr<const OpenFile> file_;
  int64_t offset_;
};

}  // namespace

// Holds no descriptor, as a model may have thousands of files.
struct MappedFile::Mapping {
  ~Mapping() { munmap(const_cast<char*>(contents.data()), contents.size()); }

  void Evict() const {
    madvise(const_cast<char*>(contents.data()), contents.size(), MADV_DONTNEED);
  }

  bool IsOf(const struct stat& file) const {
    return file.st_dev == info.st_dev && file.st_ino == info.st_ino;
  }

  // Reading the mapping itself would crash if the file shrank meanwhile.
  absl::Status Read(int64_t offset, absl::Span<std::byte> target) const {
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0 && errno != ENOENT && errno != EACCES) return Failed("open");
    const absl::Cleanup closer = [file] {
      if (file >= 0) close(file);
    };
    struct stat now = {};
    if (file < 0 || fstat(file, &now) != 0 || !IsOf(now)) {
      CopyFromMapping(offset, target);
      return absl::OkStatus();
    }
    while (!target.empty()) {
      const ssize_t count = pread(file, target.data(), target.size(), offset);
      if (count == 0) break;
      if (count < 0 && errno != EINTR) return Failed("read");
      if (count < 0) continue;
      target.remove_prefix(count);
      offset += count;
    }
    if (target.empty() && fstat(file, &now) == 0 &&
        now.st_size == info.st_size &&
        now.st_mtim.tv_sec == info.st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == info.st_mtim.tv_nsec) {
      return absl::OkStatus();
    }
    return absl::FailedPreconditionError(
        "the file has been overwritten since it was loaded; load it again");
  }

  // All the readers that exist at one time share a descriptor.
  internal::Deferred::Parts OpenParts(int64_t offset) const {
    const std::scoped_lock lock(mutex);
    std::shared_ptr<const OpenFile> file = opened.lock();
    if (file == nullptr) {
      auto fresh = OpenFile::Open(path, info);
      if (!fresh.ok()) return Annotate(fresh.status(), Quoted(path));
      opened = file = *std::move(fresh);
    }
    return std::make_unique<FileParts>(std::move(file), offset);
  }

  // Names the bytes from `offset` on, in this version of the file.
  std::string Origin(int64_t offset) const {
    return absl::StrJoin(
        std::tuple(info.st_dev, info.st_ino, info.st_size, info.st_ctim.tv_sec,
                   info.st_ctim.tv_nsec, offset),
        " ");
  }

  // For a file that has lost its name, and so is safe from writers.
  void CopyFromMapping(int64_t offset, absl::Span<std::byte> target) const {
    constexpr size_t kPiece = 4 << 20;
    for (size_t done = 0; done < target.size(); done += kPiece) {
      std::memcpy(&target[done], &contents[offset + done],
                  std::min(kPiece, target.size() - done));
      Evict();
    }
  }

  std::string_view contents;
  std::string path;  // Absolute.
  struct stat info;
  mutable std::mutex mutex;
  mutable std::weak_ptr<const OpenFile> opened;
};

absl::StatusOr<MappedFile> MappedFile::Open(std::string_view path) {
  struct stat info = {};
  const absl::StatusOr<std::string_view> mapped = Map(std::string(path), info);
  if (!mapped.ok()) return Annotate(mapped.status(), Quoted(path));
  std::error_code error;
  MappedFile file(std::shared_ptr<const Mapping>(
      new Mapping{*mapped, fs::absolute(path, error).string(), info}));
  if (mapped->starts_with(kLfsPointer)) {
    return InvalidArgument(Quoted(path),
                           ": is a Git LFS pointer, not the file that it "
                           "stands for; fetch that with `git lfs pull`");
  }
  return file;
}

std::string_view MappedFile::contents() const { return mapping_->contents; }

std::shared_ptr<const std::byte> MappedFile::Share(int64_t offset) const {
  CHECK(offset >= 0 && offset <= size());
  return {mapping_, AsBytes(contents()).data() + offset};
}

absl::StatusOr<Array> MappedFile::ArrayAt(TensorType type,
                                          int64_t offset) const {
  SLUICE_RETURN_IF_ERROR(type.Validate());
  if (type.dtype == kBool || type.byte_size() == 0) {
    return Array::Share(std::move(type), Share(offset));
  }
  const bool is_aligned = offset % ByteSize(type.dtype) == 0;
  return internal::Deferred::Make(
      std::move(type),
      [mapping = mapping_, offset](absl::Span<std::byte> target) {
        return Annotate(mapping->Read(offset, target), Quoted(mapping->path));
      },
      is_aligned ? Share(offset) : nullptr, mapping_->Origin(offset),
      [mapping = mapping_, offset] { return mapping->OpenParts(offset); });
}

void MappedFile::Evict() const { mapping_->Evict(); }

bool MappedFile::IsSameFile(const MappedFile& other) const {
  return mapping_->IsOf(other.mapping_->info);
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

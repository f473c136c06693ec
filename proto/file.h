// Whole files, read by mapping and written atomically.
//
// A file is never changed in place: a new one takes over its name. So a reader
// sees the old contents or the new, and a mapping of the old stays valid.
// Every error starts with the quoted path.

#ifndef SLUICE_PROTO_FILE_H_
#define SLUICE_PROTO_FILE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/ir/array.h"
#include "sluice/ir/tensor_type.h"

namespace sluice {

// A read-only mapping of a file. Copies share it.
class MappedFile {
 public:
  // Refuses what is missing, no regular file, empty, or a Git LFS pointer.
  static absl::StatusOr<MappedFile> Open(std::string_view path);

  std::string_view contents() const;
  int64_t size() const { return std::ssize(contents()); }

  // The bytes from `offset` on, for Array::Share. They keep the mapping alive.
  std::shared_ptr<const std::byte> Share(int64_t offset) const;

  // The deferred array at `offset`, where the file must hold all of `type`.
  // Reading it fails if the file has been written in place since it was opened.
  absl::StatusOr<Array> ArrayAt(TensorType type, int64_t offset) const;

  // Takes the pages that have been looked at out of the resident memory.
  void Evict() const;

  // For two mappings of one path: whether the file was not replaced in between.
  bool IsSameFile(const MappedFile& other) const;

 private:
  struct Mapping;

  explicit MappedFile(std::shared_ptr<const Mapping> mapping)
      : mapping_(std::move(mapping)) {}

  std::shared_ptr<const Mapping> mapping_;
};

// Makes `pieces`, end to end, the contents of the file. On success they are on
// the disk; after a failure or a kill, the file is as it was. A file that is
// replaced keeps its permissions, and a symbolic link is followed. A new one
// gets those of the file `like`, if that exists.
absl::Status WriteFile(std::string_view path,
                       absl::Span<const std::string_view> pieces,
                       std::string_view like = "");

// The same for contents that are never in memory all at once: `produce` hands
// each piece to its argument. If it fails, the file is as it was.
using AppendToFile = absl::FunctionRef<absl::Status(std::string_view)>;
absl::Status StreamFile(std::string_view path,
                        absl::FunctionRef<absl::Status(AppendToFile)> produce,
                        std::string_view like = "");

// Removes the hidden files that killed writes have left in a folder.
void RemoveAbandonedDrafts(std::string_view folder);

// The path that a write to `path` replaces: the same, unless it is a link.
std::string FollowLink(std::string_view path);

// "a" for "a/b.npy", and "." for "b.npy".
std::string FolderOf(std::string_view path);

// ".npy" for "a/b.NPY". Empty if there is none.
std::string ExtensionOf(std::string_view path);

inline std::string_view AsChars(absl::Span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline absl::Span<const std::byte> AsBytes(std::string_view chars) {
  return {reinterpret_cast<const std::byte*>(chars.data()), chars.size()};
}

}  // namespace sluice

#endif  // SLUICE_PROTO_FILE_H_

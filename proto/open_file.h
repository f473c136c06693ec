// A file that is held open to read parts of it, long after it was loaded.

#ifndef SLUICE_PROTO_OPEN_FILE_H_
#define SLUICE_PROTO_OPEN_FILE_H_

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace sluice {

// Any thread may use it. Its errors do not name the file.
class OpenFile {
 public:
  // Fails unless `path` still names the file that `loaded` describes.
  static absl::StatusOr<std::shared_ptr<const OpenFile>> Open(
      std::string path, const struct stat& loaded);

  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  const std::string& path() const { return path_; }

  absl::Status Read(int64_t offset, absl::Span<std::byte> target) const;
  // Has the system bring these bytes into its cache, and does not wait.
  void ReadAhead(int64_t offset, int64_t bytes) const;
  // Fails if its size or time show that it was written after it was loaded.
  absl::Status CheckUnchanged() const;

 private:
  OpenFile(std::string path, const struct stat& loaded)
      : path_(std::move(path)), loaded_(loaded) {}

  absl::StatusOr<int> Reopen() const;
  absl::Status WithDescriptor(absl::FunctionRef<absl::Status(int)> work) const;

  std::string path_;
  struct stat loaded_;
  int descriptor_ = -1;  // Without one, each use opens the file again.
};

}  // namespace sluice

#endif  // SLUICE_PROTO_OPEN_FILE_H_

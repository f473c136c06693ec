#include "sluice/proto/weights_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/file.h"
#include "sluice/proto/safetensors.h"
#include "sluice/proto/tensor_files.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "weights-";
constexpr std::string_view kSuffix = ".safetensors";

std::string NameFor(uint64_t hash) {
  return absl::StrCat(kPrefix, absl::Hex(hash, absl::kZeroPad16), kSuffix);
}

bool IsOurName(std::string_view name) {
  uint64_t hash = 0;
  return absl::SimpleHexAtoi(
             absl::StripSuffix(absl::StripPrefix(name, kPrefix), kSuffix),
             &hash) &&
         name == NameFor(hash);
}

uint64_t HashOf(const std::vector<std::string_view>& pieces) {
  const std::hash<std::string_view> hash;
  std::string digests;
  for (std::string_view piece : pieces) {
    absl::StrAppend(&digests, hash(piece), " ");
  }
  return hash(digests);
}

bool Holds(const fs::path& path, const std::vector<std::string_view>& pieces) {
  const absl::StatusOr<MappedFile> file = MappedFile::Open(path.string());
  if (!file.ok()) return false;
  std::string_view rest = file->contents();
  for (std::string_view piece : pieces) {
    if (!absl::ConsumePrefix(&rest, piece)) return false;
  }
  return rest.empty();
}

// A saved program names its weights at its start, whatever it is called now.
// Only text may since have been rearranged.
bool MayMention(const fs::path& path, std::string_view name) {
  constexpr size_t kStart = 4096;
  const absl::StatusOr<MappedFile> file = MappedFile::Open(path.string());
  if (!file.ok()) {
    return !absl::IsInvalidArgument(file.status()) &&
           !absl::IsNotFound(file.status());
  }
  const std::string extension = ExtensionOf(path.string());
  const bool is_text = extension == ".json" || extension == ".txtpb";
  return absl::StrContains(
      file->contents().substr(0, is_text ? file->size() : kStart), name);
}

}  // namespace

WeightsFolder::WeightsFolder(std::string_view program_path)
    : program_path_(program_path),
      folder_(FolderOf(program_path)),
      lock_(open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  // If the folder cannot be opened, the first write will say why.
  while (lock_ >= 0 && flock(lock_, LOCK_EX) != 0 && errno == EINTR) {
  }
}

WeightsFolder::~WeightsFolder() {
  if (lock_ < 0) return;
  // A child forked meanwhile shares the lock, so closing would not release it.
  flock(lock_, LOCK_UN);
  close(lock_);
}

absl::StatusOr<std::string> WeightsFolder::Store(
    const std::map<std::string, Array>& weights) {
  SLUICE_ASSIGN_OR_RETURN(const SafetensorsImage image,
                          LayOutSafetensors(weights));
  const std::vector<std::string_view> pieces = image.Pieces();
  // Names are not trusted: a file with other contents keeps its name.
  for (uint64_t hash = HashOf(pieces);; ++hash) {
    std::string name = NameFor(hash);
    std::error_code error;
    if (!fs::exists(folder_ / name, error)) {
      SLUICE_RETURN_IF_ERROR(
          WriteFile((folder_ / name).string(), pieces, program_path_));
      return written_ = name;
    }
    if (Holds(folder_ / name, pieces)) return name;
  }
}

void WeightsFolder::RemoveIfUnused(std::string_view name) const {
  if (!IsOurName(name)) return;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end;
       !error && entry != end; entry.increment(error)) {
    std::error_code ignored;
    if (entry->is_regular_file(ignored) && MayMention(entry->path(), name)) {
      return;
    }
  }
  if (!error) fs::remove(folder_ / name, error);
}

absl::StatusOr<std::map<std::string, Array>> LoadWeights(
    std::string_view program_path, std::string_view name) {
  if (!name.ends_with(kSuffix) || absl::StrContains(name, '/') ||
      absl::StrContains(name, '\0')) {
    return InvalidArgument(Quoted(name), " is not the name of a ", kSuffix,
                           " file in the program's own folder");
  }
  // Caches and build tools link a program and its weights side by side, while a
  // person links the program alone.
  fs::path path = fs::path(program_path).parent_path() / name;
  if (std::error_code error; !fs::exists(path, error)) {
    path = fs::path(FollowLink(program_path)).parent_path() / name;
  }
  return LoadSafetensors(path.string());
}

}  // namespace sluice

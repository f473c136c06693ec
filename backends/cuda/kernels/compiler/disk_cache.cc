#include "sluice/backends/cuda/kernels/compiler/disk_cache.h"

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <ios>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/crc/crc32c.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/digest.h"
#include "sluice/ir/errors.h"

namespace sluice::cuda {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMaxEntryBytes = uintmax_t{1} << 30;

// What precedes `value` in its entry. Its length depends on the key alone.
std::string Header(std::string_view key, std::string_view value) {
  const auto checksum = static_cast<uint32_t>(absl::ComputeCrc32c(value));
  return absl::StrCat("sluice kernels 1\n",
                      absl::Hex(checksum, absl::kZeroPad8),
                      absl::Hex(value.size(), absl::kZeroPad16),
                      absl::Hex(key.size(), absl::kZeroPad16), "\n", key);
}

}  // namespace

std::optional<std::string> ReadCacheEntry(const fs::path& folder,
                                          std::string_view key) {
  const fs::path path = folder / Digest(key);
  const size_t header_size = Header(key, "").size();
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);  // Of regular files only.
  if (error || size < header_size || size > kMaxEntryBytes) return std::nullopt;
  std::string entry(size, '\0');
  if (!std::ifstream(path, std::ios::binary)
           .read(entry.data(), static_cast<std::streamsize>(size))) {
    return std::nullopt;
  }
  std::string value = entry.substr(header_size);
  if (!entry.starts_with(Header(key, value))) return std::nullopt;
  return value;
}

void WriteCacheEntry(const fs::path& folder, std::string_view key,
                     std::string_view value) {
  const std::string name = Digest(key);
  std::random_device random;
  const fs::path draft =
      folder / absl::StrCat(name, ".", random(), ".", random());
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) {
    std::ofstream file(draft, std::ios::binary);
    file << Header(key, value) << value;
    file.close();
    if (file) {
      fs::rename(draft, folder / name, error);
    } else {
      error.assign(errno != 0 ? errno : EIO, std::generic_category());
    }
  }
  if (!error) return;
  LOG_FIRST_N(WARNING, 1) << "cannot keep compiled kernels in "
                          << Quoted(folder.string()) << ": " << error.message();
  fs::remove(draft, error);
}

}  // namespace sluice::cuda

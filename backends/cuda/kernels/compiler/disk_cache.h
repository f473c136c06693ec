// A folder of values by key, which many processes may use at once.
//
// An entry appears whole, by a rename. It holds its key and a checksum, so one
// that is damaged or belongs to another key is a miss, and is then replaced.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_COMPILER_DISK_CACHE_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_COMPILER_DISK_CACHE_H_

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace sluice::cuda {

std::optional<std::string> ReadCacheEntry(const std::filesystem::path& folder,
                                          std::string_view key);

// Creates the folder if need be. A failure is logged once, and leaves nothing.
void WriteCacheEntry(const std::filesystem::path& folder, std::string_view key,
                     std::string_view value);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_COMPILER_DISK_CACHE_H_

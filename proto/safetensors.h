// What Sluice itself needs of safetensors files, beyond tensor_files.h.

#ifndef SLUICE_PROTO_SAFETENSORS_H_
#define SLUICE_PROTO_SAFETENSORS_H_

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ir/array.h"

namespace sluice {

// The one name that a tensor cannot have.
inline constexpr std::string_view kSafetensorsMetadata = "__metadata__";

// The tensor of this name, or the only one. The others may have any dtype.
absl::StatusOr<Array> LoadOneSafetensor(const std::filesystem::path& path,
                                        std::string_view name);

// A file's bytes, for a writer that must see them first.
struct SafetensorsImage {
  std::string header;         // With its length in front.
  std::vector<Array> arrays;  // In file order.

  // The whole file, end to end. Valid while this image is.
  std::vector<std::string_view> Pieces() const;
};

// Equal arguments give equal bytes, in which every array is aligned.
absl::StatusOr<SafetensorsImage> LayOutSafetensors(
    const std::map<std::string, Array>& arrays);

// As SaveSafetensors, for arrays that `fetch` makes one at a time.
absl::Status StreamSafetensors(
    const std::map<std::string, TensorType>& types,
    absl::FunctionRef<absl::StatusOr<Array>(const std::string&)> fetch,
    const std::filesystem::path& path);

}  // namespace sluice

#endif  // SLUICE_PROTO_SAFETENSORS_H_

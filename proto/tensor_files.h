// Arrays in NumPy's .npy format and in the safetensors format.
//
// Reading maps the file where its layout allows, so the file must not be
// changed in place while the arrays live; replacing it is safe. Writing
// replaces a file atomically.

#ifndef SLUICE_PROTO_TENSOR_FILES_H_
#define SLUICE_PROTO_TENSOR_FILES_H_

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ir/array.h"

namespace sluice {

// Reads every header version, either byte order, and C or Fortran order.
absl::StatusOr<Array> LoadNpy(const std::filesystem::path& path);

// NumPy has no bf16, so it is written as f32, which holds every value exactly.
absl::Status SaveNpy(const Array& array, const std::filesystem::path& path);

absl::StatusOr<std::map<std::string, Array>> LoadSafetensors(
    const std::filesystem::path& path);

// Names must be UTF-8, and the format reserves "__metadata__".
absl::Status SaveSafetensors(const std::map<std::string, Array>& arrays,
                             const std::filesystem::path& path);

}  // namespace sluice

#endif  // SLUICE_PROTO_TENSOR_FILES_H_

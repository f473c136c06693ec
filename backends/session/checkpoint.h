// A session's variables as a safetensors file, one tensor for each.

#ifndef SLUICE_BACKENDS_SESSION_CHECKPOINT_H_
#define SLUICE_BACKENDS_SESSION_CHECKPOINT_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/session.h"
#include "sluice/ir/array.h"

namespace sluice::checkpoint {

// Each once, in the order of their names.
absl::StatusOr<std::vector<NamedType>> Listed(
    absl::Span<const NamedType> variables, absl::Span<const std::string> names);

// A variable that differs between replicas is saved as replica 0 has it, and as
// this further tensor, which has a row for each replica. On loading, replica i
// takes row i, or starts again from the first if there are fewer.
NamedType CopiesOf(const NamedType& variable, int64_t replicas);

// Holds the result of only one `read(index)` at a time.
absl::Status Save(absl::Span<const NamedType> variables,
                  absl::FunctionRef<absl::StatusOr<Array>(int)> read,
                  const std::filesystem::path& path);

// The values in the order of `variables`, mapped from a file that must have
// exactly those names and types.
absl::StatusOr<std::vector<NamedArray>> Open(
    absl::Span<const NamedType> variables, const std::filesystem::path& path,
    int replica);

// The same for the `listed` variables, or if there are none, for those that the
// file has, which must be at least one. It may have other tensors too.
absl::StatusOr<std::vector<NamedArray>> OpenPart(
    absl::Span<const NamedType> variables, absl::Span<const std::string> listed,
    const std::filesystem::path& path, int replica);

}  // namespace sluice::checkpoint

#endif  // SLUICE_BACKENDS_SESSION_CHECKPOINT_H_

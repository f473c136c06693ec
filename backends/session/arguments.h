// Checks of what a session's caller passes. Each error names what the program
// expects and what it was given.

#ifndef SLUICE_BACKENDS_SESSION_ARGUMENTS_H_
#define SLUICE_BACKENDS_SESSION_ARGUMENTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/session.h"

namespace sluice {

struct NamedView {
  std::string name;
  BufferView view;
};

namespace arguments {

// The position of `name`. `role` is "input", "output" or "variable".
absl::StatusOr<int> IndexOf(std::string_view role,
                            absl::Span<const NamedType> ports,
                            std::string_view name);

absl::Status CheckType(std::string_view role, const NamedType& port,
                       const TensorType& given);

// Views of `given` in the order of `ports`, each of which it must name once.
absl::StatusOr<std::vector<BufferView>> InputsByName(
    absl::Span<const NamedType> ports, absl::Span<const NamedArray> given);

// The same for any types, and for views. One of `optional` may be left out, and
// is then null.
absl::StatusOr<std::vector<const BufferView*>> ViewsByName(
    absl::Span<const NamedType> ports, absl::Span<const NamedView> given,
    absl::Span<const std::string> optional = {});

absl::Status CheckCount(std::string_view role,
                        absl::Span<const NamedType> ports, size_t buffers);

// The count, types, devices and addresses of the inputs or of the outputs.
absl::Status CheckBuffers(std::string_view role,
                          absl::Span<const NamedType> ports,
                          absl::Span<const BufferView> buffers, Device device);

// That what a run writes (outputs and the arena) overlaps nothing else.
absl::Status CheckDisjoint(absl::Span<const NamedType> input_ports,
                           absl::Span<const BufferView> inputs,
                           absl::Span<const NamedType> output_ports,
                           absl::Span<const BufferView> outputs,
                           const std::optional<BufferView>& arena);

// For the session of a Program.
absl::Status CheckNoSizes(const Sizes& sizes);

absl::Status CheckArena(const BufferView& arena, Device device,
                        int64_t alignment, int64_t needed_bytes);

}  // namespace arguments
}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_ARGUMENTS_H_

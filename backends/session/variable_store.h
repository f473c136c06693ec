// The memory of a session's variables. They are known by name, so any plan
// with the same variables can be placed on it.

#ifndef SLUICE_BACKENDS_SESSION_VARIABLE_STORE_H_
#define SLUICE_BACKENDS_SESSION_VARIABLE_STORE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/allocator.h"

namespace sluice {

class VariableStore {
 public:
  struct Place {
    std::byte* address = nullptr;
    TensorType type;
  };

  // What Create allocates.
  static int64_t Bytes(const Allocator& allocator,
                       absl::Span<const NamedType> variables);

  // Their contents are undefined.
  static absl::StatusOr<VariableStore> Create(
      const Allocator& allocator, absl::Span<const NamedType> variables);

  // Null if it has none of that name.
  const Place* Find(std::string_view name) const;

 private:
  Allocation memory_;
  absl::flat_hash_map<std::string, Place> places_;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_VARIABLE_STORE_H_

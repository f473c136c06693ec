// The memory of a session's variables. They are known by name, so any plan
// with the same variables can be placed on it.

#ifndef SLUICE_BACKENDS_SESSION_VARIABLE_STORE_H_
#define SLUICE_BACKENDS_SESSION_VARIABLE_STORE_H_

#include <cstddef>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session/allocator.h"

namespace sluice {

class VariableStore {
 public:
  // Their contents are undefined.
  static absl::StatusOr<VariableStore> Create(
      const Allocator& allocator, absl::Span<const lowering::Port> variables);

  // Sets the addresses of a plan's variables, all of which must be in the
  // store.
  void Place(absl::Span<const lowering::Port> variables,
             Addresses& addresses) const;

 private:
  Allocation memory_;
  absl::flat_hash_map<std::string, std::byte*> addresses_;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_VARIABLE_STORE_H_

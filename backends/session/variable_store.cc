#include "sluice/backends/session/variable_store.h"

#include "sluice/ir/status_macros.h"

namespace sluice {

absl::StatusOr<VariableStore> VariableStore::Create(
    const Allocator& allocator, absl::Span<const lowering::Port> variables) {
  Pool pool(allocator);
  for (int i = 0; i < variables.size(); ++i)
    pool.Add(i, variables[i].type.byte_size());
  VariableStore store;
  Addresses addresses(variables.size());
  SLUICE_ASSIGN_OR_RETURN(store.memory_,
                          pool.Allocate("the variables", addresses));
  for (int i = 0; i < variables.size(); ++i)
    store.addresses_[variables[i].name] = addresses[i];
  return store;
}

void VariableStore::Place(absl::Span<const lowering::Port> variables,
                          Addresses& addresses) const {
  for (const lowering::Port& variable : variables) {
    addresses[variable.buffer.index()] = addresses_.at(variable.name);
  }
}

}  // namespace sluice

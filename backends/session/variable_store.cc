#include "sluice/backends/session/variable_store.h"

#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

Pool PoolOf(const Allocator& allocator, absl::Span<const NamedType> variables) {
  Pool pool(allocator);
  for (int i = 0; i < variables.size(); ++i)
    pool.Add(i, variables[i].type.byte_size());
  return pool;
}

}  // namespace

int64_t VariableStore::Bytes(const Allocator& allocator,
                             absl::Span<const NamedType> variables) {
  return PoolOf(allocator, variables).bytes();
}

absl::StatusOr<VariableStore> VariableStore::Create(
    const Allocator& allocator, absl::Span<const NamedType> variables) {
  VariableStore store;
  Addresses addresses(variables.size());
  SLUICE_ASSIGN_OR_RETURN(
      store.memory_,
      PoolOf(allocator, variables).Allocate("the variables", addresses));
  for (int i = 0; i < variables.size(); ++i)
    store.places_[variables[i].name] = {addresses[i], variables[i].type};
  return store;
}

const VariableStore::Place* VariableStore::Find(std::string_view name) const {
  const auto found = places_.find(name);
  return found != places_.end() ? &found->second : nullptr;
}

}  // namespace sluice

#include "sluice/backends/session/instance.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "sluice/backends/session/weight_store.h"
#include "sluice/ir/status_macros.h"

namespace sluice {

struct Instance::Shared {
  using enum lowering::Buffer::Kind;

  Shared(const Allocator& allocator, const lowering::Plan& plan)
      : allocator(allocator),
        variables(plan.variables),
        variable_bytes(Pool(allocator, plan.buffers, {kVariable}).bytes()),
        arena_buffer(plan.arena),
        arena(allocator, plan.buffers, {kArena}),
        rest(allocator.is_host() ? Pool(allocator, plan.buffers, {kResident})
                                 : Pool(allocator, plan.buffers,
                                        {kInput, kOutput, kResident})) {}

  // What each instance allocates for itself.
  int64_t OwnBytes(const void* callers_arena) const {
    return variable_bytes + rest.bytes() +
           (callers_arena == nullptr ? arena.bytes() : 0);
  }

  const Allocator& allocator;
  std::vector<lowering::Port> variables;
  int64_t variable_bytes;
  lowering::BufferId arena_buffer;
  Pool arena;
  Pool rest;
  Weights weights;
  std::unique_ptr<CompiledPlan> code;
};

absl::StatusOr<std::unique_ptr<Instance>> Instance::Create(
    Backend& backend, lowering::Plan plan, absl::Span<const Kernel> kernels,
    void* arena) {
  const auto shared = std::make_shared<Shared>(backend.allocator(), plan);
  // Compiling comes after the check for room, as it may take seconds.
  const auto compile_and_set_up =
      [&](const Addresses& weights) -> absl::Status {
    SLUICE_ASSIGN_OR_RETURN(shared->code, backend.Compile(plan, kernels));
    return shared->code->SetUp(plan, weights);
  };
  SLUICE_ASSIGN_OR_RETURN(
      shared->weights,
      AcquireWeights(plan, shared->allocator, shared->OwnBytes(arena),
                     compile_and_set_up));
  SLUICE_ASSIGN_OR_RETURN(std::unique_ptr<Instance> instance,
                          Start(shared, arena));
  for (int i = 0; i < plan.variables.size(); ++i) {
    const Array& start = plan.buffers[plan.variables[i].buffer.index()].data;
    SLUICE_RETURN_IF_ERROR(instance->executable().WriteVariable(i, start));
  }
  return instance;
}

absl::StatusOr<std::unique_ptr<Instance>> Instance::Fork(void* arena) const {
  SLUICE_RETURN_IF_ERROR(
      shared_->allocator.CheckRoom(shared_->OwnBytes(arena)));
  return Start(shared_, arena);
}

absl::StatusOr<std::unique_ptr<Instance>> Instance::Start(
    std::shared_ptr<const Shared> shared, void* arena) {
  auto self = std::make_unique<Instance>();
  Addresses addresses = shared->weights.addresses;
  addresses[shared->arena_buffer.index()] = static_cast<std::byte*>(arena);
  if (arena == nullptr) {
    SLUICE_ASSIGN_OR_RETURN(self->arena_,
                            shared->arena.Allocate("the arena", addresses));
  }
  SLUICE_ASSIGN_OR_RETURN(
      self->variables_,
      VariableStore::Create(shared->allocator, shared->variables));
  self->variables_.Place(shared->variables, addresses);
  SLUICE_ASSIGN_OR_RETURN(
      self->rest_,
      shared->rest.Allocate("results that are kept between runs", addresses));
  SLUICE_ASSIGN_OR_RETURN(self->executable_,
                          shared->code->Bind(std::move(addresses)));
  self->shared_ = std::move(shared);
  return self;
}

}  // namespace sluice

#include "sluice/backends/session/ready_plan.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "sluice/backends/collectives/vote.h"
#include "sluice/backends/kernel/binding.h"
#include "sluice/backends/lowering/plan/communication.h"
#include "sluice/backends/session/one_step.h"
#include "sluice/backends/session/probes.h"
#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

std::vector<NamedType> NamedTypes(const std::vector<HostStream>& streams,
                                  bool inputs) {
  std::vector<NamedType> types;
  for (const HostStream& stream : streams) {
    if (stream.is_input == inputs && !Probes::IsProbe(stream))
      types.push_back({stream.name, stream.type});
  }
  return types;
}

std::vector<NamedType> NamedTypes(const std::vector<lowering::Port>& ports) {
  std::vector<NamedType> types;
  types.reserve(ports.size());
  for (const lowering::Port& port : ports)
    types.push_back({port.name, port.type});
  return types;
}

Pool RestOf(const Allocator& allocator, const lowering::Plan& plan) {
  using enum lowering::Buffer::Kind;
  if (allocator.is_host()) return {allocator, plan.buffers, {kResident}};
  return {allocator, plan.buffers, {kInput, kOutput, kResident}};
}

}  // namespace

std::vector<NamedType> NamedTypes(absl::Span<const Graph::Data> variables) {
  std::vector<NamedType> types;
  types.reserve(variables.size());
  for (const Graph::Data& data : variables)
    types.push_back({data.name, data.array.type()});
  return types;
}

ReadyPlan::ReadyPlan(const Allocator& allocator, const lowering::Plan& plan)
    : summary{NamedTypes(plan.inputs), NamedTypes(plan.outputs),
              NamedTypes(plan.streams, true), NamedTypes(plan.streams, false),
              plan.memory},
      variables(plan.variables),
      streams(plan.streams),
      has_probes(std::ranges::any_of(streams, Probes::IsProbe)),
      arena(plan.arena),
      rest(RestOf(allocator, plan)) {}

absl::StatusOr<std::shared_ptr<ReadyPlan>> ReadyPlan::Create(
    Backend& backend, const Program& program, lowering::Plan plan,
    absl::Span<const Kernel> kernels, Later later, WeightGroup* group) {
  SLUICE_RETURN_IF_ERROR(internal::CheckKernels(program, kernels));
  auto self = std::make_shared<ReadyPlan>(backend.allocator(), plan);
  self->is_one_step = IsOneStep(program);
  if (auto [text, groups] = lowering::OutlineOf(plan.run); !groups.empty()) {
    self->communication = {.digest = collectives::ChecksumOf(text),
                           .groups = std::move(groups)};
  }
  // Compiling comes after the check for room, as it may take seconds.
  const auto compile_and_set_up =
      [&](const Addresses& weights) -> absl::Status {
    SLUICE_ASSIGN_OR_RETURN(self->code, backend.Compile(plan, kernels));
    return self->code->SetUp(plan, weights);
  };
  const int64_t later_bytes = later.variable_bytes + self->rest.bytes() +
                              (later.arena ? plan.memory.arena_bytes : 0);
  SLUICE_ASSIGN_OR_RETURN(self->weights,
                          AcquireWeights(plan, backend.allocator(), later_bytes,
                                         compile_and_set_up, group));
  return self;
}

}  // namespace sluice

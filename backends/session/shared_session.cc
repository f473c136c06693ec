#include "sluice/backends/session/shared_session.h"

#include <malloc.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/replicas/bind.h"
#include "sluice/backends/session/planning.h"
#include "sluice/backends/session/replicas/replica_setup.h"
#include "sluice/backends/session/variable_store.h"
#include "sluice/ir/entry_points.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"

namespace sluice {
namespace {

using Outline = internal::FamilyDefinition::Outline;

// The family's program with no size of 1, at which a batch would pass for a
// scalar that all replicas share. Empty if `sizes` have to do.
std::optional<Program> PluralProgram(const SizeSpace& space,
                                     const Sizes& sizes) {
  const Sizes twos = space.AtLeastTwo(sizes);
  if (twos == sizes) return std::nullopt;
  absl::StatusOr<internal::FamilyStage> stage = space.family().build({twos});
  if (!stage.ok() || !Verify(stage->program).ok()) return std::nullopt;
  return std::move(stage->program);
}

// `program` is the family's at `sizes`.
absl::Status PlaceAmongReplicas(const SizeSpace& space, const Sizes& sizes,
                                const Program& program,
                                const SessionOptions& options,
                                SharedSession& shared) {
  const std::optional<Program> plural = lowering::UsesReplicas(program)
                                            ? PluralProgram(space, sizes)
                                            : std::nullopt;
  SLUICE_ASSIGN_OR_RETURN(lowering::Replication::Names batches,
                          BatchesOf(plural ? *plural : program));
  const Program& examined =
      plural && lowering::UsesReplicas(*plural) ? *plural : program;
  SLUICE_ASSIGN_OR_RETURN(
      shared.replication,
      ReplicationFor(examined, options, std::move(batches)));
  if (shared.replication.count == 1) return absl::OkStatus();
  shared.program_digest = DigestOf(program);
  const auto is_sharded = [&](const Graph::Data& variable) {
    return shared.replication.sharded.contains(variable.name);
  };
  const auto note = [&](const std::string& name, const Program& entry) {
    if (Effects(entry).Communicates(kMainGraph) ||
        std::ranges::any_of(entry.main().variables, is_sharded))
      shared.communicating.insert(name);
  };
  note("", program);
  for (const auto& [name, entry] : program.entry_points) note(name, entry);
  return absl::OkStatus();
}

// A function's programs are all like any one of them, but for their extents.
absl::StatusOr<Outline> OutlineOfAnyProgram(const SizeSpace& space,
                                            SessionOptions& options,
                                            SharedSession& shared) {
  SLUICE_ASSIGN_OR_RETURN(
      const Sizes sizes,
      space.Read({}, space.is_bounded() ? space.Extremes().front() : Sizes()));
  const absl::StatusOr<internal::FamilyStage> stage =
      space.family().build({sizes});
  SLUICE_RETURN_IF_ERROR(
      Annotate(stage.ok() ? Verify(stage->program) : stage.status(), "at ",
               SizesText(sizes)));
  const Graph& main = stage->program.main();
  Outline outline;
  for (const Graph::Input& input : main.inputs) {
    Shape& shape =
        outline.inputs.emplace_back(input.name, main.type(input.value))
            .second.shape;
    const auto declared = std::ranges::find(space.family().inputs, input.name,
                                            &SymbolicInput::name);
    if (declared == space.family().inputs.end()) continue;
    for (int axis = 0; axis < std::min(shape.size(), declared->shape.size());
         ++axis) {
      if (std::holds_alternative<std::string>(declared->shape[axis]))
        shape[axis] = -1;
    }
  }
  for (const Graph::Output& output : main.outputs) {
    std::ranges::fill(
        outline.outputs.emplace_back(output.name, main.type(output.value))
            .second.shape,
        -1);
  }
  SLUICE_ASSIGN_OR_RETURN(const std::vector<HostStream> streams,
                          StreamsOf(stage->program));
  for (HostStream stream : streams) {
    std::ranges::fill(stream.type.shape, -1);
    (stream.is_input ? shared.summary.input_streams
                     : shared.summary.output_streams)
        .push_back({stream.name, stream.type});
  }
  for (const auto& [name, entry] : stage->program.entry_points) {
    std::vector<NamedType>& inputs = shared.inputs[name];
    for (const Graph::Input& input : entry.main().inputs)
      inputs.push_back({input.name, entry.main().type(input.value)});
  }
  shared.entry_points = internal::EntryPointNames(stage->program);
  SLUICE_RETURN_IF_ERROR(JoinAsLaunched(stage->program, options));
  SLUICE_RETURN_IF_ERROR(
      PlaceAmongReplicas(space, sizes, stage->program, options, shared));
  SLUICE_ASSIGN_OR_RETURN(outline.variables,
                          internal::SharedVariables(stage->program));
  return outline;
}

absl::StatusOr<Program> WithOnlyVariables(
    const std::vector<NamedType>& variables) {
  Program program;
  Graph& main = program.graphs.front();
  for (const auto& [name, type] : variables) {
    SLUICE_ASSIGN_OR_RETURN(Array zeros, Array::Zeros(type));
    main.variables.push_back(
        {name, ValueId(std::ssize(main.values)), std::move(zeros)});
    main.values.push_back(type);
  }
  return program;
}

}  // namespace

absl::StatusOr<SharedSession::Created> SharedSession::Create(
    const Program& program, SessionOptions options,
    std::shared_ptr<Backend> backend) {
  SLUICE_RETURN_IF_ERROR(JoinAsLaunched(program, options));
  if (!options.bounds.empty()) {
    return InvalidArgument(
        "a Program has one size, so it takes no bounds; those are for a "
        "ProgramFamily");
  }
  SLUICE_ASSIGN_OR_RETURN(
      PlanSet set, LowerEntryPoints(backend->target(), program, options));
  // The allocator would keep what the search has freed.
  if (options.total_memory) malloc_trim(0);
  Created created = {
      std::make_shared<SharedSession>(std::move(backend), options.device)};
  SLUICE_ASSIGN_OR_RETURN(created.variables,
                          internal::SharedVariables(program));
  SharedSession& self = *created.shared;
  self.variables = NamedTypes(created.variables);
  self.entry_points = internal::EntryPointNames(program);
  self.room.arena_bytes = set.memory.arena_bytes;
  self.replication = std::move(set.replication);
  if (self.replication.count > 1) self.program_digest = DigestOf(program);
  self.replica_timeout = options.replica_timeout;

  const ReadyPlan::Later later = {
      !options.arena,
      VariableStore::Bytes(self.backend->allocator(), self.StoredVariables())};
  WeightGroup group;
  std::vector<std::shared_ptr<const KnownConstant>> constants;
  for (int i = 0; i < set.plans.size(); ++i) {
    const std::string name = i == 0 ? "" : self.entry_points[i - 1];
    const Program& source = i == 0 ? program : program.entry_points.at(name);
    SLUICE_ASSIGN_OR_RETURN(
        std::shared_ptr<ReadyPlan> plan,
        ReadyPlan::Create(*self.backend, source, std::move(set.plans[i]),
                          options.kernels, later,
                          set.plans.size() > 1 ? &group : nullptr));
    if (plan->communication) self.communicating.insert(name);
    // No plan follows these, so what their weights came from need not stay.
    std::ranges::move(std::exchange(plan->weights.constants, {}),
                      std::back_inserter(constants));
    self.room.rest_bytes = std::max(self.room.rest_bytes, plan->rest.bytes());
    self.plans[name] = std::move(plan);
  }
  self.summary = self.plans[""]->summary;
  self.summary.memory = std::move(set.memory);
  return created;
}

absl::StatusOr<SharedSession::Created> SharedSession::Create(
    const ProgramFamily& family, SessionOptions options,
    std::shared_ptr<Backend> backend) {
  if (options.max_cached_plans < 1) {
    return InvalidArgument("max_cached_plans must be at least 1, but is ",
                           options.max_cached_plans);
  }
  const auto shared =
      std::make_shared<SharedSession>(std::move(backend), options.device);
  SharedSession& self = *shared;
  SLUICE_ASSIGN_OR_RETURN(const SizeSpace space,
                          SizeSpace::Create(family, options.bounds));
  self.space = space;
  const std::optional<Outline>& stated = family.definition().outline;
  // An imported model has no collectives.
  if (stated) SLUICE_RETURN_IF_ERROR(JoinAsLaunched(Program(), options));
  SLUICE_ASSIGN_OR_RETURN(
      Outline outline,
      stated ? *stated : OutlineOfAnyProgram(space, options, self));
  self.replica_timeout = options.replica_timeout;
  for (const auto& [name, type] : outline.inputs)
    self.summary.inputs.push_back({name, type});
  for (const auto& [name, type] : outline.outputs)
    self.summary.outputs.push_back({name, type});
  self.inputs[""] = self.summary.inputs;
  self.variables = NamedTypes(outline.variables);

  self.backend->ExpectManySizes();
  SLUICE_ASSIGN_OR_RETURN(
      self.summary.memory,
      MemoryOfFamily(self.backend->target(), space, options));
  self.room.arena_bytes = self.summary.memory.arena_bytes;
  self.cache = std::make_unique<PlanCache>(
      *self.backend, options, self.replication, self.summary.memory);

  SLUICE_ASSIGN_OR_RETURN(const Program home,
                          WithOnlyVariables(self.StoredVariables()));
  SLUICE_ASSIGN_OR_RETURN(lowering::Plan plan,
                          LowerFor(self.backend->target(), home, options));
  SLUICE_ASSIGN_OR_RETURN(
      self.plans[""],
      ReadyPlan::Create(*self.backend, home, std::move(plan), {}, {}));
  return Created{shared, std::move(outline.variables)};
}

std::vector<NamedType> SharedSession::StoredVariables() const {
  std::vector<NamedType> stored = variables;
  for (auto& [name, type] : stored) {
    if (replication.sharded.contains(name)) type = replication.ShardType(type);
  }
  return stored;
}

absl::StatusOr<absl::Span<const NamedType>> SharedSession::InputsOf(
    std::string_view entry_point) const {
  const auto found = inputs.find(entry_point);
  if (found != inputs.end()) return found->second;
  return internal::NoEntryPoint(entry_point, entry_points);
}

absl::StatusOr<const ReadyPlanPtr*> SharedSession::PlanOf(
    std::string_view entry_point) const {
  const auto found = plans.find(entry_point);
  if (found != plans.end()) return &found->second;
  return internal::NoEntryPoint(entry_point, entry_points);
}

}  // namespace sluice

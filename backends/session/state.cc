#include "sluice/backends/session/state.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "sluice/backends/session/arguments.h"
#include "sluice/backends/session/checkpoint.h"
#include "sluice/backends/session/float_mode.h"
#include "sluice/backends/session/named_tensors.h"
#include "sluice/ir/errors.h"

namespace sluice {

Session::State::State(std::shared_ptr<const SharedSession> common,
                      const std::optional<BufferView>& arena)
    : shared(std::move(common)),
      instance(shared->backend->allocator(), shared->plans.at(""), arena) {
  if (const std::optional<SizeSpace>& space = shared->space)
    family.emplace(*shared, *space, instance);
}

absl::StatusOr<std::unique_ptr<Session::State>> Session::State::Allocate(
    std::shared_ptr<const SharedSession> shared,
    const std::optional<BufferView>& arena) {
  if (arena.has_value()) {
    SLUICE_RETURN_IF_ERROR(arguments::CheckArena(
        *arena, shared->device, shared->backend->target().alignment(),
        shared->room.arena_bytes));
  }
  auto state = std::make_unique<State>(std::move(shared), arena);
  if (const SharedSession& common = *state->shared;
      common.replication.count > 1) {
    SLUICE_ASSIGN_OR_RETURN(collectives::Cluster * cluster,
                            collectives::Cluster::Join());
    state->replica = std::make_unique<Replica>(
        common.replication, *cluster, common.replica_timeout, state->instance);
  }
  SLUICE_RETURN_IF_ERROR(state->instance.Allocate(
      state->shared->StoredVariables(), state->shared->room));
  for (const auto& [name, plan] : std::views::reverse(state->shared->plans)) {
    SLUICE_RETURN_IF_ERROR(state->instance.Select(plan));
  }
  return state;
}

// A session that fails to be made has no number among the replicas.
Session Session::State::Finish(std::unique_ptr<State> state) {
  if (state->replica != nullptr)
    state->replica->peers().Enrol(state->shared->program_digest);
  return Session(std::move(state));
}

absl::StatusOr<Session> Session::State::Start(
    SharedSession::Created created, const std::optional<BufferView>& arena) {
  SLUICE_ASSIGN_OR_RETURN(std::unique_ptr<State> state,
                          Allocate(std::move(created.shared), arena));
  for (const Graph::Data& variable : created.variables)
    SLUICE_RETURN_IF_ERROR(state->Write(variable.name, variable.array));
  return Finish(std::move(state));
}

absl::StatusOr<Session> Session::State::Fork(
    const std::optional<BufferView>& arena) {
  SLUICE_ASSIGN_OR_RETURN(std::unique_ptr<State> fork, Allocate(shared, arena));
  for (const NamedType& variable : shared->variables) {
    SLUICE_ASSIGN_OR_RETURN(const Array value, instance.Read(variable.name));
    SLUICE_RETURN_IF_ERROR(fork->instance.Write(variable.name, value));
  }
  if (replica != nullptr) fork->replica->CopyDigestsFrom(*replica);
  fork->instance.set_variable_state(instance.variable_state());
  if (caches() != nullptr)
    SLUICE_RETURN_IF_ERROR(fork->caches()->CopyFrom(*caches()));
  return Finish(std::move(fork));
}

absl::Status Session::State::InTurn(absl::FunctionRef<absl::Status()> work) {
  const std::thread::id self = std::this_thread::get_id();
  if (holder_.load(std::memory_order_relaxed) == self) {
    return FailedPrecondition(
        "a stream's callback cannot call the session that is running it");
  }
  const std::scoped_lock lock(mutex_);
  holder_.store(self, std::memory_order_relaxed);
  const absl::Cleanup leave = [&] {
    holder_.store({}, std::memory_order_relaxed);
  };
  const DefaultFloatMode mode;
  return work();
}

absl::Status Session::State::RunInTurn(absl::FunctionRef<absl::Status()> run) {
  return InTurn([&] {
    instance.probes().Clear();
    return run();
  });
}

absl::Status Session::State::Write(const std::string& variable,
                                   const Array& value) {
  return replica != nullptr ? replica->Write(variable, value)
                            : instance.Write(variable, value);
}

// A callback that calls its own session is left for InTurn to refuse.
absl::Status Session::State::WithPeers(collectives::Occasion occasion,
                                       absl::FunctionRef<absl::Status()> work) {
  if (replica == nullptr || holder_ == std::this_thread::get_id())
    return work();
  return replica->Together(occasion, work);
}

absl::Status Session::State::RunWithPeers(
    const RunOptions& options, absl::FunctionRef<absl::Status()> run) {
  const std::string& name = options.entry_point;
  // The others may mean one with collectives by a name that is wrong here.
  const bool is_joint =
      !shared->communicating.empty() &&
      (shared->communicating.contains(name) ||
       (!name.empty() && std::ranges::count(shared->entry_points, name) == 0));
  return is_joint ? WithPeers(collectives::Occasion::kRun, run) : run();
}

absl::Status Session::State::CheckOutputs(
    absl::Span<const NamedType> input_ports,
    absl::Span<const BufferView> inputs, absl::Span<const NamedType> ports,
    absl::Span<const BufferView> outputs) const {
  SLUICE_RETURN_IF_ERROR(
      arguments::CheckBuffers("output", ports, outputs, shared->device));
  return arguments::CheckDisjoint(input_ports, inputs, ports, outputs,
                                  instance.callers_arena());
}

absl::Status Session::State::Run(absl::Span<const NamedArray> inputs,
                                 const RunOptions& options,
                                 std::vector<NamedArray>& results) {
  const auto allocate = [&](absl::Span<const NamedType> ports) {
    return AllocateOutputs(ports, results);
  };
  if (family) {
    FamilyRunner& runner = *family;
    std::vector<NamedView> views;
    views.reserve(inputs.size());
    for (const auto& [name, array] : inputs)
      views.push_back({name, BufferView::Reading(array)});
    return RunInTurn([&] { return runner.Run(views, allocate, options); });
  }
  SLUICE_ASSIGN_OR_RETURN(const ReadyPlanPtr* plan,
                          shared->PlanOf(options.entry_point));
  SLUICE_ASSIGN_OR_RETURN(
      const std::vector<BufferView> views,
      arguments::InputsByName((*plan)->summary.inputs, inputs));
  SLUICE_ASSIGN_OR_RETURN(const std::vector<BufferView> outputs,
                          allocate((*plan)->summary.outputs));
  return RunInto(views, outputs, options);
}

absl::Status Session::State::RunInto(absl::Span<const BufferView> inputs,
                                     absl::Span<const BufferView> outputs,
                                     const RunOptions& options) {
  if (family) {
    FamilyRunner& runner = *family;
    SLUICE_ASSIGN_OR_RETURN(const absl::Span<const NamedType> ports,
                            shared->InputsOf(options.entry_point));
    SLUICE_RETURN_IF_ERROR(
        arguments::CheckCount("input", ports, inputs.size()));
    std::vector<NamedView> views;
    views.reserve(inputs.size());
    for (int i = 0; i < inputs.size(); ++i)
      views.push_back({ports[i].name, inputs[i]});
    const auto place = [&](absl::Span<const NamedType> types)
        -> absl::StatusOr<std::vector<BufferView>> {
      SLUICE_RETURN_IF_ERROR(CheckOutputs(ports, inputs, types, outputs));
      return std::vector(outputs.begin(), outputs.end());
    };
    return RunInTurn([&] { return runner.Run(views, place, options); });
  }
  SLUICE_RETURN_IF_ERROR(arguments::CheckNoSizes(options.sizes));
  SLUICE_ASSIGN_OR_RETURN(const ReadyPlanPtr* plan,
                          shared->PlanOf(options.entry_point));
  const PlanSummary& ports = (*plan)->summary;
  SLUICE_RETURN_IF_ERROR(
      arguments::CheckBuffers("input", ports.inputs, inputs, shared->device));
  SLUICE_RETURN_IF_ERROR(
      CheckOutputs(ports.inputs, inputs, ports.outputs, outputs));
  return RunInTurn(
      [&] { return instance.Run(*plan, inputs, outputs, options); });
}

absl::Status Session::State::Save(const std::filesystem::path& path,
                                  Listed listed) {
  return WithPeers(collectives::Occasion::kSave, [&]() -> absl::Status {
    SLUICE_ASSIGN_OR_RETURN(const std::vector<NamedType> variables,
                            listed
                                ? checkpoint::Listed(shared->variables, *listed)
                                : shared->variables);
    return InTurn([&] {
      if (instance.variable_state() == VariableState::kUndefined) {
        return FailedPrecondition(
            "no checkpoint is saved, for the latest run failed and left "
            "the variables undefined");
      }
      if (replica != nullptr) return replica->Save(variables, path);
      return checkpoint::Save(
          variables,
          [&](int index) { return instance.Read(variables[index].name); },
          path);
    });
  });
}

absl::StatusOr<std::vector<std::string>> Session::State::Load(
    const std::filesystem::path& path, Listed listed) {
  std::vector<std::string> names;
  SLUICE_RETURN_IF_ERROR(
      WithPeers(collectives::Occasion::kLoad, [&]() -> absl::Status {
        const int index = shared->replication.index;
        SLUICE_ASSIGN_OR_RETURN(
            const std::vector<NamedArray> values,
            listed
                ? checkpoint::OpenPart(shared->variables, *listed, path, index)
                : checkpoint::Open(shared->variables, path, index));
        for (const NamedArray& value : values) names.push_back(value.name);
        return InTurn([&] {
          if (replica != nullptr)
            SLUICE_RETURN_IF_ERROR(replica->peers()
                                       .Agree({collectives::Occasion::kLoad})
                                       .status());
          for (const auto& [name, array] : values)
            SLUICE_RETURN_IF_ERROR(Write(name, array));
          if (values.size() == shared->variables.size())
            instance.set_variable_state(VariableState::kWholeRun);
          return absl::OkStatus();
        });
      }));
  return names;
}

}  // namespace sluice

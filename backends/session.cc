#include "sluice/backends/session.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session/arguments.h"
#include "sluice/backends/session/checkpoint.h"
#include "sluice/backends/session/family_runner.h"
#include "sluice/backends/session/float_mode.h"
#include "sluice/backends/session/instance.h"
#include "sluice/backends/session/named_tensors.h"
#include "sluice/backends/session/open_backend.h"
#include "sluice/backends/session/planning.h"
#include "sluice/backends/session/replica.h"
#include "sluice/backends/session/replica_setup.h"
#include "sluice/backends/session/session_factory.h"
#include "sluice/backends/session/shared_session.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

absl::Status CheckNoSizes(const Sizes& sizes) {
  if (sizes.empty()) return absl::OkStatus();
  return InvalidArgument("a Program has one size, so it has no size ",
                         Quoted(sizes.begin()->first));
}

}  // namespace

Outputs::Outputs(std::vector<NamedArray> arrays) : arrays_(std::move(arrays)) {}

absl::StatusOr<Array> Outputs::Find(std::string_view name) const {
  const auto found = std::ranges::find(arrays_, name, &NamedArray::name);
  if (found != arrays_.end()) return found->array;
  std::vector<NamedType> known;
  known.reserve(arrays_.size());
  for (const NamedArray& output : arrays_) known.push_back({output.name});
  return arguments::IndexOf("output", known, name).status();
}

struct Session::State {
  // The contents of its variables are undefined.
  static absl::StatusOr<std::unique_ptr<State>> Allocate(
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
      state->replica =
          std::make_unique<Replica>(common.replication, *cluster,
                                    common.replica_timeout, state->instance);
    }
    SLUICE_RETURN_IF_ERROR(state->instance.Allocate(
        state->shared->StoredVariables(), state->shared->room));
    for (const auto& [name, plan] : std::views::reverse(state->shared->plans)) {
      SLUICE_RETURN_IF_ERROR(state->instance.Select(plan));
    }
    return state;
  }

  static absl::StatusOr<Session> Start(const auto& source,
                                       const SessionOptions& options,
                                       std::shared_ptr<Backend> backend) {
    const DefaultFloatMode mode;
    SLUICE_ASSIGN_OR_RETURN(
        SharedSession::Created created,
        SharedSession::Create(source, options, std::move(backend)));
    SLUICE_ASSIGN_OR_RETURN(std::unique_ptr<State> state,
                            Allocate(std::move(created.shared), options.arena));
    for (const Graph::Data& variable : created.variables) {
      SLUICE_RETURN_IF_ERROR(state->Write(variable.name, variable.array));
    }
    return Finish(std::move(state));
  }

  // A session that fails to be made has no number among the replicas.
  static Session Finish(std::unique_ptr<State> state) {
    if (state->replica != nullptr)
      state->replica->peers().Enrol(state->shared->program_digest);
    return Session(std::move(state));
  }

  State(std::shared_ptr<const SharedSession> common,
        const std::optional<BufferView>& arena)
      : shared(std::move(common)),
        instance(shared->backend->allocator(), shared->plans.at(""), arena) {
    if (const std::optional<SizeSpace>& space = shared->space)
      family.emplace(*shared, *space, instance);
  }

  // Does `work` once no other call is under way.
  absl::Status InTurn(absl::FunctionRef<absl::Status()> work) {
    const std::thread::id self = std::this_thread::get_id();
    if (holder.load(std::memory_order_relaxed) == self) {
      return FailedPrecondition(
          "a stream's callback cannot call the session that is running it");
    }
    const std::scoped_lock lock(mutex);
    holder.store(self, std::memory_order_relaxed);
    const absl::Cleanup leave = [&] {
      holder.store({}, std::memory_order_relaxed);
    };
    const DefaultFloatMode mode;
    return work();
  }

  absl::Status RunInTurn(absl::FunctionRef<absl::Status()> run) {
    return InTurn([&] {
      instance.probes().Clear();
      return run();
    });
  }

  // As InTurn, for work that gives a value.
  template <typename T>
  absl::StatusOr<T> GetInTurn(absl::FunctionRef<absl::StatusOr<T>()> work) {
    absl::StatusOr<T> result;
    SLUICE_RETURN_IF_ERROR(InTurn([&] { return (result = work()).status(); }));
    return result;
  }

  // For such work.
  absl::Status Write(const std::string& variable, const Array& value) {
    return replica != nullptr ? replica->Write(variable, value)
                              : instance.Write(variable, value);
  }

  absl::Status WriteAll(absl::Span<const NamedArray> values) {
    for (const auto& [name, array] : values)
      SLUICE_RETURN_IF_ERROR(Write(name, array));
    if (values.size() == shared->variables.size())
      instance.set_variable_state(VariableState::kWholeRun);
    return absl::OkStatus();
  }

  // Does what all replicas must do together, if `is_joint`. Should it fail
  // before they have met, the others learn why.
  absl::Status WithPeers(bool is_joint, collectives::Occasion occasion,
                         absl::FunctionRef<absl::Status()> work) {
    if (!is_joint || holder == std::this_thread::get_id()) return work();
    collectives::Peers& peers = replica->peers();
    const std::scoped_lock turn(peers.cluster());
    const int64_t votes = peers.votes();
    absl::Status status = work();
    if (!status.ok() && peers.votes() == votes)
      peers.Vote({.occasion = occasion, .failure = status}).IgnoreError();
    return status;
  }

  absl::Status RunWithPeers(const RunOptions& options,
                            absl::FunctionRef<absl::Status()> run) {
    const std::string& name = options.entry_point;
    // The others may mean one with collectives by a name that is wrong here.
    const bool is_joint =
        !shared->communicating.empty() &&
        (shared->communicating.contains(name) ||
         (!name.empty() &&
          std::ranges::count(shared->entry_points, name) == 0));
    return WithPeers(is_joint, collectives::Occasion::kRun, run);
  }

  // All the variables, or those that are `listed`.
  absl::Status Save(const std::filesystem::path& path,
                    std::optional<absl::Span<const std::string>> listed) {
    return WithPeers(
        replica != nullptr, collectives::Occasion::kSave,
        [&]() -> absl::Status {
          SLUICE_ASSIGN_OR_RETURN(
              const std::vector<NamedType> variables,
              listed ? checkpoint::Listed(shared->variables, *listed)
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

  // Returns the names of those that it has loaded.
  absl::StatusOr<std::vector<std::string>> Load(
      const std::filesystem::path& path,
      std::optional<absl::Span<const std::string>> listed) {
    std::vector<std::string> names;
    SLUICE_RETURN_IF_ERROR(WithPeers(
        replica != nullptr, collectives::Occasion::kLoad,
        [&]() -> absl::Status {
          const int index = shared->replication.index;
          SLUICE_ASSIGN_OR_RETURN(
              const std::vector<NamedArray> values,
              listed ? checkpoint::OpenPart(shared->variables, *listed, path,
                                            index)
                     : checkpoint::Open(shared->variables, path, index));
          for (const NamedArray& value : values) names.push_back(value.name);
          return InTurn([&] {
            if (replica != nullptr)
              SLUICE_RETURN_IF_ERROR(replica->peers()
                                         .Agree({collectives::Occasion::kLoad})
                                         .status());
            return WriteAll(values);
          });
        }));
    return names;
  }

  absl::Status Run(absl::Span<const NamedArray> inputs,
                   const RunOptions& options, std::vector<NamedArray>& results);
  absl::Status RunInto(absl::Span<const BufferView> inputs,
                       absl::Span<const BufferView> outputs,
                       const RunOptions& options);

  absl::Status CheckOutputs(absl::Span<const NamedType> input_ports,
                            absl::Span<const BufferView> inputs,
                            absl::Span<const NamedType> ports,
                            absl::Span<const BufferView> outputs) const {
    SLUICE_RETURN_IF_ERROR(
        arguments::CheckBuffers("output", ports, outputs, shared->device));
    return arguments::CheckDisjoint(input_ports, inputs, ports, outputs,
                                    instance.callers_arena());
  }

  CachedRuns* caches() { return family ? family->caches() : nullptr; }

  std::shared_ptr<const SharedSession> shared;  // Outlives the instance.
  Instance instance;
  std::unique_ptr<Replica> replica;  // If there are others.
  std::optional<FamilyRunner> family;
  std::mutex mutex;
  std::atomic<std::thread::id> holder;  // Of the mutex.
};

absl::StatusOr<Session> SessionFactory::Create(
    const Program& program, const SessionOptions& options,
    std::shared_ptr<Backend> backend) {
  return Session::State::Start(program, options, std::move(backend));
}

absl::StatusOr<Session> SessionFactory::Create(
    const ProgramFamily& family, const SessionOptions& options,
    std::shared_ptr<Backend> backend) {
  SLUICE_ASSIGN_OR_RETURN(
      Session session,
      Session::State::Start(family, options, std::move(backend)));
  // With bounds, the weights are loaded now, as those of a Program are.
  const std::optional<SizeSpace>& space = session.state_->shared->space;
  if (space && space->is_bounded())
    SLUICE_RETURN_IF_ERROR(session.Prepare(space->Extremes().front()).status());
  return session;
}

absl::StatusOr<lowering::Plan> SessionFactory::Plan(
    const Program& program, const SessionOptions& options,
    lowering::LowerOptions how, lowering::Target* target) {
  SLUICE_ASSIGN_OR_RETURN(how.replication, ReplicationFor(program, options));
  if (target != nullptr)
    return LowerFor(*target, program, options, std::move(how));
  SLUICE_ASSIGN_OR_RETURN(const auto backend, OpenBackend(options));
  return LowerFor(backend->target(), program, options, std::move(how));
}

absl::StatusOr<Session> Session::Create(const Program& program,
                                        const SessionOptions& options) {
  SLUICE_ASSIGN_OR_RETURN(auto backend, OpenBackend(options));
  return SessionFactory::Create(program, options, std::move(backend));
}

absl::StatusOr<Session> Session::Create(const ProgramFamily& family,
                                        const SessionOptions& options) {
  SLUICE_ASSIGN_OR_RETURN(auto backend, OpenBackend(options));
  return SessionFactory::Create(family, options, std::move(backend));
}

absl::StatusOr<MemoryReport> Session::PlanMemory(const Program& program,
                                                 const SessionOptions& options,
                                                 bool explain) {
  SLUICE_ASSIGN_OR_RETURN(const auto backend, OpenBackend(options));
  SLUICE_ASSIGN_OR_RETURN(PlanSet set,
                          LowerEntryPoints(backend->target(), program, options,
                                           {.explain = explain}));
  return std::move(set.memory);
}

absl::StatusOr<MemoryReport> Session::PlanMemory(const ProgramFamily& family,
                                                 const SessionOptions& options,
                                                 bool explain) {
  SLUICE_ASSIGN_OR_RETURN(const auto backend, OpenBackend(options));
  SLUICE_ASSIGN_OR_RETURN(const SizeSpace space,
                          SizeSpace::Create(family, options.bounds));
  backend->ExpectManySizes();
  return MemoryOfFamily(backend->target(), space, options,
                        {.explain = explain});
}

Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

Device Session::device() const { return state_->shared->device; }

const MemoryReport& Session::memory() const {
  return state_->shared->summary.memory;
}

absl::Span<const NamedType> Session::inputs() const {
  return state_->shared->summary.inputs;
}

absl::Span<const NamedType> Session::outputs() const {
  return state_->shared->summary.outputs;
}

absl::Span<const NamedType> Session::variables() const {
  return state_->shared->variables;
}

absl::Span<const NamedType> Session::input_streams() const {
  return state_->shared->summary.input_streams;
}

absl::Span<const NamedType> Session::output_streams() const {
  return state_->shared->summary.output_streams;
}

absl::Span<const std::string> Session::entry_points() const {
  return state_->shared->entry_points;
}

VariableState Session::variable_state() const {
  return state_->instance.variable_state();
}

absl::StatusOr<PlanSummary> Session::Prepare(const Sizes& sizes,
                                             std::string_view entry_point) {
  if (std::optional<FamilyRunner>& family = state_->family) {
    FamilyRunner& runner = *family;
    return state_->GetInTurn<PlanSummary>(
        [&] { return runner.Prepare(sizes, entry_point); });
  }
  SLUICE_RETURN_IF_ERROR(CheckNoSizes(sizes));
  SLUICE_ASSIGN_OR_RETURN(const ReadyPlanPtr* plan,
                          state_->shared->PlanOf(entry_point));
  return (*plan)->summary;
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
  SLUICE_RETURN_IF_ERROR(CheckNoSizes(options.sizes));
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

absl::StatusOr<Outputs> Session::Run(absl::Span<const NamedArray> inputs,
                                     const RunOptions& options) {
  std::vector<NamedArray> results;
  SLUICE_RETURN_IF_ERROR(state_->RunWithPeers(
      options, [&] { return state_->Run(inputs, options, results); }));
  return Outputs(std::move(results));
}

absl::Status Session::RunInto(absl::Span<const BufferView> inputs,
                              absl::Span<const BufferView> outputs,
                              const RunOptions& options) {
  return state_->RunWithPeers(
      options, [&] { return state_->RunInto(inputs, outputs, options); });
}

absl::StatusOr<Array> Session::ReadVariable(std::string_view name) {
  SLUICE_ASSIGN_OR_RETURN(const int index,
                          arguments::IndexOf("variable", variables(), name));
  Replica* replica = state_->replica.get();
  if (replica == nullptr || !replica->IsSharded(name))
    return state_->GetInTurn<Array>(
        [&] { return state_->instance.Read(name); });
  const std::scoped_lock turn(replica->peers().cluster());
  return state_->GetInTurn<Array>(
      [&] { return replica->Gather(variables()[index]); });
}

absl::Status Session::WriteVariable(std::string_view name, const Array& value) {
  SLUICE_ASSIGN_OR_RETURN(const int index,
                          arguments::IndexOf("variable", variables(), name));
  SLUICE_RETURN_IF_ERROR(
      arguments::CheckType("variable", variables()[index], value.type()));
  return state_->InTurn(
      [&] { return state_->Write(variables()[index].name, value); });
}

absl::StatusOr<std::vector<Array>> Session::Watched(std::string_view name) {
  return state_->GetInTurn<std::vector<Array>>(
      [&] { return state_->instance.probes().Watched(name); });
}

absl::Status Session::SaveCheckpoint(const std::filesystem::path& path) {
  return state_->Save(path, std::nullopt);
}

absl::Status Session::SavePartialCheckpoint(
    const std::filesystem::path& path, absl::Span<const std::string> names) {
  return state_->Save(path, names);
}

absl::Status Session::LoadCheckpoint(const std::filesystem::path& path) {
  return state_->Load(path, std::nullopt).status();
}

absl::StatusOr<std::vector<std::string>> Session::LoadPartialCheckpoint(
    const std::filesystem::path& path, absl::Span<const std::string> names) {
  return state_->Load(path, names);
}

int64_t Session::cache_length() const {
  return state_->caches() != nullptr ? state_->caches()->kept_length() : 0;
}

absl::Status Session::TruncateCaches(int64_t length) {
  CachedRuns* caches = state_->caches();
  if (caches == nullptr || !caches->definition().are_kept) {
    return FailedPrecondition(
        "the session keeps no caches; see OnnxOptions::keep_caches");
  }
  return state_->InTurn([&] { return caches->Truncate(length); });
}

absl::StatusOr<Session> Session::Fork(const std::optional<BufferView>& arena) {
  return state_->GetInTurn<Session>([&]() -> absl::StatusOr<Session> {
    SLUICE_ASSIGN_OR_RETURN(std::unique_ptr<State> fork,
                            State::Allocate(state_->shared, arena));
    for (const NamedType& variable : variables()) {
      SLUICE_ASSIGN_OR_RETURN(const Array value,
                              state_->instance.Read(variable.name));
      SLUICE_RETURN_IF_ERROR(fork->instance.Write(variable.name, value));
    }
    if (fork->replica != nullptr)
      fork->replica->CopyDigestsFrom(*state_->replica);
    fork->instance.set_variable_state(variable_state());
    if (fork->caches() != nullptr)
      SLUICE_RETURN_IF_ERROR(fork->caches()->CopyFrom(*state_->caches()));
    return State::Finish(std::move(fork));
  });
}

}  // namespace sluice

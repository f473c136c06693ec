#include "sluice/backends/session.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session/arguments.h"
#include "sluice/backends/session/family/family_runner.h"
#include "sluice/backends/session/float_mode.h"
#include "sluice/backends/session/open_backend.h"
#include "sluice/backends/session/planning.h"
#include "sluice/backends/session/replicas/replica.h"
#include "sluice/backends/session/replicas/replica_setup.h"
#include "sluice/backends/session/session_factory.h"
#include "sluice/backends/session/shared_session.h"
#include "sluice/backends/session/state.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {

Outputs::Outputs(std::vector<NamedArray> arrays) : arrays_(std::move(arrays)) {}

absl::StatusOr<Array> Outputs::Find(std::string_view name) const {
  const auto found = std::ranges::find(arrays_, name, &NamedArray::name);
  if (found != arrays_.end()) return found->array;
  std::vector<NamedType> known;
  known.reserve(arrays_.size());
  for (const NamedArray& output : arrays_) known.push_back({output.name});
  return arguments::IndexOf("output", known, name).status();
}

absl::StatusOr<Session> SessionFactory::Create(
    const Program& program, const SessionOptions& options,
    std::shared_ptr<Backend> backend) {
  const DefaultFloatMode mode;
  SLUICE_ASSIGN_OR_RETURN(
      SharedSession::Created created,
      SharedSession::Create(program, options, std::move(backend)));
  return Session::State::Start(std::move(created), options.arena);
}

absl::StatusOr<Session> SessionFactory::Create(
    const ProgramFamily& family, const SessionOptions& options,
    std::shared_ptr<Backend> backend) {
  const DefaultFloatMode mode;
  SLUICE_ASSIGN_OR_RETURN(
      SharedSession::Created created,
      SharedSession::Create(family, options, std::move(backend)));
  SLUICE_ASSIGN_OR_RETURN(
      Session session,
      Session::State::Start(std::move(created), options.arena));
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
  SLUICE_RETURN_IF_ERROR(arguments::CheckNoSizes(sizes));
  SLUICE_ASSIGN_OR_RETURN(const ReadyPlanPtr* plan,
                          state_->shared->PlanOf(entry_point));
  return (*plan)->summary;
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
  return state_->GetInTurn<Session>([&] { return state_->Fork(arena); });
}

}  // namespace sluice

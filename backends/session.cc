#include "sluice/backends/session.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "sluice/backends/kernel/binding.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session/arguments.h"
#include "sluice/backends/session/checkpoint.h"
#include "sluice/backends/session/executable.h"
#include "sluice/backends/session/float_mode.h"
#include "sluice/backends/session/host_link.h"
#include "sluice/backends/session/instance.h"
#include "sluice/backends/session/one_step.h"
#include "sluice/backends/session/open_backend.h"
#include "sluice/backends/session/session_factory.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

std::vector<NamedType> NamedTypes(const std::vector<HostStream>& streams,
                                  bool inputs) {
  std::vector<NamedType> types;
  for (const HostStream& stream : streams) {
    if (stream.is_input == inputs) types.push_back({stream.name, stream.type});
  }
  return types;
}

// What a session and its forks have in common.
struct Family {
  std::shared_ptr<Backend> backend;
  Device device;
  MemoryReport memory;
  std::vector<NamedType> inputs;
  std::vector<NamedType> outputs;
  std::vector<NamedType> variables;
  std::vector<HostStream> streams;
  bool is_one_step = false;
  std::vector<NamedType> input_streams = NamedTypes(streams, true);
  std::vector<NamedType> output_streams = NamedTypes(streams, false);
};

std::vector<NamedType> NamedTypes(const std::vector<lowering::Port>& ports) {
  std::vector<NamedType> types;
  types.reserve(ports.size());
  for (const lowering::Port& port : ports) {
    types.push_back({port.name, port.type});
  }
  return types;
}

absl::StatusOr<lowering::Plan> LowerFor(lowering::Target& target,
                                        const Program& program,
                                        const SessionOptions& options,
                                        lowering::LowerOptions how) {
  const DefaultFloatMode mode;  // For folding.
  std::optional<int64_t> budget = options.memory_budget;
  if (budget.value_or(0) < 0) {
    return InvalidArgument("the memory budget must not be negative, but is ",
                           *budget);
  }
  if (options.total_memory.value_or(0) < 0) {
    return InvalidArgument("the total memory must not be negative, but is ",
                           *options.total_memory);
  }
  if (options.arena.has_value()) {
    SLUICE_RETURN_IF_ERROR(arguments::CheckArena(*options.arena, options.device,
                                                 target.alignment(), 0));
    const int64_t bytes = options.arena->type().byte_size();
    budget = std::min(bytes, budget.value_or(bytes));
  }
  how.effort = options.effort;
  how.memory_budget = budget;
  how.allow_splitting = options.allow_splitting;
  how.total_memory = options.total_memory;
  SLUICE_ASSIGN_OR_RETURN(lowering::Plan plan,
                          lowering::Lower(program, target, how));
  plan.memory.staging_bytes = target.StagingBytes(plan);
  if (plan.memory.staging_bytes > scheduler::kMaxTotalBytes / 4) {
    return ResourceExhausted("the streams need more than 2^60 bytes");
  }
  return plan;
}

// The address to give a backend: null if it is to allocate the arena itself.
absl::StatusOr<void*> ArenaAddress(const std::optional<BufferView>& arena,
                                   const Family& family) {
  if (!arena.has_value()) return nullptr;
  SLUICE_RETURN_IF_ERROR(arguments::CheckArena(
      *arena, family.device, family.backend->target().alignment(),
      family.memory.arena_bytes));
  return arena->mutable_data();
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

  // The rest are for such work.

  absl::Status Run(absl::Span<const BufferView> inputs,
                   absl::Span<const BufferView> outputs,
                   const RunOptions& options) {
    SLUICE_RETURN_IF_ERROR(host.Begin(options));
    if (options.trace != nullptr) *options.trace = {};
    // A user's kernel may throw, and so may the heap.
    absl::Cleanup if_unwinding = [&] {
      variable_state.store(VariableState::kUndefined,
                           std::memory_order_relaxed);
      host.End().IgnoreError();
      host.TakeException();
    };
    absl::Status status;
    if (needs_load) {
      status = instance->executable().Load(host);
      needs_load = !status.ok() || host.state() != VariableState::kWholeRun;
    }
    if (!needs_load) {
      needs_store = true;
      status = instance->executable().Run(inputs, outputs, host);
    }
    std::move(if_unwinding).Cancel();
    variable_state.store(
        status.ok() && !needs_load ? host.state() : VariableState::kUndefined,
        std::memory_order_relaxed);
    status.Update(host.End());
    if (options.trace != nullptr) {
      std::ranges::stable_sort(options.trace->events, {},
                               &Trace::Event::start_ns);
    }
    if (const std::exception_ptr thrown = host.TakeException())
      std::rethrow_exception(thrown);
    return status;
  }

  absl::Status Store() {
    if (!needs_store) return absl::OkStatus();
    absl::Status status = instance->executable().Store(host);
    needs_store = !status.ok();
    if (needs_store) {
      variable_state.store(VariableState::kUndefined,
                           std::memory_order_relaxed);
    }
    return status;
  }

  absl::StatusOr<Array> Read(int variable) {
    SLUICE_RETURN_IF_ERROR(Store());
    SLUICE_ASSIGN_OR_RETURN(Array value,
                            Array::Zeros(family->variables[variable].type));
    SLUICE_RETURN_IF_ERROR(
        instance->executable().ReadVariable(variable, value.mutable_bytes()));
    return value;
  }

  absl::Status Write(int variable, const Array& value) {
    // Else the next load would undo what runs did to the other variables, and
    // the next store would undo this write.
    SLUICE_RETURN_IF_ERROR(Store());
    needs_load = true;
    return instance->executable().WriteVariable(variable, value);
  }

  std::shared_ptr<const Family> family;  // Outlives the instance.
  std::unique_ptr<Instance> instance;
  std::optional<BufferView> callers_arena;

  std::mutex mutex;
  std::atomic<std::thread::id> holder;  // Of the mutex.
  std::atomic<VariableState> variable_state = VariableState::kWholeRun;
  HostLink host;
  bool needs_load = true;
  bool needs_store = false;
};

absl::StatusOr<Session> SessionFactory::Create(
    const Program& program, const SessionOptions& options,
    std::shared_ptr<Backend> backend) {
  SLUICE_ASSIGN_OR_RETURN(lowering::Plan plan,
                          LowerFor(backend->target(), program, options, {}));
  SLUICE_RETURN_IF_ERROR(internal::CheckKernels(program, options.kernels));
  // The allocator would keep what the search has freed.
  if (options.total_memory) malloc_trim(0);
  auto state = std::make_unique<Session::State>();
  state->family = std::make_shared<Family>(
      Family{std::move(backend), options.device, plan.memory,
             NamedTypes(plan.inputs), NamedTypes(plan.outputs),
             NamedTypes(plan.variables), plan.streams, IsOneStep(program)});
  SLUICE_RETURN_IF_ERROR(
      state->host.Open(plan.streams, state->family->is_one_step));
  state->callers_arena = options.arena;
  const DefaultFloatMode mode;
  SLUICE_ASSIGN_OR_RETURN(void* arena,
                          ArenaAddress(options.arena, *state->family));
  SLUICE_ASSIGN_OR_RETURN(
      state->instance,
      Instance::Create(*state->family->backend, std::move(plan),
                       options.kernels, arena));
  return Session(std::move(state));
}

absl::StatusOr<lowering::Plan> SessionFactory::Plan(
    const Program& program, const SessionOptions& options,
    lowering::LowerOptions how, lowering::Target* target) {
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

absl::StatusOr<MemoryReport> Session::PlanMemory(const Program& program,
                                                 const SessionOptions& options,
                                                 bool explain) {
  SLUICE_ASSIGN_OR_RETURN(
      lowering::Plan plan,
      SessionFactory::Plan(program, options, {.explain = explain}));
  return std::move(plan.memory);
}

Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

Device Session::device() const { return state_->family->device; }
const MemoryReport& Session::memory() const { return state_->family->memory; }

absl::Span<const NamedType> Session::inputs() const {
  return state_->family->inputs;
}
absl::Span<const NamedType> Session::outputs() const {
  return state_->family->outputs;
}
absl::Span<const NamedType> Session::variables() const {
  return state_->family->variables;
}
absl::Span<const NamedType> Session::input_streams() const {
  return state_->family->input_streams;
}
absl::Span<const NamedType> Session::output_streams() const {
  return state_->family->output_streams;
}

VariableState Session::variable_state() const { return state_->variable_state; }

absl::StatusOr<Outputs> Session::Run(absl::Span<const NamedArray> inputs,
                                     const RunOptions& options) {
  SLUICE_ASSIGN_OR_RETURN(const std::vector<BufferView> input_views,
                          arguments::InputsByName(this->inputs(), inputs));
  std::vector<NamedArray> results;
  std::vector<BufferView> output_views;
  for (const NamedType& port : outputs()) {
    absl::StatusOr<Array> array = Array::Zeros(port.type);
    if (!array.ok()) {
      return Annotate(array.status(), "output ", Quoted(port.name));
    }
    output_views.push_back(BufferView::Writing(*array));
    results.push_back({port.name, *std::move(array)});
  }
  SLUICE_RETURN_IF_ERROR(RunInto(input_views, output_views, options));
  return Outputs(std::move(results));
}

absl::Status Session::RunInto(absl::Span<const BufferView> inputs,
                              absl::Span<const BufferView> outputs,
                              const RunOptions& options) {
  const Family& family = *state_->family;
  SLUICE_RETURN_IF_ERROR(
      arguments::CheckBuffers("input", family.inputs, inputs, family.device));
  SLUICE_RETURN_IF_ERROR(arguments::CheckBuffers("output", family.outputs,
                                                 outputs, family.device));
  SLUICE_RETURN_IF_ERROR(arguments::CheckDisjoint(
      family.inputs, inputs, family.outputs, outputs, state_->callers_arena));
  return state_->InTurn([&] { return state_->Run(inputs, outputs, options); });
}

absl::StatusOr<Array> Session::ReadVariable(std::string_view name) {
  SLUICE_ASSIGN_OR_RETURN(const int index,
                          arguments::IndexOf("variable", variables(), name));
  absl::StatusOr<Array> value;
  SLUICE_RETURN_IF_ERROR(
      state_->InTurn([&] { return (value = state_->Read(index)).status(); }));
  return value;
}

absl::Status Session::WriteVariable(std::string_view name, const Array& value) {
  SLUICE_ASSIGN_OR_RETURN(const int index,
                          arguments::IndexOf("variable", variables(), name));
  SLUICE_RETURN_IF_ERROR(
      arguments::CheckType("variable", variables()[index], value.type()));
  return state_->InTurn([&] { return state_->Write(index, value); });
}

absl::Status Session::SaveCheckpoint(const std::filesystem::path& path) {
  return state_->InTurn([&] {
    if (variable_state() == VariableState::kUndefined) {
      return FailedPrecondition(
          "no checkpoint is saved, for the latest run failed and left the ",
          "variables undefined");
    }
    return checkpoint::Save(
        variables(), [&](int index) { return state_->Read(index); }, path);
  });
}

absl::Status Session::LoadCheckpoint(const std::filesystem::path& path) {
  SLUICE_ASSIGN_OR_RETURN(const std::vector<Array> values,
                          checkpoint::Open(variables(), path));
  return state_->InTurn([&] {
    for (int index = 0; index < values.size(); ++index) {
      SLUICE_RETURN_IF_ERROR(state_->Write(index, values[index]));
    }
    state_->variable_state.store(VariableState::kWholeRun,
                                 std::memory_order_relaxed);
    return absl::OkStatus();
  });
}

absl::StatusOr<Session> Session::Fork(const std::optional<BufferView>& arena) {
  SLUICE_ASSIGN_OR_RETURN(void* address, ArenaAddress(arena, *state_->family));
  auto fork = std::make_unique<State>();
  fork->family = state_->family;
  fork->callers_arena = arena;
  SLUICE_RETURN_IF_ERROR(
      fork->host.Open(fork->family->streams, fork->family->is_one_step));
  const auto copy = [&]() -> absl::Status {
    SLUICE_ASSIGN_OR_RETURN(fork->instance, state_->instance->Fork(address));
    for (int index = 0; index < variables().size(); ++index) {
      SLUICE_ASSIGN_OR_RETURN(const Array value, state_->Read(index));
      SLUICE_RETURN_IF_ERROR(fork->Write(index, value));
    }
    fork->variable_state = variable_state();
    return absl::OkStatus();
  };
  SLUICE_RETURN_IF_ERROR(state_->InTurn(copy));
  return Session(std::move(fork));
}

}  // namespace sluice

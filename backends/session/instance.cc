#include "sluice/backends/session/instance.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "sluice/backends/collectives/vote.h"
#include "sluice/backends/session/arguments.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

// Where the positions from `start` on along `axis` lie.
StridedBytes PartOf(const VariableStore::Place& place, int axis,
                    int64_t start) {
  const Shape& shape = place.type.shape;
  if (shape.empty() || place.type.element_count() == 0) return {place.address};
  const int64_t count = ElementCount({shape.begin(), shape.begin() + axis});
  const int64_t stride = place.type.byte_size() / count;
  return {place.address + stride / shape[axis] * start, count, stride};
}

}  // namespace

Instance::Instance(const Allocator& allocator, ReadyPlanPtr home,
                   std::optional<BufferView> callers_arena)
    : allocator_(allocator),
      home_(std::move(home)),
      callers_arena_(std::move(callers_arena)) {}

absl::Status Instance::Allocate(absl::Span<const NamedType> variables,
                                Room room) {
  SLUICE_RETURN_IF_ERROR(allocator_.CheckRoom(
      VariableStore::Bytes(allocator_, variables) + room.rest_bytes +
      (callers_arena_ ? 0 : room.arena_bytes)));
  SLUICE_RETURN_IF_ERROR(Reserve(room));
  SLUICE_ASSIGN_OR_RETURN(variables_,
                          VariableStore::Create(allocator_, variables));
  return absl::OkStatus();
}

absl::Status Instance::Reserve(Room room) {
  // The old memory goes first, so that both are never held.
  const auto grow = [&](Allocation& memory, int64_t& bytes, int64_t needed,
                        std::string_view purpose) -> absl::Status {
    if (needed <= bytes) return absl::OkStatus();
    bindings_.clear();
    memory = nullptr;
    bytes = -1;
    SLUICE_ASSIGN_OR_RETURN(memory, allocator_.Allocate(needed, purpose));
    bytes = needed;
    return absl::OkStatus();
  };
  SLUICE_RETURN_IF_ERROR(
      callers_arena_
          ? arguments::CheckArena(*callers_arena_, callers_arena_->device(),
                                  allocator_.alignment(), room.arena_bytes)
          : grow(arena_, room_.arena_bytes, room.arena_bytes, "the arena"));
  return grow(rest_, room_.rest_bytes, room.rest_bytes,
              "results that are kept between runs");
}

const VariableStore::Place* Instance::Find(std::string_view variable) const {
  const VariableStore::Place* place = variables_.Find(variable);
  return place != nullptr ? place : caches_.Find(variable);
}

absl::StatusOr<Instance::Binding> Instance::Bind(
    const ReadyPlanPtr& plan) const {
  Addresses addresses = plan->weights.addresses;
  addresses[plan->arena.index()] =
      callers_arena_ ? static_cast<std::byte*>(callers_arena_->mutable_data())
                     : arena_.get();
  plan->rest.Place(rest_.get(), addresses);
  for (const lowering::Port& variable : plan->variables) {
    const VariableStore::Place* place = Find(variable.name);
    if (place == nullptr || place->type != variable.type) {
      return InvalidArgument(
          "every size must have the same variables, but ",
          Quoted(variable.name), " is ", variable.type, " at this one and ",
          place != nullptr ? place->type.ToString() : "missing", " at another");
    }
    addresses[variable.buffer.index()] = place->address;
  }
  SLUICE_ASSIGN_OR_RETURN(auto executable,
                          plan->code->Bind(std::move(addresses)));
  return Binding{plan, std::move(executable)};
}

absl::Status Instance::Store() {
  if (!needs_store_) return absl::OkStatus();
  absl::Status status =
      executable().Store(*host_);  // NOLINT(bugprone-unchecked-optional-access)
  needs_store_ = !status.ok();
  if (needs_store_) set_variable_state(VariableState::kUndefined);
  return status;
}

absl::Status Instance::Deselect() {
  SLUICE_RETURN_IF_ERROR(Store());
  host_.reset();
  needs_load_ = true;
  return absl::OkStatus();
}

absl::Status Instance::Select(const ReadyPlanPtr& plan) {
  if (host_ && bindings_.front().plan == plan) return absl::OkStatus();
  SLUICE_RETURN_IF_ERROR(Deselect());
  SLUICE_RETURN_IF_ERROR(DropEvicted());
  SLUICE_RETURN_IF_ERROR(
      Reserve({plan->summary.memory.arena_bytes, plan->rest.bytes()}));
  const auto known = std::ranges::find(bindings_, plan, &Binding::plan);
  if (known != bindings_.end()) {
    bindings_.splice(bindings_.begin(), bindings_, known);
  } else {
    if (bindings_.size() == kMostBindings) bindings_.pop_back();
    SLUICE_ASSIGN_OR_RETURN(Binding binding, Bind(plan));
    bindings_.push_front(std::move(binding));
  }
  const absl::Status status =
      host_.emplace().Open(plan->streams, plan->is_one_step);
  if (!status.ok()) host_.reset();
  return status;
}

absl::Status Instance::DropEvicted() {
  if (host_ && bindings_.front().plan->is_evicted)
    SLUICE_RETURN_IF_ERROR(Deselect());
  const Binding* selected = host_ ? &bindings_.front() : nullptr;
  bindings_.remove_if([&](const Binding& binding) {
    return &binding != selected && binding.plan->is_evicted;
  });
  return absl::OkStatus();
}

absl::Status Instance::Release() {
  SLUICE_RETURN_IF_ERROR(Deselect());
  bindings_.clear();
  arena_ = rest_ = nullptr;
  room_ = {-1, -1};
  return absl::OkStatus();
}

absl::Status Instance::AllocateCaches(absl::Span<const NamedType> caches) {
  SLUICE_RETURN_IF_ERROR(Deselect());
  bindings_.clear();
  caches_ = {};
  SLUICE_ASSIGN_OR_RETURN(caches_, VariableStore::Create(allocator_, caches));
  return absl::OkStatus();
}

absl::Status Instance::MeetPeers(const ReadyPlan::Communication& communication,
                                 std::string_view entry_point, HostLink& host) {
  absl::Status status =
      host.Meet(*peers_, {.plan = communication.digest,
                          .variables = variables_digest_,
                          .choice = collectives::ChecksumOf(entry_point),
                          .subject = "which entry point to run"});
  for (const ReplicaGroups groups : communication.groups) {
    if (status.ok() && allocator_.is_host())
      status = peers_->cluster().Connect(groups);
  }
  return status.ok() ? status : host.End(status);
}

absl::Status Instance::Run(const ReadyPlanPtr& plan,
                           absl::Span<const BufferView> inputs,
                           absl::Span<const BufferView> outputs,
                           const RunOptions& options) {
  SLUICE_RETURN_IF_ERROR(Select(plan));
  HostLink& host = *host_;  // NOLINT(bugprone-unchecked-optional-access)
  std::optional<RunOptions> probed;
  if (plan->has_probes) probed = probes_.Serving(options, plan->streams);
  SLUICE_RETURN_IF_ERROR(host.Begin(probed ? *probed : options));
  if (const auto& communication = plan->communication)
    SLUICE_RETURN_IF_ERROR(
        MeetPeers(*communication, options.entry_point, host));
  if (options.trace != nullptr) *options.trace = {};
  // A user's kernel may throw, and so may the heap.
  absl::Cleanup if_unwinding = [&] {
    set_variable_state(VariableState::kUndefined);
    host.End(absl::AbortedError("the run threw an exception")).IgnoreError();
    host.TakeException();
  };
  absl::Status status;
  if (needs_load_) {
    status = executable().Load(host);
    needs_load_ = !status.ok() || host.state() != VariableState::kWholeRun;
  }
  if (!needs_load_) {
    needs_store_ = true;
    status = executable().Run(inputs, outputs, host);
  }
  std::move(if_unwinding).Cancel();
  const bool has_run = status.ok() && !needs_load_;
  // The other replicas are in the run that this one has left out.
  if (status.ok() && !has_run && plan->communication)
    status = absl::CancelledError("the load-weights context was stopped");
  status = host.End(status);
  set_variable_state(has_run ? host.state() : VariableState::kUndefined);
  if (options.trace != nullptr) {
    std::ranges::stable_sort(options.trace->events, {},
                             &Trace::Event::start_ns);
  }
  if (const std::exception_ptr thrown = host.TakeException())
    std::rethrow_exception(thrown);
  return status;
}

absl::Status Instance::BeforeCopying() {
  return host_ ? Store() : Select(home_);
}

absl::StatusOr<Array> Instance::Read(std::string_view variable) {
  SLUICE_ASSIGN_OR_RETURN(Array value, Array::Zeros(Find(variable)->type));
  SLUICE_RETURN_IF_ERROR(ReadInto(variable, BufferView::Writing(value)));
  return value;
}

absl::Status Instance::ReadInto(std::string_view variable, const BufferView& to,
                                int axis) {
  SLUICE_RETURN_IF_ERROR(BeforeCopying());
  return executable().Download(
      PartOf(*Find(variable), axis, 0),
      absl::MakeSpan(static_cast<std::byte*>(to.mutable_data()),
                     to.type().byte_size()));
}

absl::Status Instance::Write(std::string_view variable, const Array& value,
                             int axis, int64_t start) {
  // Else the next load would undo what runs did to the other variables, and
  // the next store would undo this write.
  SLUICE_RETURN_IF_ERROR(BeforeCopying());
  needs_load_ = true;
  return executable().Upload(value, PartOf(*Find(variable), axis, start));
}

}  // namespace sluice

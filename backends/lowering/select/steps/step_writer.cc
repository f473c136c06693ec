#include "sluice/backends/lowering/select/steps/step_writer.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "sluice/backends/lowering/plan/access.h"
#include "sluice/backends/lowering/select/steps/expression.h"
#include "sluice/scheduler/lists.h"

namespace sluice::lowering {

SelectionState::SelectionState(const FlatProgram& program, Target& target,
                               bool adds_gates)
    : target(target), adds_gates(adds_gates), unpacked(program) {
  selection.arena = buffers.Add({Buffer::Kind::kArena});
  selection.streams = program.streams;
  for (int i = 0; i < program.streams.size(); ++i) {
    stream_positions[program.streams[i].name] = i;
  }
}

StepWriter StepWriter::At(Phase phase) const {
  Selection& selection = state_.selection;
  StepWriter writer(
      state_,
      phase == Phase::kSetup ? selection.on_constants : selection.on_variables,
      phase);
  writer.Begin({.name = task_.name, .is_ordered = task_.is_ordered});
  return writer;
}

void StepWriter::Begin(Task task) {
  task_ = std::move(task);
  written_.clear();
  if (phase_ == Phase::kRun || !task_.is_ordered) return;
  // An op that is computed ahead may be ordered after others that are.
  Event& last = state_.last_joins[phase_];
  std::vector<Event> all(draft_.steps.size() - last);
  std::iota(all.begin(), all.end(), last);
  task_.start = Join(std::move(all));
  last = std::max(last, task_.start);
}

Event StepWriter::End() {
  if (written_.size() > 1) written_ = {Join(std::move(written_))};
  return written_.empty() ? task_.start : written_[0];
}

Event StepWriter::AddBarrier(std::vector<Event> after) {
  draft_.steps.push_back(
      {.work = BarrierStep(), .after = std::move(after), .name = "barrier"});
  draft_.notes.emplace_back();
  return static_cast<Event>(draft_.steps.size()) - 1;
}

Event StepWriter::Join(std::vector<Event> events) {
  std::erase(events, kReady);
  scheduler::SortUnique(events);
  if (events.size() <= 1) return events.empty() ? kReady : events[0];
  return AddBarrier(std::move(events));
}

void StepWriter::Absorb(Event barrier) {
  std::vector<Step>& steps = draft_.steps;
  if (task_.start != barrier || steps.size() != barrier + 2) return;
  steps.back().after = std::move(steps[barrier].after);
  steps[barrier] = std::move(steps.back());
  steps.pop_back();
  draft_.notes[barrier] = std::move(draft_.notes.back());
  draft_.notes.pop_back();
  written_ = {barrier};
}

Event StepWriter::Gate(Event first, Event done) {
  const auto gate = static_cast<Event>(draft_.steps.size());
  for (Event i = first; i < gate; ++i) {
    if (draft_.notes[i].gate < 0) draft_.notes[i].gate = gate;
  }
  return AddBarrier(done != kReady ? std::vector{done} : std::vector<Event>());
}

BufferId StepWriter::AddBuffer(int64_t bytes, std::optional<TensorType> type,
                               bool outlasts) {
  if (outlasts) {
    return state_.buffers.Add({phase_ == Phase::kSetup
                                   ? Buffer::Kind::kPrepared
                                   : Buffer::Kind::kResident,
                               bytes, phase_});
  }
  const BufferId buffer = state_.buffers.Add({.bytes = bytes});
  draft_.temporaries.push_back({buffer, std::move(type)});
  return buffer;
}

View StepWriter::Allocate(const TensorType& type,
                          const std::vector<int64_t>& order) {
  const int64_t bytes = type.byte_size();
  // No step accesses an empty tensor, so any address will do for one.
  return DenseView({bytes == 0 ? state_.selection.arena
                               : AddBuffer(bytes, type, phase_ != Phase::kRun)},
                   type, order);
}

BufferId StepWriter::AllocateBytes(int64_t bytes) {
  return AddBuffer(bytes, std::nullopt, phase_ != Phase::kRun);
}

void StepWriter::WriteControl(Work work, int64_t workspace_bytes,
                              std::vector<Draft> bodies) {
  const BufferId arena = bodies[0].arena;
  Write(std::move(work), workspace_bytes).bodies = std::move(bodies);
  draft_.temporaries.push_back({arena});
}

Draft::Note& StepWriter::Write(Work work) {
  const std::optional<Needs> needs = state_.target.Query(work);
  CHECK(needs.has_value()) << "the target refused " << task_.name;
  return Write(std::move(work), needs->workspace_bytes);
}

Draft::Note& StepWriter::Write(Work work, int64_t workspace_bytes) {
  written_.push_back(static_cast<Event>(draft_.steps.size()));
  Step& step =
      draft_.steps.emplace_back(Step{.work = std::move(work),
                                     .workspace_bytes = workspace_bytes,
                                     .name = task_.name});
  if (task_.start != kReady) step.after = {task_.start};
  if (workspace_bytes > 0) {
    step.workspace = {AddBuffer(workspace_bytes, std::nullopt, false)};
  }
  absl::InlinedVector<Access, 8> accesses;
  ForEachAccess(step, [&](Address& address, ByteRange range, bool writes) {
    if (range.begin == range.end) return;
    accesses.push_back({address.buffer,
                        std::max<int64_t>(address.offset + range.begin, 0),
                        std::min(address.offset + range.end,
                                 state_.buffers[address.buffer].bytes),
                        writes});
  });
  return draft_.notes.emplace_back(
      Draft::Note{.accesses = {accesses.begin(), accesses.end()},
                  .origins = task_.origins,
                  .in_place = task_.in_place});
}

void StepWriter::Fence(const View& view, std::string name) {
  const BufferId buffer = view.address.buffer;
  Write(BarrierStep(), 0).accesses = {
      {buffer, 0, state_.buffers[buffer].bytes, true}};
  draft_.steps.back().name = std::move(name);
}

void StepWriter::Copy(const View& from, const View& to) {
  if (ElementCount(to.shape) == 0) return;
  Expression copy(state_.buffers, to.shape);
  const Term element = copy.Load(from);
  Write(std::move(copy).Finish(element, to));
}

View StepWriter::Clone(const View& view, const std::vector<int64_t>& order) {
  View clone = Allocate(view.type(), order);
  Copy(view, clone);
  return clone;
}

View StepWriter::Arranged(const View& view, const std::vector<int64_t>& order) {
  return HasOrder(view, order) ? DenseView(view.address, view.type(), order)
                               : Clone(view, order);
}

View DenseView(Address address, const TensorType& type,
               const std::vector<int64_t>& order) {
  return {address, type.dtype, type.shape,
          order.empty() ? RowMajorStrides(type.shape)
                        : DenseStrides(type.shape, order)};
}

std::vector<int64_t> ReshapedOrder(const View& view, const Shape& shape) {
  // Each axis takes the stride of the axis of `view` in which it begins.
  View like = {.shape = shape};
  int source = -1;
  int64_t reached = 1;
  int64_t dealt = 1;
  for (const int64_t extent : shape) {
    while (reached <= dealt && source + 1 < view.rank())
      reached *= view.shape[++source];
    const int64_t stride = std::abs(view.strides[source]);
    if (stride == 0) return {};
    like.strides.push_back(stride);
    dealt *= extent;
  }
  return AxisOrder(like);
}

}  // namespace sluice::lowering

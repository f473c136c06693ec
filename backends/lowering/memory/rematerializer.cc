#include "sluice/backends/lowering/memory/rematerializer.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "sluice/backends/lowering/memory/coalesce.h"
#include "sluice/backends/lowering/memory/cost.h"
#include "sluice/backends/lowering/plan/access.h"
#include "sluice/backends/lowering/plan/rounding.h"
#include "sluice/backends/lowering/plan/step_traits.h"
#include "sluice/scheduler/hazards.h"
#include "sluice/scheduler/lists.h"

namespace sluice::lowering {
namespace {

constexpr int32_t kAtTheEnd = std::numeric_limits<int32_t>::max();
// A buffer this small, such as a step counter, is cheap to copy or to keep, so
// it sets no deadline for repeats.
constexpr int64_t kTrivialBytes = 256;

void RenameBuffers(Step& step, Draft::Note& note,
                   const absl::flat_hash_map<BufferId, BufferId>& names) {
  bool renamed = false;
  auto rename = [&](BufferId& buffer) {
    const auto name = names.find(buffer);
    if (name == names.end()) return;
    buffer = name->second;
    renamed = true;
  };
  for (Access& access : note.accesses) rename(access.buffer);
  if (!renamed) return;
  // As a block, so that the steps inside a control step are reached too.
  Block block;
  block.steps.push_back(std::move(step));
  ForEachAccess(block, [&](Address& address, ByteRange, bool) {
    rename(address.buffer);
  });
  step = std::move(block.steps[0]);
}

// Whether running it again gives the same bits, as a pure step does.
bool IsRepeatable(const Work& work) {
  const auto* loop = std::get_if<LoopStep>(&work);
  if (loop == nullptr || !loop->slice) return TraitsOf(work).is_pure;
  return std::ranges::all_of(loop->body.steps, IsRepeatable, &Step::work);
}

// The temporaries that nothing but this step touches.
absl::InlinedVector<BufferId, 2> ScratchOf(const Step& step,
                                           const Draft::Note& note) {
  if (const auto* loop = std::get_if<LoopStep>(&step.work);
      loop != nullptr && loop->slice) {
    // The arena of a body is its step's last access.
    return {loop->slice->buffer, note.accesses.back().buffer};
  }
  if (step.workspace_bytes > 0) return {step.workspace.buffer};
  return {};
}

// The temporaries of a loop's body lie inside buffers that the loop accesses.
// Its repeat gets twins of them, at the same places in the renamed buffers.
void MoveBody(Step& step, const Draft::Note& note,
              const absl::flat_hash_map<BufferId, BufferId>& names,
              BufferTable& buffers) {
  absl::flat_hash_map<BufferId, BufferId> twins;
  for (const Access& access : note.accesses) {
    const auto name = names.find(access.buffer);
    twins[access.buffer] = name != names.end() ? name->second : access.buffer;
  }
  const auto twin_of = [&](const auto& self, BufferId buffer) -> BufferId {
    if (const auto twin = twins.find(buffer); twin != twins.end())
      return twin->second;
    BufferTable::Entry entry = buffers[buffer];
    if (!entry.place.buffer.valid()) return buffer;
    entry.place.buffer = self(self, entry.place.buffer);
    return twins[buffer] = buffers.Add(entry);
  };
  for (Block* body : BlocksOf(step.work)) {
    ForEachAccess(*body, [&](Address& address, ByteRange, bool) {
      address.buffer = twin_of(twin_of, address.buffer);
    });
  }
}

}  // namespace

Rematerializer::Rematerializer(const Draft& draft, const Arrangement& plain,
                               int64_t alignment, BufferTable& buffers)
    : draft_(draft), buffers_(buffers) {
  for (const Draft::Temporary& temporary : draft.temporaries) {
    if (HomeOf(temporary.buffer).valid()) continue;
    values_[temporary.buffer] = static_cast<int32_t>(temporaries_.size());
    temporaries_.push_back(&temporary);
    computation_.value_bytes.push_back(
        AlignedUp(buffers[temporary.buffer].bytes, alignment));
  }
  ChooseOrder(plain);
  PoseSteps();
  FindOverwrites();
}

BufferId Rematerializer::HomeOf(BufferId buffer) const {
  const BufferId home = buffers_.Resolve({buffer}).buffer;
  return home == draft_.arena ? BufferId() : home;
}

// A step's position in the plain block. What is not in it goes as late as it
// can, and so does an update that holds up nothing, which leaves the old value
// to repeats for longer.
std::vector<int64_t> Rematerializer::Priorities(
    const Arrangement& plain) const {
  std::vector<int64_t> priorities(draft_.steps.size(), kAtTheEnd);
  absl::flat_hash_set<BufferId> written_later;
  for (int64_t i = std::ssize(plain.sources) - 1; i >= 0; --i) {
    const Draft::Note& note = draft_.notes[plain.sources[i]];
    bool can_wait =
        std::holds_alternative<FusedStep>(draft_.steps[plain.sources[i]].work);
    // Waiting must hold less than a copy of the old value would.
    int64_t held_bytes = 0;
    int64_t updated_bytes = 0;
    for (const Access& access : note.accesses) {
      const BufferId home = HomeOf(access.buffer);
      can_wait &= home.valid() ? !written_later.contains(home)
                               : buffers_[access.buffer].bytes <= kTrivialBytes;
      if (!home.valid()) held_bytes += buffers_[access.buffer].bytes;
      if (!access.writes || !home.valid()) continue;
      written_later.insert(home);
      updated_bytes = std::max(updated_bytes, buffers_[home].bytes);
    }
    if (!can_wait || held_bytes >= updated_bytes)
      priorities[plain.sources[i]] = i;
  }
  return priorities;
}

void Rematerializer::ChooseOrder(const Arrangement& plain) {
  std::vector<scheduler::Access> accesses;
  for (int32_t i = 0; i < draft_.steps.size(); ++i) {
    for (const auto& [buffer, begin, end, writes] : draft_.notes[i].accesses) {
      accesses.push_back({i, buffer.index(), begin, end, writes});
    }
  }
  std::vector<scheduler::Edge> edges = scheduler::Hazards(accesses);
  for (int32_t i = 0; i < draft_.steps.size(); ++i) {
    for (int32_t before : draft_.steps[i].after) {
      edges.push_back({before, i});
    }
  }
  // Once no step ranks behind a successor, a stable sort honours every edge.
  std::vector<int64_t> priorities = Priorities(plain);
  std::ranges::sort(edges, std::greater());
  for (const auto& [before, after] : edges) {
    priorities[before] = std::min(priorities[before], priorities[after]);
  }
  order_ = scheduler::Identity(draft_.steps.size());
  std::ranges::stable_sort(order_, {},
                           [&](int32_t step) { return priorities[step]; });
  positions_ = scheduler::Inverse(order_);
}

absl::flat_hash_map<BufferId, int32_t> Rematerializer::Overwritings() const {
  absl::flat_hash_map<BufferId, int32_t> overwritings;
  absl::flat_hash_map<BufferId, int32_t> first_reads;
  absl::flat_hash_map<BufferId, BufferId> occupants;  // By home.
  for (int32_t i = 0; i < order_.size(); ++i) {
    for (const Access& access : draft_.notes[order_[i]].accesses) {
      if (!access.writes) {
        first_reads.emplace(access.buffer, i);
        continue;
      }
      const auto read = first_reads.find(access.buffer);
      if (read != first_reads.end() && read->second < i) {
        overwritings.emplace(access.buffer, i);
      }
      const BufferId home = HomeOf(access.buffer);
      if (!home.valid() || buffers_[home].bytes <= kTrivialBytes) continue;
      BufferId& occupant = occupants.emplace(home, home).first->second;
      if (occupant != access.buffer) overwritings.emplace(occupant, i);
      occupant = access.buffer;
    }
  }
  return overwritings;
}

void Rematerializer::PoseSteps() {
  const absl::flat_hash_map<BufferId, int32_t> overwritings = Overwritings();
  computation_.steps.reserve(order_.size());
  for (int32_t index : order_) {
    const Step& drafted = draft_.steps[index];
    const Draft::Note& note = draft_.notes[index];
    scheduler::Computation::Step& step = computation_.steps.emplace_back();
    step.cost = EstimatedCost(drafted, note);
    if (const auto* loop = std::get_if<LoopStep>(&drafted.work)) {
      step.cost =
          note.body_cost * static_cast<double>(loop->max_trips.value_or(1));
    }
    const auto scratch = ScratchOf(drafted, note);
    if (IsRepeatable(drafted.work) && !note.in_place) {
      step.repeat_by = note.gate >= 0 ? positions_[note.gate] : kAtTheEnd;
    }
    for (const Access& access : note.accesses) {
      const auto value = values_.find(access.buffer);
      const auto overwriting = overwritings.find(access.buffer);
      if (overwriting != overwritings.end()) {
        step.repeat_by =
            std::min(step.repeat_by, access.writes ? -1 : overwriting->second);
      }
      if (value == values_.end()) {
        if (access.writes) step.repeat_by = -1;
      } else if (std::ranges::count(scratch, access.buffer) > 0) {
        if (access.writes)
          step.workspace_bytes += computation_.value_bytes[value->second];
      } else {
        (access.writes ? step.writes : step.reads).push_back(value->second);
      }
    }
    scheduler::SortUnique(step.reads);
    scheduler::SortUnique(step.writes);
    // A step with several results is never repeated.
    if (step.writes.size() > 1) step.repeat_by = -1;
    std::erase_if(step.reads, [&](int32_t value) {
      return std::ranges::binary_search(step.writes, value);
    });
  }
}

// Of the operands that a step could overwrite, the first to die is likeliest.
void Rematerializer::FindOverwrites() {
  std::vector<int32_t> last_reads(temporaries_.size());
  for (int32_t i = 0; i < order_.size(); ++i) {
    for (int32_t read : computation_.steps[i].reads) last_reads[read] = i;
  }
  std::vector<bool> written(temporaries_.size());
  for (int32_t i = 0; i < order_.size(); ++i) {
    scheduler::Computation::Step& step = computation_.steps[i];
    const bool makes_one = step.writes.size() == 1 && !written[step.writes[0]];
    for (int32_t value : step.writes) written[value] = true;
    if (!makes_one) continue;
    const BufferId to = temporaries_[step.writes[0]]->buffer;
    const int64_t bytes = buffers_[to].bytes;
    for (int32_t read : step.reads) {
      const BufferId from = temporaries_[read]->buffer;
      if (buffers_[from].bytes == bytes &&
          CanOverwrite(draft_.steps[order_[i]].work, from, to, bytes) &&
          (step.overwrites < 0 ||
           last_reads[read] < last_reads[step.overwrites])) {
        step.overwrites = read;
      }
    }
  }
}

Rematerializer::Result Rematerializer::Apply(
    const std::vector<int32_t>& sequence) {
  std::vector<RecomputedTensor> recomputed;
  Draft result = {.arena = draft_.arena,
                  .temporaries = draft_.temporaries,
                  .destinations = draft_.destinations};
  absl::flat_hash_map<BufferId, BufferId> latest;
  auto renew = [&](const Draft::Temporary& old) {
    latest[old.buffer] = buffers_.Add({.bytes = buffers_[old.buffer].bytes});
    result.temporaries.push_back({latest[old.buffer], old.type, old.buffer});
  };
  std::vector<int32_t> first_runs;  // By position.
  std::vector<int32_t> first_writers(temporaries_.size(), -1);
  absl::flat_hash_map<int32_t, std::vector<int32_t>> gated;
  absl::flat_hash_map<int32_t, size_t> reports;  // By value.

  result.steps.reserve(sequence.size());
  for (int32_t position : sequence) {
    const auto index = static_cast<int32_t>(result.steps.size());
    const scheduler::Computation::Step& step = computation_.steps[position];
    Step& drafted = result.steps.emplace_back(draft_.steps[order_[position]]);
    Draft::Note& note =
        result.notes.emplace_back(draft_.notes[order_[position]]);
    std::vector<int32_t>& after = drafted.after;
    // The scheduler has counted on this.
    note.in_place |= step.overwrites >= 0;
    if (position == first_runs.size()) {
      first_runs.push_back(index);
      for (int32_t value : step.writes) {
        if (first_writers[value] < 0) first_writers[value] = position;
      }
      for (int32_t& before : after) before = first_runs[positions_[before]];
      if (const auto held = gated.find(order_[position]); held != gated.end()) {
        after.insert(after.end(), held->second.begin(), held->second.end());
      }
    } else {
      // Through its first run, it is after all that the op is ordered after.
      after = {first_runs[position]};
      if (note.gate >= 0) gated[note.gate].push_back(index);
      for (const BufferId scratch : ScratchOf(drafted, note)) renew({scratch});

      const int32_t value = step.writes[0];
      const Draft::Temporary& made = *temporaries_[value];
      const auto [report, is_new] = reports.emplace(value, recomputed.size());
      if (is_new) {
        recomputed.push_back({.bytes = computation_.value_bytes[value],
                              .what = made.What(),
                              .made_by = drafted.name});
      }
      RecomputedTensor& tensor = recomputed[report->second];
      tensor.cost += step.cost;
      if (position == first_writers[value]) {
        renew(made);
        ++tensor.repeats;
      }
      MoveBody(drafted, note, latest, buffers_);
    }
    note.gate = -1;
    RenameBuffers(drafted, note, latest);
  }
  return {std::move(result), std::move(recomputed)};
}

}  // namespace sluice::lowering

#include "sluice/backends/lowering/repeater.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "sluice/backends/lowering/access.h"
#include "sluice/backends/lowering/coalesce.h"
#include "sluice/backends/lowering/cost.h"
#include "sluice/scheduler/hazards.h"
#include "sluice/scheduler/lists.h"

namespace sluice::lowering {
namespace {

constexpr int32_t kAtTheEnd = std::numeric_limits<int32_t>::max();
// So little, such as a step counter, may as well be copied or kept waiting.
constexpr int64_t kTrivialBytes = 256;

// Whether running it again gives the same bits and does nothing else. That
// leaves out scatters, which a GPU adds up in any order.
bool IsRepeatable(const Draft::Entry& entry) {
  const Work& work = entry.step.work;
  return !entry.in_place && (std::holds_alternative<FusedStep>(work) ||
                             std::holds_alternative<MatMulStep>(work) ||
                             std::holds_alternative<ConvStep>(work) ||
                             std::holds_alternative<ScanStep>(work) ||
                             std::holds_alternative<BarrierStep>(work));
}

void RenameBuffers(Draft::Entry& entry,
                   const absl::flat_hash_map<BufferId, BufferId>& names) {
  bool renamed = false;
  auto rename = [&](BufferId& buffer) {
    const auto name = names.find(buffer);
    if (name == names.end()) return;
    buffer = name->second;
    renamed = true;
  };
  for (Touch& touch : entry.touches) rename(touch.buffer);
  if (!renamed) return;
  // As a block, so that the steps inside a control step are reached too.
  Block block;
  block.steps.push_back(std::move(entry.step));
  ForEachAccess(block,
                [&](Address& address, Reach, bool) { rename(address.buffer); });
  entry.step = std::move(block.steps[0]);
}

}  // namespace

Repeater::Repeater(const Draft& draft, const Arrangement& plain, BufferId arena,
                   int64_t alignment, BufferTable& buffers)
    : draft_(draft), arena_(arena), buffers_(buffers) {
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

BufferId Repeater::HomeOf(BufferId buffer) const {
  const BufferId home = buffers_.Resolve({buffer}).buffer;
  return home == arena_ ? BufferId() : home;
}

// A step's position in the plain block. What is not in it goes as late as it
// can, and so does an update that holds up nothing, which leaves the old value
// to repeats for longer.
std::vector<int64_t> Repeater::Priorities(const Arrangement& plain) const {
  std::vector<int64_t> priorities(draft_.steps.size(), kAtTheEnd);
  absl::flat_hash_set<BufferId> written_later;
  for (int64_t i = std::ssize(plain.sources) - 1; i >= 0; --i) {
    const Draft::Entry& entry = draft_.steps[plain.sources[i]];
    bool can_wait = std::holds_alternative<FusedStep>(entry.step.work);
    bool updates = false;
    for (const Touch& touch : entry.touches) {
      const BufferId home = HomeOf(touch.buffer);
      can_wait &= home.valid() ? !written_later.contains(home)
                               : buffers_[touch.buffer].bytes <= kTrivialBytes;
      if (!touch.writes || !home.valid()) continue;
      written_later.insert(home);
      updates = true;
    }
    if (!can_wait || !updates) priorities[plain.sources[i]] = i;
  }
  return priorities;
}

void Repeater::ChooseOrder(const Arrangement& plain) {
  std::vector<scheduler::Access> accesses;
  for (int32_t i = 0; i < draft_.steps.size(); ++i) {
    for (const auto& [buffer, begin, end, writes] : draft_.steps[i].touches) {
      accesses.push_back({i, buffer.index(), begin, end, writes});
    }
  }
  std::vector<scheduler::Edge> edges = scheduler::Hazards(accesses);
  for (int32_t i = 0; i < draft_.steps.size(); ++i) {
    for (int32_t before : draft_.steps[i].step.after) {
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

absl::flat_hash_map<BufferId, int32_t> Repeater::Overwritings() const {
  absl::flat_hash_map<BufferId, int32_t> overwritings;
  absl::flat_hash_map<BufferId, int32_t> first_reads;
  absl::flat_hash_map<BufferId, BufferId> tenants;  // By home.
  for (int32_t i = 0; i < order_.size(); ++i) {
    for (const Touch& touch : draft_.steps[order_[i]].touches) {
      if (!touch.writes) {
        first_reads.emplace(touch.buffer, i);
        continue;
      }
      const auto read = first_reads.find(touch.buffer);
      if (read != first_reads.end() && read->second < i) {
        overwritings.emplace(touch.buffer, i);
      }
      const BufferId home = HomeOf(touch.buffer);
      if (!home.valid() || buffers_[home].bytes <= kTrivialBytes) continue;
      BufferId& tenant = tenants.emplace(home, home).first->second;
      if (tenant != touch.buffer) overwritings.emplace(tenant, i);
      tenant = touch.buffer;
    }
  }
  return overwritings;
}

void Repeater::PoseSteps() {
  const absl::flat_hash_map<BufferId, int32_t> overwritings = Overwritings();
  computation_.steps.reserve(order_.size());
  for (int32_t index : order_) {
    const Draft::Entry& entry = draft_.steps[index];
    scheduler::Computation::Step& step = computation_.steps.emplace_back();
    step.cost = EstimatedCost(entry);
    if (IsRepeatable(entry)) {
      step.repeat_by = entry.gate >= 0 ? positions_[entry.gate] : kAtTheEnd;
    }
    for (const Touch& touch : entry.touches) {
      const auto value = values_.find(touch.buffer);
      const auto overwriting = overwritings.find(touch.buffer);
      if (overwriting != overwritings.end()) {
        step.repeat_by =
            std::min(step.repeat_by, touch.writes ? -1 : overwriting->second);
      }
      if (value == values_.end()) {
        if (touch.writes) step.repeat_by = -1;
      } else if (touch.buffer == entry.step.workspace.buffer) {
        step.workspace_bytes = computation_.value_bytes[value->second];
      } else {
        (touch.writes ? step.writes : step.reads).push_back(value->second);
      }
    }
    scheduler::SortUnique(step.reads);
    scheduler::SortUnique(step.writes);
    std::erase_if(step.reads, [&](int32_t value) {
      return std::ranges::binary_search(step.writes, value);
    });
  }
}

// Of the operands that a step could overwrite, the first to die is likeliest.
void Repeater::FindOverwrites() {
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
          CanOverwrite(draft_.steps[order_[i]].step.work, from, to, bytes) &&
          (step.overwrites < 0 ||
           last_reads[read] < last_reads[step.overwrites])) {
        step.overwrites = read;
      }
    }
  }
}

Draft Repeater::Apply(const std::vector<int32_t>& sequence) {
  Draft result = {.temporaries = draft_.temporaries,
                  .destinations = draft_.destinations};
  absl::flat_hash_map<BufferId, BufferId> latest;
  auto renew = [&](const Draft::Temporary& old) {
    latest[old.buffer] = buffers_.Add({.bytes = buffers_[old.buffer].bytes});
    result.temporaries.push_back({latest[old.buffer], old.type});
  };
  std::vector<int32_t> first_runs;  // By position.
  std::vector<int32_t> first_writers(temporaries_.size(), -1);
  absl::flat_hash_map<int32_t, std::vector<int32_t>> gated;
  absl::flat_hash_map<int32_t, size_t> reports;  // By value.

  result.steps.reserve(sequence.size());
  for (int32_t position : sequence) {
    const auto index = static_cast<int32_t>(result.steps.size());
    const scheduler::Computation::Step& step = computation_.steps[position];
    Draft::Entry& entry =
        result.steps.emplace_back(draft_.steps[order_[position]]);
    std::vector<int32_t>& after = entry.step.after;
    // The scheduler has counted on this.
    entry.in_place |= step.overwrites >= 0;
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
      if (entry.gate >= 0) gated[entry.gate].push_back(index);
      if (entry.step.workspace_bytes > 0) renew({entry.step.workspace.buffer});

      const int32_t value = step.writes[0];
      const Draft::Temporary& made = *temporaries_[value];
      const auto [report, is_new] =
          reports.emplace(value, result.recomputed.size());
      if (is_new) {
        result.recomputed.push_back({.bytes = computation_.value_bytes[value],
                                     .what = made.What(),
                                     .made_by = entry.step.name});
      }
      RecomputedTensor& tensor = result.recomputed[report->second];
      tensor.cost += step.cost;
      if (position == first_writers[value]) {
        renew(made);
        ++tensor.repeats;
      }
    }
    entry.gate = -1;
    RenameBuffers(entry, latest);
  }
  return result;
}

}  // namespace sluice::lowering

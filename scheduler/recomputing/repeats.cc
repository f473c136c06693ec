#include "sluice/scheduler/recomputing/repeats.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <vector>

namespace sluice::scheduler {
namespace {

constexpr int64_t kEditWork = 40;
// These keep a hopeless limit from making the plan quadratic, or a long one too
// long to order and pack.
constexpr int64_t kMostRepeatsPerStep = 8;
constexpr int64_t kMostFurtherRepeats = 100'000;

}  // namespace

int64_t Floor(const Computation& computation) {
  int64_t floor = 0;
  for (const Computation::Step& step : computation.steps) {
    int64_t bytes = step.workspace_bytes;
    for (int32_t value : step.writes) bytes += computation.value_bytes[value];
    for (int32_t value : step.reads) {
      if (value != step.overwrites) bytes += computation.value_bytes[value];
    }
    floor = std::max(floor, bytes);
  }
  return floor;
}

Repeats::Repeats(const Computation& computation, Budget& budget)
    : computation_(computation),
      budget_(budget),
      values_(computation.value_bytes.size()),
      profile_(static_cast<int32_t>(computation.steps.size()), budget) {
  for (int32_t i = 0; i < computation.steps.size(); ++i) {
    const Computation::Step& step = computation.steps[i];
    const int32_t last_slot = step.writes.size() == 1 ? step.repeat_by : -1;
    for (int32_t written : step.writes) {
      Value& value = values_[written];
      value.bytes = computation.value_bytes[written];
      value.cost += step.cost;
      value.last_slot = value.writers.empty()
                            ? last_slot
                            : std::min(value.last_slot, last_slot);
      if (value.writers.empty()) value.slots = {i};
      value.writers.push_back(i);
    }
  }
  for (int32_t value = 0; value < values_.size(); ++value) {
    if (values_[value].bytes > 0) Note(value, 0, 1);
  }
  for (int32_t i = 0; i < computation.steps.size(); ++i) Run(i, i, 1);
  Commit();
}

double Repeats::Cost() const {
  double cost = 0;
  for (const Repeat repeat : List()) cost += values_[repeat.value].cost;
  return cost;
}

std::vector<Repeat> Repeats::List() const {
  std::vector<Repeat> list;
  for (int32_t value = 0; value < values_.size(); ++value) {
    const auto& slots = values_[value].slots;
    for (size_t i = 1; i < slots.size(); ++i) list.push_back({value, slots[i]});
  }
  budget_.Spend(2 * std::ssize(values_));
  return list;
}

int64_t Repeats::most_steps() const {
  const int64_t steps = std::ssize(computation_.steps);
  return std::min(kMostRepeatsPerStep * steps, steps + kMostFurtherRepeats);
}

std::vector<int32_t> Repeats::Sequence(
    const std::vector<Repeat>& repeats) const {
  std::vector<Moment> moments;
  moments.reserve(computation_.steps.size() + repeats.size());
  for (int32_t i = 0; i < computation_.steps.size(); ++i) {
    moments.push_back(MomentOf(i, i));
  }
  for (const auto& [value, slot] : repeats) {
    for (int32_t writer : values_[value].writers) {
      moments.push_back(MomentOf(slot, writer));
    }
  }
  std::ranges::sort(moments);
  std::vector<int32_t> sequence;
  sequence.reserve(moments.size());
  for (Moment moment : moments) {
    sequence.push_back(
        static_cast<int32_t>(moment - MomentOf(SlotOf(moment), 0)));
  }
  return sequence;
}

std::vector<int64_t> Repeats::LiveBytes(
    const std::vector<Repeat>& repeats) const {
  const std::vector<int32_t> sequence = Sequence(repeats);
  std::vector<int64_t> live(sequence.size());
  std::vector<bool> is_live(values_.size());
  int64_t bytes = 0;
  const auto set = [&](int32_t value, bool to) {
    if (is_live[value] == to) return;
    is_live[value] = to;
    bytes += (to ? 1 : -1) * computation_.value_bytes[value];
  };
  for (int64_t i = std::ssize(sequence) - 1; i >= 0; --i) {
    const Computation::Step& step = computation_.steps[sequence[i]];
    for (int32_t value : step.writes) set(value, true);
    for (int32_t value : step.reads) {
      if (value != step.overwrites) set(value, true);
    }
    live[i] = bytes + step.workspace_bytes;
    if (step.overwrites >= 0) set(step.overwrites, true);
    for (int32_t value : step.writes)
      set(value, values_[value].writers.front() != sequence[i]);
  }
  return live;
}

int Repeats::MakingAt(int32_t value, int32_t slot) const {
  const auto& slots = values_[value].slots;
  return static_cast<int>(std::ranges::upper_bound(slots, slot) -
                          slots.begin() - 1);
}

Moment Repeats::Begin(int32_t value, int making) const {
  return MomentOf(values_[value].slots[making], values_[value].writers.front());
}

Moment Repeats::Made(int32_t value, int making) const {
  const int32_t last = values_[value].writers.back();
  return MomentOf(std::max(values_[value].slots[making], last), last) + 1;
}

Moment Repeats::End(int32_t value, int making) const {
  const Value& v = values_[value];
  const auto next =
      making + 1 == v.slots.size()
          ? v.uses.end()
          : std::ranges::lower_bound(v.uses, MomentOf(v.slots[making + 1], 0));
  return std::max(Made(value, making), next == v.uses.begin() ? 0 : next[-1]);
}

bool Repeats::Contains(Repeat repeat) const {
  return std::ranges::binary_search(values_[repeat.value].slots, repeat.slot);
}

void Repeats::Note(int32_t value, int making, int sign) {
  const int64_t bytes = sign * values_[value].bytes;
  changes_.push_back({Begin(value, making), bytes});
  changes_.push_back({End(value, making), -bytes});
}

void Repeats::Run(int32_t step, int32_t slot, int sign) {
  const Computation::Step& work = computation_.steps[step];
  const Moment now = MomentOf(slot, step);
  if (work.workspace_bytes > 0) {
    changes_.push_back({now, sign * work.workspace_bytes});
    changes_.push_back({now + 1, -sign * work.workspace_bytes});
  }
  for (int32_t read : work.reads) {
    Value& value = values_[read];
    if (value.bytes == 0) continue;
    const int making = MakingAt(read, slot);
    const Moment old_end = End(read, making);
    const Moment use = read == work.overwrites ? now : now + 1;
    const auto at = std::ranges::lower_bound(value.uses, use);
    budget_.Spend(kEditWork + (value.uses.end() - at) / 8);
    if (sign > 0) {
      value.uses.insert(at, use);
    } else {
      value.uses.erase(at);
      suspects_.push_back({read, value.slots[making]});
    }
    const Moment end = End(read, making);
    if (end == old_end) continue;
    changes_.push_back({old_end, value.bytes});
    changes_.push_back({end, -value.bytes});
  }
}

void Repeats::Flip(Repeat repeat) {
  const auto [index, slot] = repeat;
  Value& value = values_[index];
  const int making = MakingAt(index, slot);
  const int sign = value.slots[making] == slot ? -1 : 1;
  Note(index, making, -1);
  if (sign > 0) {
    value.slots.insert(value.slots.begin() + making + 1, slot);
    Note(index, making, 1);
    Note(index, making + 1, 1);
    suspects_.push_back({index, value.slots[making]});
  } else {
    Note(index, making - 1, -1);
    value.slots.erase(value.slots.begin() + making);
    Note(index, making - 1, 1);
  }
  for (int32_t writer : value.writers) Run(writer, slot, sign);
  repeated_steps_ += sign * std::ssize(value.writers);
  budget_.Spend(kEditWork * (1 + std::ssize(value.writers)));
}

void Repeats::Toggle(Repeat repeat) {
  Flip(repeat);
  toggled_.push_back(repeat);
}

void Repeats::RemoveOrphans() {
  while (!suspects_.empty()) {
    const Repeat suspect = suspects_.back();
    suspects_.pop_back();
    const Value& value = values_[suspect.value];
    const int making = MakingAt(suspect.value, suspect.slot);
    if (making == 0 || value.slots[making] != suspect.slot) continue;
    const auto use =
        std::ranges::lower_bound(value.uses, MomentOf(suspect.slot, 0));
    if (use == value.uses.end() ||
        MakingAt(suspect.value, SlotOf(*use)) != making) {
      Toggle(suspect);
    }
  }
}

int64_t Repeats::GrowthAt(Moment moment) const {
  int64_t growth = 0;
  for (const auto& [at, bytes] : changes_) growth += at <= moment ? bytes : 0;
  return growth;
}

void Repeats::MergeChanges() {
  budget_.Spend(10 * std::ssize(changes_));
  std::ranges::sort(changes_, {}, &Change::at);
  size_t count = 0;
  for (const Change change : changes_) {
    if (count == 0 || changes_[count - 1].at != change.at) {
      changes_[count++] = change;
    } else {
      changes_[count - 1].bytes += change.bytes;
      if (changes_[count - 1].bytes == 0) --count;
    }
  }
  changes_.resize(count);
}

bool Repeats::StaysWithin(int64_t ceiling) {
  MergeChanges();
  int64_t growth = 0;
  for (size_t i = 0; i + 1 < changes_.size(); ++i) {
    growth += changes_[i].bytes;
    if (growth > 0 &&
        profile_.Highest(changes_[i].at, changes_[i + 1].at).bytes >
            ceiling - growth) {
      return false;
    }
  }
  return true;
}

void Repeats::Commit() {
  MergeChanges();
  for (const Change change : changes_) profile_.Apply(change);
  toggled_.clear();
  Discard();
}

void Repeats::Discard() {
  for (; !toggled_.empty(); toggled_.pop_back()) Flip(toggled_.back());
  changes_.clear();
  suspects_.clear();
}

void Repeats::Assign(const std::vector<Repeat>& wanted) {
  std::vector<Repeat> differing;
  std::ranges::set_symmetric_difference(List(), wanted,
                                        std::back_inserter(differing));
  for (const Repeat repeat : differing) {
    Toggle(repeat);
    suspects_.push_back(repeat);
  }
  RemoveOrphans();
  Commit();
}

}  // namespace sluice::scheduler

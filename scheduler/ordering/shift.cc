#include "sluice/scheduler/ordering/shift.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/ordering/dag.h"

namespace sluice::scheduler {
namespace {

constexpr int32_t kOutside = -1;

class Shifter {
 public:
  Shifter(const Dag& dag, const Timeline& timeline, const ShiftRules& rules,
          Record& record, Random& random)
      : dag_(dag),
        rules_(rules),
        record_(record),
        random_(random),
        scale_(1 / static_cast<double>(timeline.peak + 1)),
        nodes_(dag.size()),
        buffers_(dag.num_buffers()),
        steps_(dag.size()),
        trial_(dag.size()),
        heat_(dag.size()) {
    for (int32_t b = 0; b < dag.num_buffers(); ++b) {
      const auto node_at = [&](int32_t step) {
        return step < 0 || step == dag.size() ? kOutside : timeline.order[step];
      };
      buffers_[b].ends = {node_at(timeline.first[b]),
                          node_at(timeline.last[b])};
      Charge(buffers_[b].ends, dag.buffers[b].bytes);
    }
    for (int32_t i = 0; i < dag.size(); ++i) {
      const int32_t node = timeline.order[i];
      nodes_[node].step = i;
      nodes_[node].rise += dag.nodes[node].private_bytes;
      nodes_[node].fall += dag.nodes[node].private_bytes;
      steps_[i] = {node, timeline.live[i], Cost(timeline.live[i])};
      heat_[i] = total_cost_ += steps_[i].cost;
      steps_at_record_ += timeline.live[i] >= record.peak ? 1 : 0;
    }
  }

  Sequence Order() const {
    Sequence order;
    order.reserve(steps_.size());
    for (const Step& step : steps_) order.push_back(step.node);
    return order;
  }

  // Tries one move at a costly step, and returns the work done.
  int64_t TryMove() {
    work_ = 60;
    int32_t from = 0;
    int32_t to = 0;
    if (random_.Below(3) == 0) {
      // Open a buffer only after the step at which it hurts.
      if (--focus_moves_left_ < 0) Refocus();
      if (openers_.empty()) return work_;
      from = nodes_[openers_[Draw(opened_bytes_)]].step;
      to = std::max(from, focus_);
    } else {
      const int32_t hot = Draw(heat_);
      from = hot - Distance(hot + 1);
      to = random_.Below(4) == 0 ? from : hot;
    }
    if (const int32_t room = dag_.size() - to - 1; room > 0) {
      to += 1 + (random_.Below(5) == 0 ? random_.Below(room) : Distance(room));
    }
    ++move_;
    to = GatherDescendants(from, to);
    if (to == from) return work_;
    GatherAncestors(to);
    Evaluate(to);
    return work_;
  }

 private:
  struct NodeState {
    int64_t rise = 0;  // Bytes that become live with its step.
    int64_t fall = 0;  // Bytes that die with it.
    int32_t step = 0;
    // The last move in which it was marked so.
    int32_t forced = 0;
    int32_t considered = 0;
    int32_t moving = 0;
  };
  struct Ends {
    int32_t first = kOutside;  // Nodes.
    int32_t last = kOutside;
  };
  struct BufferState {
    Ends ends;
    int32_t updated = 0;
  };
  struct Step {
    int32_t node = 0;
    int64_t live = 0;
    double cost = 0;
  };

  double Cost(int64_t live) const {
    // The floor keeps high powers clear of slow subnormal numbers.
    double cost = static_cast<double>(live) * scale_;
    if (rules_.squarings > 0) cost = std::max(cost, 0.3);
    for (int i = 0; i < rules_.squarings; ++i) cost *= cost;
    return cost;
  }

  // A number below `limit`, with every order of magnitude equally likely.
  int32_t Distance(int32_t limit) {
    const int bits =
        1 + random_.Below(std::bit_width(static_cast<uint32_t>(limit)));
    return random_.Below(
        static_cast<int32_t>(std::min<int64_t>(limit, int64_t{1} << bits)));
  }

  // An index drawn in proportion to the weights whose running sums are given.
  int32_t Draw(const std::vector<double>& sums) {
    const double target = random_.Fraction() * sums.back();
    return static_cast<int32_t>(std::ranges::lower_bound(sums, target) -
                                sums.begin());
  }

  // Picks a costly step and lists what is live there.
  void Refocus() {
    focus_ = Draw(heat_);
    focus_moves_left_ = 16;
    openers_.clear();
    opened_bytes_.clear();
    double sum = 0;
    for (int32_t b = 0; b < dag_.num_buffers(); ++b) {
      const auto [first, last] = buffers_[b].ends;
      if (first == kOutside || nodes_[first].step > focus_ ||
          (last != kOutside && nodes_[last].step < focus_)) {
        continue;
      }
      openers_.push_back(first);
      opened_bytes_.push_back(sum +=
                              static_cast<double>(dag_.buffers[b].bytes));
    }
    work_ += 3 * int64_t{dag_.num_buffers()};
  }

  bool Moving(int32_t node) const { return nodes_[node].moving == move_; }

  void Charge(Ends ends, int64_t bytes) {
    if (ends.first != kOutside) nodes_[ends.first].rise += bytes;
    if (ends.last != kOutside) nodes_[ends.last].fall += bytes;
  }

  // Starts the group with the node at `from` and its descendants. Returns the
  // last step that they pass: `to`, or less if they are most of the way there.
  int32_t GatherDescendants(int32_t from, int32_t to) {
    group_.clear();
    nodes_[steps_[from].node].forced = move_;
    int32_t passed = from;
    int32_t i = from;
    for (; i <= to && 2 * std::ssize(group_) < i - from + 16; ++i) {
      const int32_t node = steps_[i].node;
      if (nodes_[node].forced != move_) {
        passed = i;
        continue;
      }
      group_.push_back(node);
      for (int32_t next : dag_.successors[node]) nodes_[next].forced = move_;
      work_ += 6 + dag_.successors.length(node);
    }
    work_ += i - from;
    while (!group_.empty() && nodes_[group_.back()].step > passed) {
      group_.pop_back();
    }
    for (int32_t node : group_) nodes_[node].moving = move_;
    return passed;
  }

  // Adds ancestors that only the group waits for, latest first. A few that
  // cost bytes may be tried, and stay if later ones make up for them.
  void GatherAncestors(int32_t to) {
    queue_.clear();
    const auto consider_inputs = [&](int32_t node) {
      work_ += 4 * int64_t{dag_.predecessors.length(node)};
      for (int32_t before : dag_.predecessors[node]) {
        NodeState& state = nodes_[before];
        if (state.moving == move_ || state.considered == move_) continue;
        state.considered = move_;
        queue_.push_back(state.step);
        std::ranges::push_heap(queue_);
      }
    };
    for (int32_t node : group_) consider_inputs(node);
    int32_t gambles = random_.Below(2) == 0 ? 0 : Distance(dag_.size());
    int64_t debt = 0;
    size_t settled = group_.size();
    while (!queue_.empty()) {
      std::ranges::pop_heap(queue_);
      const int32_t node = steps_[queue_.back()].node;
      queue_.pop_back();
      work_ += 20;
      if (std::ranges::any_of(dag_.successors[node],
                              [&](int32_t next) { return Stays(next, to); })) {
        continue;
      }
      const int64_t growth = GrowthIfMoved(node, to);
      if (growth > 0 && gambles-- <= 0) continue;
      group_.push_back(node);
      nodes_[node].moving = move_;
      consider_inputs(node);
      debt = std::max<int64_t>(debt + growth, 0);
      if (debt == 0) settled = group_.size();
    }
    for (; group_.size() > settled; group_.pop_back()) {
      nodes_[group_.back()].moving = 0;
    }
  }

  // Whether the node will run before the group.
  bool Stays(int32_t node, int32_t to) {
    ++work_;
    return nodes_[node].step <= to && !Moving(node);
  }

  // The change in what is live just before the group, were `node` to join it.
  int64_t GrowthIfMoved(int32_t node, int32_t to) {
    int64_t growth = 0;
    for (int32_t b : dag_.touched[node]) {
      const Dag::Shared& buffer = dag_.buffers[b];
      bool before = buffer.live_from_start;
      bool after = buffer.live_to_end;
      work_ += 6;
      for (int32_t other : dag_.touchers[b]) {
        if (other != node) (Stays(other, to) ? before : after) = true;
        if (before && after) break;
      }
      growth += (before ? buffer.bytes : 0) - (after ? buffer.bytes : 0);
    }
    return growth;
  }

  // Finds the new first and last toucher of each buffer that the group touches.
  void UpdateEnds(int32_t to) {
    const auto time = [&](int32_t node) {
      const int64_t step = nodes_[node].step;
      return Moving(node) ? (int64_t{to} << 32) + step + 1 : step << 32;
    };
    undo_.clear();
    for (int32_t node : group_) {
      for (int32_t b : dag_.touched[node]) {
        if (std::exchange(buffers_[b].updated, move_) == move_) continue;
        const auto [first, last] =
            std::ranges::minmax(dag_.touchers[b], {}, time);
        work_ += 16 + 4 * int64_t{dag_.touchers.length(b)};
        undo_.emplace_back(b, buffers_[b].ends);
        SetEnds(b, {dag_.buffers[b].live_from_start ? kOutside : first,
                    dag_.buffers[b].live_to_end ? kOutside : last});
      }
    }
  }

  void SetEnds(int32_t b, Ends ends) {
    Charge(std::exchange(buffers_[b].ends, ends), -dag_.buffers[b].bytes);
    Charge(ends, dag_.buffers[b].bytes);
  }

  // Puts the group right after step `to`, and keeps it there if the rules
  // allow.
  void Evaluate(int32_t to) {
    std::ranges::sort(group_, {}, [&](int32_t n) { return nodes_[n].step; });
    const int32_t from = nodes_[group_.front()].step;
    int64_t live = steps_[from].live - nodes_[group_.front()].rise;
    UpdateEnds(to);
    double change = 0;
    int64_t peak = 0;
    Step* next = &trial_[from];
    const auto run = [&](int32_t node) {
      live += nodes_[node].rise;
      *next = {node, live, Cost(live)};
      change += next++->cost;
      peak = std::max(peak, live);
      live -= nodes_[node].fall;
    };
    for (int32_t i = from; i <= to; ++i) {
      change -= steps_[i].cost;
      if (!Moving(steps_[i].node)) run(steps_[i].node);
    }
    for (int32_t node : group_) run(node);
    work_ += 4 * int64_t{to - from} + 8 * std::ssize(group_);

    // The count of zero bits is a cheap exponential distribution.
    const int luck =
        std::countr_zero(static_cast<uint32_t>(random_.Below(1 << 30)));
    const double allowed =
        rules_.temperature * (1 << rules_.squarings) * total_cost_ * luck;
    if (peak <= rules_.cap && change <= allowed) {
      total_cost_ += change;
      Commit(from, to);
    } else {
      for (const auto& [b, ends] : undo_) SetEnds(b, ends);
    }
  }

  void Commit(int32_t from, int32_t to) {
    work_ += 2 * int64_t{to - from};
    for (int32_t i = from; i <= to; ++i) {
      steps_at_record_ -= steps_[i].live >= record_.peak ? 1 : 0;
      steps_[i] = trial_[i];
      steps_at_record_ += steps_[i].live >= record_.peak ? 1 : 0;
      nodes_[steps_[i].node].step = i;
    }
    if (steps_at_record_ > 0) return;
    work_ += 4 * int64_t{dag_.size()};
    record_ = {Order(), std::ranges::max(steps_, {}, &Step::live).live};
    steps_at_record_ = std::ranges::count(steps_, record_.peak, &Step::live);
  }

  const Dag& dag_;
  const ShiftRules& rules_;
  Record& record_;
  Random& random_;
  double scale_;
  std::vector<NodeState> nodes_;
  std::vector<BufferState> buffers_;
  std::vector<Step> steps_;
  std::vector<Step> trial_;
  std::vector<double> heat_;  // Running sums of the costs at the start.
  double total_cost_ = 0;
  int64_t steps_at_record_ = 0;  // Those at or above its peak.

  int32_t focus_ = 0;
  int32_t focus_moves_left_ = 0;
  std::vector<int32_t> openers_;
  std::vector<double> opened_bytes_;  // Running sums.

  int32_t move_ = 0;
  int64_t work_ = 0;
  std::vector<int32_t> group_;
  std::vector<int32_t> queue_;
  std::vector<std::pair<int32_t, Ends>> undo_;
};

}  // namespace

Sequence Shift(const Dag& dag, Sequence order, const ShiftRules& rules,
               Record& record, Random& random, Budget& budget) {
  const Timeline timeline(dag, std::move(order));
  if (timeline.peak < record.peak) record = {timeline.order, timeline.peak};
  Shifter shifter(dag, timeline, rules, record, random);
  budget.Spend(8 * dag.extent());
  while (!budget.spent()) budget.Spend(shifter.TryMove());
  return shifter.Order();
}

}  // namespace sluice::scheduler

#include "sluice/scheduler/overlap.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <utility>
#include <vector>

#include "sluice/scheduler/lists.h"

namespace sluice::scheduler {
namespace {

// These bound the work for each transfer.
constexpr int kMostPassed = 256;
constexpr int kMostDragged = 32;

constexpr int kEarlier = -1;
constexpr int kLater = 1;

class Mover {
 public:
  Mover(const Problem& problem, std::vector<int32_t> order,
        absl::Span<const double> costs, int64_t limit)
      : buffers_(problem.buffers),
        costs_(costs),
        limit_(limit),
        order_(std::move(order)),
        positions_(Inverse(order_)),
        directions_(order_.size()),
        entering_(order_.size() + 1),
        predecessors_(Lists::Collect(problem.num_nodes,
                                     [&](auto add) {
                                       for (const auto& [before, after] :
                                            problem.edges)
                                         add(after, before);
                                     })),
        successors_(predecessors_.Transposed(problem.num_nodes)),
        touched_(Lists::Collect(problem.num_nodes, [&](auto add) {
                   for (int32_t b = 0; b < buffers_.size(); ++b) {
                     for (const int32_t node : buffers_[b].nodes) add(node, b);
                   }
                 }).SortedUnique()) {
    for (const auto& [begin, end, bytes] : Lifetimes(problem, order_)) {
      if (end - begin < 2) continue;
      entering_[begin + 1] += bytes;
      entering_[end] -= bytes;
    }
    for (int32_t i = 1; i < entering_.size(); ++i)
      entering_[i] += entering_[i - 1];
  }

  // By node: the work that comes before it.
  std::vector<double> WorkBefore() const {
    std::vector<double> before(order_.size());
    double work = 0;
    for (const int32_t node : order_)
      before[node] = std::exchange(work, work + costs_[node]);
    return before;
  }

  // Moves `node` past work of about `cost`, or past less if that does not fit.
  // No later move in that direction passes it, which would take it back.
  void Move(int32_t node, int direction, double cost) {
    directions_[node] = direction;
    for (int most = kMostPassed; most > 0 && cost > 0;) {
      auto [window, passed] = Passing(node, direction, cost, most);
      if (passed == 0) return;
      if (direction == kEarlier) std::ranges::reverse(window);
      const int32_t begin =
          positions_[node] -
          (direction == kLater ? 0 : static_cast<int32_t>(window.size()) - 1);
      const std::vector old(order_.begin() + begin,
                            order_.begin() + begin + std::ssize(window));
      if (Put(window, begin) <= limit_) return;
      Put(old, begin);
      most = passed / 2;
    }
  }

  std::vector<int32_t> order() && { return std::move(order_); }

 private:
  // The nodes from `node` on in `direction`, once it has passed at most `most`
  // of them and dragged along those that it cannot pass; and how many it
  // passed.
  std::pair<std::vector<int32_t>, int> Passing(int32_t node, int direction,
                                               double cost, int most) const {
    const Lists& neighbours = direction == kLater ? predecessors_ : successors_;
    std::vector<int32_t> passed;
    std::vector<int32_t> dragged = {node};
    size_t in_window = 1;
    for (int32_t i = positions_[node] + direction;
         i >= 0 && i < order_.size() && cost > 0 && passed.size() < most &&
         dragged.size() <= kMostDragged;
         i += direction) {
      const int32_t next = order_[i];
      if (directions_[next] == direction ||
          std::ranges::find_first_of(dragged, neighbours[next]) !=
              dragged.end()) {
        dragged.push_back(next);
      } else {
        passed.push_back(next);
        cost -= costs_[next];
        in_window = dragged.size();
      }
    }
    const auto count = static_cast<int>(passed.size());
    dragged.resize(in_window);
    passed.insert(passed.end(), dragged.begin(), dragged.end());
    return {std::move(passed), count};
  }

  // Replaces part of the order by a permutation of it, and returns its peak.
  int64_t Put(const std::vector<int32_t>& window, int32_t begin) {
    const int32_t end = begin + static_cast<int32_t>(window.size());
    std::ranges::copy(window, order_.begin() + begin);
    for (int32_t i = begin; i < end; ++i) positions_[order_[i]] = i;
    int64_t peak = 0;
    for (int32_t i = begin; i < end; ++i) {
      int64_t live = entering_[i];
      int64_t freed = 0;
      for (const int32_t b : touched_[order_[i]]) {
        const Buffer& buffer = buffers_[b];
        const auto is_before = [&](int32_t node) {
          return positions_[node] < i;
        };
        const auto is_after = [&](int32_t node) {
          return positions_[node] > i;
        };
        if (std::ranges::none_of(buffer.nodes, is_before)) live += buffer.bytes;
        if (std::ranges::none_of(std::views::reverse(buffer.nodes), is_after))
          freed += buffer.bytes;
      }
      peak = std::max(peak, live);
      entering_[i + 1] = live - freed;
    }
    return peak;
  }

  const std::vector<Buffer>& buffers_;
  absl::Span<const double> costs_;
  int64_t limit_;
  std::vector<int32_t> order_;
  std::vector<int32_t> positions_;  // By node.
  std::vector<int> directions_;     // By node: where Move took it, or 0.
  std::vector<int64_t>
      entering_;  // By position: the bytes live just before it.
  Lists predecessors_;
  Lists successors_;
  Lists touched_;
};

}  // namespace

std::vector<int32_t> Overlap(const Problem& problem, std::vector<int32_t> order,
                             absl::Span<const Transfer> transfers,
                             absl::Span<const double> costs, int64_t limit) {
  Mover mover(problem, std::move(order), costs, limit);
  std::vector<double> distances(transfers.size());
  // Each must be done before its wait, and before the next has to start.
  std::vector<double> before = mover.WorkBefore();
  double latest_start = INFINITY;
  for (size_t i = transfers.size(); i-- > 0;) {
    const auto& [start, finish, cost] = transfers[i];
    latest_start = std::min(latest_start, before[finish]) - cost;
    distances[i] = before[start] + costs[start] - latest_start;
  }
  for (size_t i = 0; i < transfers.size(); ++i)
    mover.Move(transfers[i].start, kEarlier, distances[i]);

  // What could not start so early is waited for later.
  before = mover.WorkBefore();
  double done = 0;
  for (size_t i = 0; i < transfers.size(); ++i) {
    const auto& [start, finish, cost] = transfers[i];
    done = std::max(done, before[start] + costs[start]) + cost;
    distances[i] = done - before[finish];
  }
  for (size_t i = transfers.size(); i-- > 0;)
    mover.Move(transfers[i].finish, kLater, distances[i]);
  return std::move(mover).order();
}

}  // namespace sluice::scheduler

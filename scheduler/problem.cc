#include "sluice/scheduler/problem.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <numeric>
#include <queue>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/lists.h"

namespace sluice::scheduler {
namespace {

// Kahn's algorithm. Leaves out the nodes on or behind a cycle.
std::vector<int32_t> LowestReadyFirst(const Problem& problem) {
  if (std::ranges::all_of(problem.edges,
                          [](Edge e) { return e.before < e.after; })) {
    return Identity(problem.num_nodes);
  }
  const Lists successors = Lists::Collect(problem.num_nodes, [&](auto add) {
    for (Edge edge : problem.edges) add(edge.before, edge.after);
  });
  std::vector<int64_t> waiting(problem.num_nodes);
  for (Edge edge : problem.edges) ++waiting[edge.after];
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> ready;
  for (int32_t node = 0; node < problem.num_nodes; ++node) {
    if (waiting[node] == 0) ready.push(node);
  }
  std::vector<int32_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (int32_t next : successors[order.back()]) {
      if (--waiting[next] == 0) ready.push(next);
    }
  }
  return order;
}

absl::Status CycleError(const Problem& problem) {
  constexpr size_t kMaxListed = 32;
  const std::vector<int32_t> cycle = FindCycle(problem);
  return absl::FailedPreconditionError(absl::StrCat(
      "the edges form a cycle: ",
      absl::StrJoin(absl::MakeSpan(cycle).subspan(0, kMaxListed), " -> "),
      cycle.size() > kMaxListed ? " -> ... -> " : " -> ", cycle.front()));
}

}  // namespace

absl::Status Validate(const Problem& problem) {
  const auto refuse = [](const auto&... words) {
    return absl::InvalidArgumentError(absl::StrCat(words...));
  };
  const int32_t count = problem.num_nodes;
  const auto exists = [&](int32_t node) { return node >= 0 && node < count; };
  if (count < 0) return refuse("the number of nodes is negative: ", count);
  for (Edge edge : problem.edges) {
    if (!exists(edge.before) || !exists(edge.after)) {
      return refuse("the edge ", edge.before, " -> ", edge.after,
                    " names a node outside the ", count, " that exist");
    }
  }
  int64_t total = 0;
  for (size_t i = 0; i < problem.buffers.size(); ++i) {
    const Buffer& buffer = problem.buffers[i];
    if (buffer.bytes < 0) {
      return refuse("buffer ", i, " has a negative size: ", buffer.bytes);
    }
    if (buffer.bytes > kMaxTotalBytes - total) {
      return refuse("the buffers add up to more than 2^62 bytes");
    }
    total += buffer.bytes;
    for (int32_t node : buffer.nodes) {
      if (!exists(node)) {
        return refuse("buffer ", i, " is touched by node ", node,
                      ", outside the ", count, " that exist");
      }
    }
  }
  if (!problem.output_bytes.empty() &&
      std::ssize(problem.output_bytes) != count) {
    return refuse("output_bytes has ", problem.output_bytes.size(),
                  " entries for ", count, " nodes");
  }
  for (int64_t bytes : problem.output_bytes) {
    if (bytes < 0) return refuse("output_bytes has a negative size: ", bytes);
  }
  return absl::OkStatus();
}

absl::Status ValidateOrder(const Problem& problem,
                           absl::Span<const int32_t> order) {
  SLUICE_RETURN_IF_ERROR(Validate(problem));
  std::vector<int32_t> sorted(order.begin(), order.end());
  std::ranges::sort(sorted);
  if (sorted != Identity(problem.num_nodes)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the order must list each of the ", problem.num_nodes,
                     " nodes exactly once"));
  }
  const std::vector<int32_t> step = Inverse(order);
  for (Edge edge : problem.edges) {
    if (step[edge.before] >= step[edge.after]) {
      return absl::InvalidArgumentError(absl::StrCat(
          "node ", edge.after, " must run after node ", edge.before));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int32_t>> CreationOrder(const Problem& problem) {
  SLUICE_RETURN_IF_ERROR(Validate(problem));
  std::vector<int32_t> order = LowestReadyFirst(problem);
  if (std::ssize(order) < problem.num_nodes) return CycleError(problem);
  return order;
}

std::vector<int32_t> FindCycle(const Problem& problem) {
  std::vector<bool> stuck(problem.num_nodes, true);
  for (int32_t node : LowestReadyFirst(problem)) stuck[node] = false;
  // Every stuck node waits for another, so walking backwards must loop.
  std::vector<int32_t> waits_for(problem.num_nodes);
  int32_t node = -1;
  for (Edge edge : problem.edges) {
    if (!stuck[edge.before]) continue;
    waits_for[edge.after] = edge.before;
    node = edge.after;
  }
  if (node < 0) return {};
  for (; stuck[node]; node = waits_for[node]) stuck[node] = false;
  std::vector<int32_t> cycle = {node};
  while (waits_for[cycle.back()] != node) {
    cycle.push_back(waits_for[cycle.back()]);
  }
  std::ranges::reverse(cycle);
  std::ranges::rotate(cycle, std::ranges::min_element(cycle));
  return cycle;
}

std::vector<Lifetime> Lifetimes(const Problem& problem,
                                absl::Span<const int32_t> order) {
  const std::vector<int32_t> step = Inverse(order);
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(problem.buffers.size());
  for (const Buffer& buffer : problem.buffers) {
    int32_t first = problem.num_nodes;
    int32_t last = buffer.live_to_end ? problem.num_nodes - 1 : 0;
    for (int32_t node : buffer.nodes) {
      first = std::min(first, step[node]);
      last = std::max(last, step[node]);
    }
    lifetimes.push_back(buffer.nodes.empty()
                            ? Lifetime{}
                            : Lifetime{first, last + 1, buffer.bytes});
  }
  return lifetimes;
}

std::vector<int64_t> LiveBytes(const Problem& problem,
                               absl::Span<const int32_t> order) {
  std::vector<int64_t> live(order.size() + 1);
  for (const Lifetime& lifetime : Lifetimes(problem, order)) {
    live[lifetime.begin] += lifetime.bytes;
    live[lifetime.end] -= lifetime.bytes;
  }
  live.pop_back();
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

int64_t PeakBytes(const Problem& problem, absl::Span<const int32_t> order) {
  return order.empty() ? 0 : std::ranges::max(LiveBytes(problem, order));
}

}  // namespace sluice::scheduler

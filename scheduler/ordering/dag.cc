#include "sluice/scheduler/ordering/dag.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {
namespace {

// Files a buffer as resident, private or shared.
void AddBuffer(Dag::Shared buffer, absl::Span<const int32_t> nodes, Dag& dag) {
  if (nodes.empty() || buffer.bytes == 0) return;
  if (buffer.live_from_start && buffer.live_to_end) {
    dag.resident_bytes += buffer.bytes;
  } else if (nodes.size() == 1 && !buffer.live_from_start &&
             !buffer.live_to_end) {
    dag.nodes[nodes[0]].private_bytes += buffer.bytes;
  } else {
    dag.buffers.push_back(buffer);
    dag.touchers.Append(nodes);
  }
}

// Derives the other two lists from `successors` and `touchers`.
void Index(Dag& dag) {
  dag.predecessors = dag.successors.Transposed(dag.size());
  dag.touched = dag.touchers.Transposed(dag.size());
}

}  // namespace

Dag MakeDag(const Problem& problem, absl::Span<const int32_t> order) {
  Dag dag;
  const std::vector<int32_t> step = Inverse(order);
  dag.nodes.reserve(order.size());
  for (int32_t id : order) {
    dag.nodes.push_back({.id = id,
                         .output_bytes = problem.output_bytes.empty()
                                             ? 0
                                             : problem.output_bytes[id]});
  }
  dag.successors = Lists::Collect(dag.size(), [&](auto add) {
                     for (Edge edge : problem.edges)
                       add(step[edge.before], step[edge.after]);
                   }).SortedUnique();
  std::vector<int32_t> nodes;
  for (const Buffer& buffer : problem.buffers) {
    nodes.clear();
    for (int32_t id : buffer.nodes) nodes.push_back(step[id]);
    SortUnique(nodes);
    AddBuffer({.bytes = buffer.bytes, .live_to_end = buffer.live_to_end}, nodes,
              dag);
  }
  Index(dag);
  return dag;
}

Dag Reversed(const Dag& dag) {
  Dag reversed;
  reversed.nodes.assign(dag.nodes.rbegin(), dag.nodes.rend());
  reversed.resident_bytes = dag.resident_bytes;
  std::vector<int32_t> nodes;
  const auto mirrored = [&](absl::Span<const int32_t> list) {
    nodes.assign(list.rbegin(), list.rend());
    for (int32_t& node : nodes) node = dag.size() - 1 - node;
    return absl::MakeConstSpan(nodes);
  };
  for (int32_t node = dag.size() - 1; node >= 0; --node) {
    reversed.successors.Append(mirrored(dag.predecessors[node]));
  }
  for (int32_t b = 0; b < dag.num_buffers(); ++b) {
    Dag::Shared buffer = dag.buffers[b];
    std::swap(buffer.live_from_start, buffer.live_to_end);
    AddBuffer(buffer, mirrored(dag.touchers[b]), reversed);
  }
  Index(reversed);
  return reversed;
}

Sequence Mirror(Sequence order) {
  std::ranges::reverse(order);
  const int32_t last = static_cast<int32_t>(order.size()) - 1;
  for (int32_t& node : order) node = last - node;
  return order;
}

int64_t InitialBytes(const Dag& dag) {
  int64_t bytes = dag.resident_bytes;
  for (const Dag::Shared& buffer : dag.buffers) {
    if (buffer.live_from_start) bytes += buffer.bytes;
  }
  return bytes;
}

std::vector<int32_t> Barriers(const Dag& dag) {
  // All earlier nodes lead to a node exactly if each of them has a successor
  // that is no later than it; likewise for the later ones.
  std::vector<bool> follows_all(dag.size());
  int32_t reach = 0;
  for (int32_t node = 0; node < dag.size(); ++node) {
    follows_all[node] = reach <= node;
    const auto next = dag.successors[node];
    reach = std::max(reach, next.empty() ? dag.size() : next.front());
  }
  std::vector<int32_t> barriers;
  reach = dag.size();
  for (int32_t node = dag.size() - 1; node >= 0; --node) {
    if (follows_all[node] && reach >= node) barriers.push_back(node);
    const auto previous = dag.predecessors[node];
    reach = std::min(reach, previous.empty() ? -1 : previous.back());
  }
  std::ranges::reverse(barriers);
  return barriers;
}

Timeline::Timeline(const Dag& dag, Sequence sequence)
    : order(std::move(sequence)),
      step(Inverse(order)),
      first(dag.buffers.size()),
      last(dag.buffers.size()),
      live(order.size()) {
  const int32_t count = dag.size();
  for (int32_t b = 0; b < dag.num_buffers(); ++b) {
    const Dag::Shared& buffer = dag.buffers[b];
    int32_t from = buffer.live_from_start ? -1 : count;
    int32_t to = buffer.live_to_end ? count : -1;
    for (int32_t node : dag.touchers[b]) {
      from = std::min(from, step[node]);
      to = std::max(to, step[node]);
    }
    first[b] = from;
    last[b] = to;
    live[std::max(from, 0)] += buffer.bytes;
    if (to + 1 < count) live[to + 1] -= buffer.bytes;
  }
  int64_t shared = dag.resident_bytes;
  for (int32_t i = 0; i < count; ++i) {
    shared += live[i];
    live[i] = shared + dag.nodes[order[i]].private_bytes;
    peak = std::max(peak, live[i]);
  }
}

Dag Window(const Dag& dag, const Timeline& timeline, int32_t begin,
           int32_t end) {
  Dag window;
  std::vector<int32_t> nodes;
  std::vector<std::pair<int32_t, int32_t>> touches;  // Buffer, window node.
  for (int32_t i = begin; i < end; ++i) {
    const int32_t node = timeline.order[i];
    window.nodes.push_back(dag.nodes[node]);
    nodes.clear();
    for (int32_t next : dag.successors[node]) {
      const int32_t step = timeline.step[next];
      if (step < end) nodes.push_back(step - begin);
    }
    std::ranges::sort(nodes);
    window.successors.Append(nodes);
    for (int32_t b : dag.touched[node]) touches.emplace_back(b, i - begin);
  }
  std::ranges::stable_sort(touches, {}, &std::pair<int32_t, int32_t>::first);
  // What is live at the first step, less what the window touches, passes by.
  window.resident_bytes = timeline.live[begin] - window.nodes[0].private_bytes;
  for (auto touch = touches.begin(); touch != touches.end();) {
    const int32_t b = touch->first;
    nodes.clear();
    for (; touch != touches.end() && touch->first == b; ++touch) {
      nodes.push_back(touch->second);
    }
    const int64_t bytes = dag.buffers[b].bytes;
    if (timeline.first[b] <= begin) window.resident_bytes -= bytes;
    AddBuffer({.bytes = bytes,
               .live_from_start = timeline.first[b] < begin,
               .live_to_end = timeline.last[b] >= end},
              nodes, window);
  }
  Index(window);
  return window;
}

void Splice(absl::Span<const int32_t> window_order, int32_t begin,
            Sequence& order) {
  Sequence nodes;
  nodes.reserve(window_order.size());
  for (int32_t i : window_order) nodes.push_back(order[begin + i]);
  std::ranges::copy(nodes, order.begin() + begin);
}

}  // namespace sluice::scheduler

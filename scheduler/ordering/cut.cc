#include "sluice/scheduler/ordering/cut.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/ordering/dag.h"
#include "sluice/scheduler/ordering/flow.h"

namespace sluice::scheduler {
namespace {

enum class Side : uint8_t { kBefore, kPivot, kAfter, kEither };

std::vector<Side> ForcedSides(const Dag& dag, int32_t pivot) {
  std::vector<Side> side(dag.size(), Side::kEither);
  side[pivot] = Side::kPivot;
  for (int32_t node = pivot; node >= 0; --node) {
    if (side[node] == Side::kEither) continue;
    for (int32_t before : dag.predecessors[node]) side[before] = Side::kBefore;
  }
  for (int32_t node = pivot; node < dag.size(); ++node) {
    if (side[node] == Side::kEither) continue;
    for (int32_t after : dag.successors[node]) side[after] = Side::kAfter;
  }
  return side;
}

// A vertex that is on the source side if any of `vertices` is.
int32_t AnyBefore(absl::Span<const int32_t> vertices, FlowNetwork& network) {
  if (vertices.size() == 1) return vertices[0];
  const int32_t any = network.AddVertex();
  for (int32_t v : vertices) network.AddArc(v, any, FlowNetwork::kUnlimited);
  return any;
}

// A vertex that is on the sink side if any of `vertices` is.
int32_t AnyAfter(absl::Span<const int32_t> vertices, FlowNetwork& network) {
  if (vertices.size() == 1) return vertices[0];
  const int32_t any = network.AddVertex();
  for (int32_t v : vertices) network.AddArc(any, v, FlowNetwork::kUnlimited);
  return any;
}

// Arcs that are cut if the buffer is live at the pivot, unless that is decided.
void AddBuffer(const Dag& dag, int32_t b, const std::vector<Side>& side,
               const std::vector<int32_t>& vertex, FlowNetwork& network) {
  const Dag::Shared& buffer = dag.buffers[b];
  const auto touchers = dag.touchers[b];
  bool before = buffer.live_from_start;
  bool after = buffer.live_to_end;
  std::vector<int32_t> undecided;
  for (int32_t node : touchers) {
    before = before || side[node] <= Side::kPivot;
    after = after || side[node] == Side::kPivot || side[node] == Side::kAfter;
    if (side[node] == Side::kEither) undecided.push_back(vertex[node]);
  }
  if (undecided.empty() || (before && after)) return;
  if (before) {
    network.Supply(AnyAfter(undecided, network), buffer.bytes);
  } else if (after) {
    network.AddArc(AnyBefore(undecided, network), FlowNetwork::kSink,
                   buffer.bytes);
  } else {
    // Nothing can be before the pivot unless the producer is, if there is one.
    const bool has_producer =
        std::ranges::all_of(touchers.subspan(1), [&](int32_t node) {
          return std::ranges::binary_search(dag.predecessors[node],
                                            touchers[0]);
        });
    const absl::Span<const int32_t> all = undecided;
    const int32_t from = has_producer ? all[0] : AnyBefore(all, network);
    const int32_t to = AnyAfter(all.subspan(has_producer ? 1 : 0), network);
    network.AddArc(from, to, buffer.bytes);
  }
}

}  // namespace

std::optional<Sequence> LightestAt(const Dag& dag, int32_t pivot,
                                   const Sequence& guide, Budget& budget) {
  budget.Spend(10 * dag.extent());
  std::vector<Side> side = ForcedSides(dag, pivot);
  FlowNetwork network;
  std::vector<int32_t> vertex(dag.size());
  for (int32_t node = 0; node < dag.size(); ++node) {
    if (side[node] != Side::kEither) continue;
    vertex[node] = network.AddVertex();
    for (int32_t before : dag.predecessors[node]) {
      if (side[before] != Side::kEither) continue;
      network.AddArc(vertex[node], vertex[before], FlowNetwork::kUnlimited);
    }
  }
  for (int32_t b = 0; b < dag.num_buffers(); ++b) {
    AddBuffer(dag, b, side, vertex, network);
  }
  if (!network.Solve(budget)) return std::nullopt;
  for (int32_t node = 0; node < dag.size(); ++node) {
    if (side[node] != Side::kEither) continue;
    side[node] =
        network.OnSourceSide(vertex[node]) ? Side::kBefore : Side::kAfter;
  }
  Sequence order;
  order.reserve(guide.size());
  for (Side wanted : {Side::kBefore, Side::kPivot, Side::kAfter}) {
    for (int32_t node : guide) {
      if (side[node] == wanted) order.push_back(node);
    }
  }
  return order;
}

}  // namespace sluice::scheduler

#include "sluice/backends/lowering/replicas/hoist.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/ir/collectives.h"

namespace sluice::lowering {
namespace {

bool IsReduction(const FlatOp& op) {
  const auto* collective = op.As<prim::Collective>();
  return collective != nullptr && collective->reduces();
}

// Such ops move with the reduction that needs them. The others stay.
bool IsLight(const FlatOp& op) {
  return op.traits.kind != OpClass::kOther || IsReduction(op) ||
         op.traits.parts == Parts::kFirst || op.traits.parts == Parts::kAll;
}

}  // namespace

FlatGraph HoistReductions(const FlatGraph& graph, Additions& additions) {
  const auto count = static_cast<int32_t>(graph.ops.size());
  const std::vector<int32_t> makers = Makers(graph);
  const auto predecessors = [&](int32_t i) {
    std::vector<int32_t> all = graph.ops[i].after;
    for (const ValueId operand : graph.ops[i].operands) {
      if (makers[operand.index()] != kNoMaker)
        all.push_back(makers[operand.index()]);
    }
    return all;
  };
  // By op: the last op that stays among those that it needs, itself included.
  std::vector<int32_t> anchors(count, kNoMaker);
  std::vector<std::vector<int32_t>> anchored(count);
  for (int32_t i = 0; i < count; ++i) {
    for (const int32_t before : predecessors(i))
      anchors[i] = std::max(anchors[i], anchors[before]);
    if (!IsLight(graph.ops[i])) anchors[i] = i;
    if (IsReduction(graph.ops[i]) && anchors[i] != kNoMaker)
      anchored[anchors[i]].push_back(i);
  }

  GraphWriter writer(graph, additions);
  std::vector<bool> is_written(count);
  // With all that it needs.
  const auto write = [&](int32_t last) {
    if (is_written[last]) return;
    is_written[last] = true;
    std::vector<int32_t> ops = {last};
    for (size_t next = 0; next < ops.size(); ++next) {
      for (const int32_t before : predecessors(ops[next])) {
        if (is_written[before]) continue;
        is_written[before] = true;
        ops.push_back(before);
      }
    }
    std::ranges::sort(ops);
    for (const int32_t op : ops) writer.Keep(op);
  };
  for (int32_t i = 0; i < count; ++i) {
    write(i);
    std::ranges::for_each(anchored[i], write);
  }
  return std::move(writer).Finish();
}

}  // namespace sluice::lowering

#include "sluice/backends/lowering/graph/dead_ops.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace sluice::lowering {
namespace {

void Compact(FlatGraph& graph, const std::vector<bool>& kept) {
  std::vector<int32_t> positions(kept.size());
  int32_t count = 0;
  for (int32_t i = 0; i < kept.size(); ++i) {
    positions[i] = count;
    if (!kept[i]) continue;
    for (int32_t& before : graph.ops[i].after) before = positions[before];
    graph.ops[i].enclosed = count - positions[i - graph.ops[i].enclosed];
    if (count != i) graph.ops[count] = std::move(graph.ops[i]);
    ++count;
  }
  graph.ops.resize(count);
}

int64_t CountOps(const FlatGraph& graph) {
  int64_t count = std::ssize(graph.ops);
  for (const FlatOp& op : graph.ops) {
    for (const FlatBody& body : op.bodies) count += CountOps(body.graph);
  }
  return count;
}

}  // namespace

int64_t CountOps(const FlatProgram& program) {
  int64_t count = 0;
  for (const auto& context : program.contexts)
    count += context ? CountOps(context->graph) : 0;
  return count;
}

std::vector<int32_t> Makers(const FlatGraph& graph) {
  std::vector<int32_t> makers(graph.types.size(), kNoMaker);
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    for (const ValueId result : graph.ops[i].results)
      makers[result.index()] = i;
  }
  return makers;
}

std::vector<bool> AwaitedOps(const FlatGraph& graph) {
  std::vector<bool> is_awaited(graph.ops.size());
  for (const FlatOp& op : graph.ops) {
    for (const int32_t before : op.after) is_awaited[before] = true;
  }
  return is_awaited;
}

void RemoveDeadOps(FlatGraph& graph, bool has_edges) {
  std::vector<bool>& needed = graph.needed;
  needed.assign(graph.types.size(), false);
  const std::vector<int32_t> makers = Makers(graph);
  auto need = [&](ValueId id) {
    needed[id.index()] = graph.type(id).element_count() > 0;
  };
  std::ranges::for_each(graph.outputs, need);
  std::vector<bool> kept(graph.ops.size());
  std::vector<bool> on_path(graph.ops.size());
  for (int32_t i = static_cast<int32_t>(graph.ops.size()) - 1; i >= 0; --i) {
    FlatOp& op = graph.ops[i];
    const bool live =
        op.has_effect || std::ranges::any_of(op.results, [&](ValueId id) {
          return needed[id.index()];
        });
    kept[i] = live || on_path[i];
    if (!kept[i]) continue;
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      const ValueId operand = op.operands[slot];
      const int32_t producer = makers[operand.index()];
      const bool is_read =
          live && op.Reads(slot) && graph.type(operand).element_count() > 0;
      if (is_read) {
        need(operand);
      } else if (producer != kNoMaker && has_edges) {
        op.after.push_back(producer);
      }
    }
    for (int32_t before : op.after) on_path[before] = true;
    if (!live)
      op = {.after = op.after,
            .origin = op.origin,
            .name = op.name,
            .enclosed = op.enclosed};
  }
  Compact(graph, kept);
}

}  // namespace sluice::lowering

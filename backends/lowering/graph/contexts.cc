#include "sluice/backends/lowering/graph/contexts.h"

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/ir/analysis.h"

namespace sluice::lowering {
namespace {

constexpr int kLoad = static_cast<int>(ExecutionContext::kLoadWeights);
constexpr int kNormal = static_cast<int>(ExecutionContext::kNormal);
constexpr int kContexts = 3;

}  // namespace

MainRegions SplitContexts(const AnalysedProgram& program) {
  const Graph& graph = program.program->main();
  MainRegions main;
  auto add = [&](Buffer::Kind kind, ValueId value, const std::string& name = "",
                 const Array* data = nullptr) {
    main.globals.push_back({kind, graph.type(value), name, data});
    return static_cast<int32_t>(main.globals.size()) - 1;
  };

  // By context, then by first version: the version that the context leaves.
  const std::vector<ValueId> first = FirstVersions(graph);
  std::array<std::vector<ValueId>, kContexts> left;
  left.fill(std::vector<ValueId>(graph.values.size()));
  for (OpId id : program.orders[kMainGraph.index()]) {
    const Op& op = graph.op(id);
    const int own = static_cast<int>(op.context);
    main.regions[own].region.ops.push_back(id);
    for (ValueId result : op.results)
      left[own][first[result.index()].index()] = result;
  }

  for (const Graph::Input& input : graph.inputs) {
    main.regions[kNormal].Read(
        input.value, add(Buffer::Kind::kInput, input.value, input.name));
  }
  for (const Graph::Output& output : graph.outputs) {
    main.regions[kNormal].Deliver(
        output.value, add(Buffer::Kind::kOutput, output.value, output.name));
  }

  // By context, then by value: whether the context finds it in a buffer.
  std::array<std::vector<bool>, kContexts> bound;
  bound.fill(std::vector<bool>(graph.values.size()));
  for (const Graph::Data& variable : graph.variables) {
    const int32_t global = add(Buffer::Kind::kVariable, variable.value,
                               variable.name, &variable.array);
    ValueId current = variable.value;
    bool only_loaded = true;
    for (int own = 0; own < kContexts; ++own) {
      main.regions[own].Read(current, global);
      bound[own][current.index()] = true;
      const ValueId last = left[own][variable.value.index()];
      if (!last.valid()) continue;
      main.regions[own].Deliver(last, global);
      current = last;
      only_loaded &= own == kLoad;
    }
    main.globals[global].is_loaded = only_loaded;
  }

  const std::vector<OpId> producers = Producers(graph);
  absl::flat_hash_map<ValueId, int32_t> residents;
  auto need = [&](ValueId value, int reader) {
    const OpId producer = producers[value.index()];
    if (!producer.valid() || bound[reader][value.index()]) return;
    const int maker = static_cast<int>(graph.op(producer).context);
    if (maker == reader) return;
    auto [resident, is_new] = residents.try_emplace(value);
    if (is_new) {
      resident->second = add(Buffer::Kind::kResident, value);
      main.regions[maker].Deliver(value, resident->second);
      main.globals[resident->second].is_loaded = maker == kLoad;
    }
    main.regions[reader].Read(value, resident->second);
    bound[reader][value.index()] = true;
  };
  for (const Op& op : graph.ops) {
    for (ValueId operand : op.operands)
      need(operand, static_cast<int>(op.context));
  }
  for (const Graph::Output& output : graph.outputs) need(output.value, kNormal);
  return main;
}

}  // namespace sluice::lowering

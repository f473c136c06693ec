#include "sluice/backends/lowering/contexts.h"

#include <array>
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

MainRegions SplitContexts(Context& context) {
  const Graph& graph = context.program.program->main();
  MainRegions main;
  auto add = [&](Buffer::Kind kind, ValueId value,
                 const Array* data = nullptr) {
    const TensorType& type = graph.type(value);
    return DenseView(
        {context.buffers.Add(
            {.kind = kind, .bytes = type.byte_size(), .data = data})},
        type);
  };
  auto port = [](const std::string& name, const View& view) {
    return Port{name, view.type(), view.address.buffer};
  };

  // By context, then by first version: the version that the context leaves.
  const std::vector<ValueId> first = FirstVersions(graph);
  std::array<std::vector<ValueId>, kContexts> left;
  left.fill(std::vector<ValueId>(graph.values.size()));
  for (BoundRegion& bound : main.regions) bound.region.graph = kMainGraph;
  for (OpId id : context.program.orders[kMainGraph.index()]) {
    const Op& op = graph.op(id);
    const int own = static_cast<int>(op.context);
    main.regions[own].region.ops.push_back(id);
    for (ValueId result : op.results)
      left[own][first[result.index()].index()] = result;
  }

  for (const Graph::Input& input : graph.inputs) {
    const View view = add(Buffer::Kind::kInput, input.value);
    main.regions[kNormal].Read(input.value, view);
    main.inputs.push_back(port(input.name, view));
  }
  for (const Graph::Output& output : graph.outputs) {
    const View view = add(Buffer::Kind::kOutput, output.value);
    main.regions[kNormal].Deliver(output.value, view);
    main.outputs.push_back(port(output.name, view));
  }

  // By context, then by value: whether the context finds it in a buffer.
  std::array<std::vector<bool>, kContexts> bound;
  bound.fill(std::vector<bool>(graph.values.size()));
  for (const Graph::Data& variable : graph.variables) {
    const View view =
        add(Buffer::Kind::kVariable, variable.value, &variable.array);
    main.variables.push_back(port(variable.name, view));
    ValueId current = variable.value;
    bool only_loaded = true;
    for (int own = 0; own < kContexts; ++own) {
      main.regions[own].Read(current, view);
      bound[own][current.index()] = true;
      const ValueId last = left[own][variable.value.index()];
      if (!last.valid()) continue;
      main.regions[own].Deliver(last, view);
      current = last;
      only_loaded &= own == kLoad;
    }
    if (only_loaded) main.loaded.push_back(view.address.buffer);
  }

  const std::vector<OpId> producers = Producers(graph);
  absl::flat_hash_map<ValueId, View> residents;
  auto need = [&](ValueId value, int reader) {
    const OpId producer = producers[value.index()];
    if (!producer.valid() || bound[reader][value.index()]) return;
    const int maker = static_cast<int>(graph.op(producer).context);
    if (maker == reader) return;
    auto [resident, is_new] = residents.try_emplace(value);
    if (is_new) {
      resident->second = add(Buffer::Kind::kResident, value);
      main.regions[maker].Deliver(value, resident->second);
      if (maker == kLoad)
        main.loaded.push_back(resident->second.address.buffer);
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

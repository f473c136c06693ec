#include "sluice/backends/lowering/select/steps/control_flow.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/backends/lowering/select/steps/block_writer.h"

namespace sluice::lowering {
namespace {

constexpr int64_t kCounterBytes = 8;

Results WriteLoop(StepWriter& writer, const Site& site,
                  std::optional<int64_t> max_trips) {
  const std::vector<int32_t>& updates = site.op.source->updates;
  const int first = site.op.traits.first == FirstOperand::kCondition ? 1 : 0;
  const auto carried = static_cast<int>(site.types.size() - updates.size());
  std::vector<View> inputs(site.operands.begin() + first, site.operands.end());
  std::vector<View> results(inputs.begin(), inputs.begin() + carried);
  for (const int32_t slot : updates) results.push_back(site.operands[slot]);
  if (site.op.bodies.empty()) return results;

  const FlatBody& body = site.op.bodies[0];
  const BufferId arena = writer.state().buffers.Add({});
  LoopStep step = {.max_trips = max_trips};
  Binding binding;
  for (const prim::Receive* feed : body.feeds) {
    binding.sources.push_back(
        step.feeds.emplace_back(Receiving(writer, *feed)).item);
  }
  for (int output = 0; output < body.results.size(); ++output) {
    const int32_t index = body.results[output];
    if (index == FlatBody::kNextCondition) {
      const Address condition = writer.Clone(site.operands[0]).address;
      step.condition = condition;
      binding.destinations.push_back(
          DenseView(condition, body.graph.type(body.graph.outputs[output])));
      continue;
    }
    const View& result = results[index] = writer.Clone(results[index]);
    binding.destinations.push_back(result);
    // An input that is both carried and by-ref is read from the carried value.
    const int input =
        index < carried ? index : updates[index - carried] - first;
    if (index < carried || input >= carried) inputs[input] = result;
  }
  binding.sources.insert(binding.sources.end(), inputs.begin(), inputs.end());

  std::vector<Draft> bodies;
  bodies.push_back(
      WriteBlock(writer.state(), body.graph, binding, arena, body.name));
  bodies[0].expected_passes = body.expected_passes;
  writer.WriteControl(std::move(step), max_trips ? kCounterBytes : 0,
                      std::move(bodies));
  return results;
}

Results WriteBranches(StepWriter& writer, const Site& site, bool is_switch) {
  const Op& op = *site.op.source;
  std::vector<View> results;
  results.reserve(site.types.size());
  // Every slot with an updated tensor reads it from the result's buffer, so
  // that the original is not needed during the step.
  absl::flat_hash_map<ValueId, View> updated;
  // A result that will be delivered to where an operand lies is made in a copy
  // of that operand. Coalescing then removes both copies.
  absl::flat_hash_map<ValueId, int32_t> free_slots;
  for (int32_t slot = 1; slot < op.operands.size(); ++slot) {
    free_slots[site.op.operands[slot]] = slot;
  }
  for (int32_t slot : op.updates) free_slots.erase(site.op.operands[slot]);
  const auto update = [&](int32_t slot) {
    updated[op.operands[slot]] =
        results.emplace_back(writer.Clone(site.operands[slot]));
  };
  // A slice of a branch may deliver a result that only other slices need.
  std::vector<bool> has_place = site.needed;
  for (const FlatBody& body : site.op.bodies) {
    for (const int32_t index : body.results) has_place[index] = true;
  }
  while (results.size() + op.updates.size() < site.types.size()) {
    const TensorType& type = site.types[results.size()];
    if (!has_place[results.size()]) {
      results.push_back(DenseView({writer.state().selection.arena}, type));
    } else if (const auto replaced =
                   free_slots.extract(site.replaced[results.size()])) {
      update(replaced.mapped());
    } else {
      results.push_back(writer.Allocate(type));
    }
  }
  std::ranges::for_each(op.updates, update);
  auto operand = [&](int slot) {
    const auto found = updated.find(op.operands[slot]);
    return found != updated.end() ? found->second : site.operands[slot];
  };

  const BufferId arena = writer.state().buffers.Add({});
  std::vector<Draft> bodies;
  for (const FlatBody& body : site.op.bodies) {
    Binding binding;
    for (int i = 0; i < body.graph.inputs.size(); ++i) {
      binding.sources.push_back(operand(body.first_slot + i));
    }
    for (const int32_t index : body.results)
      binding.destinations.push_back(results[index]);
    bodies.push_back(
        WriteBlock(writer.state(), body.graph, binding, arena, body.name));
  }
  writer.WriteControl(BranchStep{site.operands[0].address, is_switch,
                                 std::vector<Block>(site.op.bodies.size())},
                      0, std::move(bodies));
  return results;
}

}  // namespace

std::vector<ValueId> ReplacedInputs(const FlatGraph& graph,
                                    const Binding& binding) {
  constexpr int32_t kNoReader = kNoMaker - 1;
  const std::vector<int32_t> makers = Makers(graph);
  // By value: the last op that reads it.
  std::vector<int32_t> readers(graph.types.size(), kNoReader);
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    for (ValueId operand : graph.ops[i].operands) readers[operand.index()] = i;
  }
  absl::flat_hash_map<BufferId, int> inputs;
  for (int i = 0; i < graph.inputs.size(); ++i)
    inputs[binding.sources[i].address.buffer] = i;
  std::vector<ValueId> replaced(graph.types.size());
  for (int i = 0; i < graph.outputs.size(); ++i) {
    const auto found = inputs.find(binding.destinations[i].address.buffer);
    if (found == inputs.end() ||
        binding.sources[found->second] != binding.destinations[i])
      continue;
    const ValueId input = graph.inputs[found->second];
    const ValueId output = graph.outputs[i];
    if (readers[input.index()] == makers[output.index()])
      replaced[output.index()] = input;
  }
  return replaced;
}

Results WriteSteps(StepWriter& writer, const prim::If& /*branch*/,
                   const Site& site) {
  return WriteBranches(writer, site, /*is_switch=*/false);
}

Results WriteSteps(StepWriter& writer, const prim::Switch& /*branch*/,
                   const Site& site) {
  return WriteBranches(writer, site, /*is_switch=*/true);
}

Results WriteSteps(StepWriter& writer, const prim::Repeat& loop,
                   const Site& site) {
  return WriteLoop(writer, site, loop.count);
}

Results WriteSteps(StepWriter& writer, const prim::While& loop,
                   const Site& site) {
  std::optional<int64_t> max_trips;
  if (loop.max_trips != prim::While::kUnlimited) max_trips = loop.max_trips;
  return WriteLoop(writer, site, max_trips);
}

Results WriteSteps(StepWriter& writer, const SplitLoop& loop,
                   const Site& site) {
  Results results;
  Binding binding = {.sources = site.operands};
  for (int i = 0; i < site.types.size(); ++i) {
    const TensorType& type = site.types[i];
    View& result = binding.sources[i];
    if (result.type() == type) {
      result = CloneToUpdate(writer, result);
    } else {
      result = loop.is_image[i]
                   ? writer.Allocate(type, ChannelsLast(type.rank()))
                   : writer.Allocate(type);
      writer.Fence(result, site.op.name);
    }
    results.push_back(result);
  }
  const FlatBody& body = site.op.bodies[0];
  const View& slice = binding.sources.emplace_back(writer.Allocate({kI64, {}}));
  for (const int32_t index : body.results)
    binding.destinations.push_back(results[index]);
  std::vector<Draft> bodies;
  bodies.push_back(WriteBlock(writer.state(), body.graph, binding,
                              writer.state().buffers.Add({}), body.name));
  writer.WriteControl(LoopStep{.max_trips = loop.count, .slice = slice.address},
                      0, std::move(bodies));
  return results;
}

}  // namespace sluice::lowering

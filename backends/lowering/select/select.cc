#include "sluice/backends/lowering/select/select.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/plan/access.h"
#include "sluice/backends/lowering/select/preparations.h"
#include "sluice/backends/lowering/select/steps/block_writer.h"
#include "sluice/backends/lowering/select/steps/step_writer.h"

namespace sluice::lowering {
namespace {

void MarkUsed(const Draft& draft, std::vector<bool>& used) {
  for (const Step& step : draft.steps) {
    ForEachAccess(step, [&](Address address, ByteRange, bool) {
      used[address.buffer.index()] = true;
    });
  }
  for (const Draft::Note& note : draft.notes) {
    for (const Draft& body : note.bodies) MarkUsed(body, used);
  }
}

// Results of moved work that only the same draft reads need not outlast it.
void ReleaseIntermediates(Draft& moved, const std::vector<bool>& used_later,
                          BufferTable& buffers) {
  for (const Draft::Note& note : moved.notes) {
    for (const Access& access : note.accesses) {
      Buffer::Kind& kind = buffers[access.buffer].kind;
      if (access.writes && kind != Buffer::Kind::kTemporary &&
          !used_later[access.buffer.index()]) {
        kind = Buffer::Kind::kTemporary;
        moved.temporaries.push_back({access.buffer});
      }
    }
  }
}

// Gives each a buffer, and a port if the caller can reach it.
std::vector<View> AddGlobals(const std::vector<Global>& globals,
                             Selection& selection) {
  using enum Buffer::Kind;
  std::vector<View> views;
  views.reserve(globals.size());
  for (const Global& global : globals) {
    const BufferId buffer =
        selection.buffers.Add({.kind = global.kind,
                               .bytes = global.type.byte_size(),
                               .data = global.initial_value});
    views.push_back(DenseView({buffer}, global.type));
    const Port port = {global.name, global.type, buffer};
    if (global.kind == kInput) selection.inputs.push_back(port);
    if (global.kind == kOutput) selection.outputs.push_back(port);
    if (global.kind == kVariable) selection.variables.push_back(port);
  }
  return views;
}

}  // namespace

Selection Select(const FlatProgram& program, Target& target,
                 const SelectOptions& options) {
  SelectionState state(program, target, options.for_recomputation);
  Selection& selection = state.selection;
  const std::vector<View> globals = AddGlobals(program.globals, selection);
  selection.setup_arena = selection.buffers.Add({Buffer::Kind::kSetupArena});

  const auto write = [&](ExecutionContext which) {
    const std::optional<FlatContext>& context =
        program.contexts[static_cast<int>(which)];
    if (!context) return;
    Binding binding;
    for (const int32_t i : context->sources)
      binding.sources.push_back(globals[i]);
    for (const int32_t i : context->destinations)
      binding.destinations.push_back(globals[i]);
    selection.contexts[static_cast<int>(which)] =
        WriteBlock(state, context->graph, binding, selection.arena, "");
  };
  write(ExecutionContext::kLoadWeights);
  write(ExecutionContext::kStoreWeights);
  // Only the run is sure to follow the load-weights block, so only its work on
  // what that block leaves can be moved there.
  for (int i = 0; i < globals.size(); ++i) {
    if (program.globals[i].is_loaded)
      selection.buffers[globals[i].address.buffer].phase = Phase::kLoad;
  }
  write(ExecutionContext::kNormal);

  selection.on_variables.arena = selection.arena;
  selection.on_constants.arena = selection.setup_arena;
  std::vector<bool> used(selection.buffers.size());
  for (const std::optional<Draft>& draft : selection.contexts) {
    if (draft) MarkUsed(*draft, used);
  }
  ReleaseIntermediates(selection.on_variables, used, selection.buffers);
  MarkUsed(selection.on_variables, used);
  ReleaseIntermediates(selection.on_constants, used, selection.buffers);
  selection.preparations =
      FindPreparations(selection.on_constants, selection.buffers);
  return std::move(selection);
}

}  // namespace sluice::lowering

#include "sluice/tools/cli/bindings.h"

#include <vector>

#include "sluice/ir/call_map.h"

namespace sluice::cli {

std::vector<Binding> BindingsOf(const Program& program, const Op& op) {
  if (op.primitive.callees().empty()) return {};
  const CallMap map(program, op.primitive);
  std::vector<Binding> bindings;
  for (GraphId callee : map.callees()) {
    const Branch branch = BranchAt(bindings.size());
    Binding& binding = bindings.emplace_back(Binding{callee});
    for (int i = 0; i < program.graph(callee).inputs.size(); ++i) {
      binding.slots.push_back(map.SlotOfInput(i, branch).value());
    }
    for (int i = 0; i < program.graph(callee).outputs.size(); ++i) {
      binding.outputs.push_back(
          map.OutputOfGraphOutput(i, branch).value_or(Binding::kCondition));
    }
  }
  return bindings;
}

}  // namespace sluice::cli

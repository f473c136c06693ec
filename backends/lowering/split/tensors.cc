#include "sluice/backends/lowering/split/tensors.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/backends/lowering/select/fusion/fusion.h"

namespace sluice::lowering {

Tensors::Tensors(const FlatGraph& graph, const Target& target)
    : graph(graph), facts(graph.types.size()), makers(Makers(graph)) {
  readers = scheduler::Lists::Collect(std::ssize(graph.types), [&](auto add) {
              for (int32_t i = 0; i < graph.ops.size(); ++i) {
                const FlatOp& op = graph.ops[i];
                for (int slot = 0; slot < op.operands.size(); ++slot) {
                  if (op.Reads(slot)) add(op.operands[slot].index(), i);
                }
              }
            }).SortedUnique();
  for (int i = 0; i < facts.size(); ++i) facts[i].base = ValueId(i);
  for (const ValueId output : graph.outputs)
    facts[output.index()].is_output = true;
  std::vector<bool> is_constant(facts.size());
  for (const auto& [value, array] : graph.constants)
    is_constant[value.index()] = true;

  const Fusion fusion = Fuse(graph, target);
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    const FlatOp& op = graph.ops[i];
    const OpClass kind = op.traits.kind;
    const bool moves = kind == OpClass::kAxisMove || kind == OpClass::kView;
    const bool folds =
        (kind != OpClass::kOther || op.traits.parts != Parts::kNone) &&
        !op.operands.empty() &&
        std::ranges::all_of(op.operands, [&](ValueId operand) -> bool {
          return is_constant[operand.index()];
        });
    for (const ValueId result : op.results) {
      Facts& own = facts[result.index()];
      is_constant[result.index()] = folds;
      own.is_statistic = fusion.facts[i].follows_reduction;
      own.is_image =
          op.traits.layout == Layout::kChannelsLast ||
          (!moves && op.traits.layout == Layout::kAny &&
           std::ranges::any_of(op.operands, [&](ValueId operand) {
             return (*this)[operand].is_image &&
                    graph.type(operand).rank() == graph.type(result).rank();
           }));
      if (moves && (*this)[op.operands[0]].kind != Kind::kFused) {
        own.kind = Kind::kView;
        own.base = (*this)[op.operands[0]].base;
      } else if (own.is_output ||
                 (folds && fusion.hints[result.index()].weights)) {
        own.kind = Kind::kOutside;
      } else {
        own.kind = fusion.choices[i].role == Fusion::Role::kInside
                       ? Kind::kFused
                       : Kind::kTemporary;
      }
    }
  }
}

}  // namespace sluice::lowering

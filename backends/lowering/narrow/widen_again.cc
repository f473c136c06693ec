#include "sluice/backends/lowering/narrow/widen_again.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/narrow/widening.h"

namespace sluice::lowering {

void WidenAgainForLaterReaders(FlatGraph& graph, Additions& additions) {
  const Widenings widenings(graph);
  if (std::ranges::none_of(graph.ops, [&](const FlatOp& op) {
        return widenings.WidensComputedHalves(op);
      })) {
    return;
  }

  struct Widened {
    ValueId narrow;
    ValueId latest;
    int32_t stretch;  // How many large ops came before `latest`.
  };
  absl::flat_hash_map<ValueId, Widened> casts;
  int32_t stretch = 0;
  GraphWriter writer(graph, additions);
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    const FlatOp& op = graph.ops[i];
    writer.StandFor({i});
    const bool is_large = op.traits.kind == OpClass::kOther;
    auto operands = op.operands;
    for (ValueId& operand : operands) {
      const auto found = casts.find(operand);
      if (is_large || found == casts.end()) continue;
      Widened& cast = found->second;
      if (std::exchange(cast.stretch, stretch) != stretch)
        cast.latest = writer.Add(prim::Cast{kF32}, {cast.narrow});
      operand = cast.latest;
    }
    writer.Keep(i).operands = operands;
    if (widenings.WidensComputedHalves(op))
      casts[op.results[0]] = {op.operands[0], op.results[0], stretch};
    stretch += is_large;
  }
  graph = std::move(writer).Finish();
}

}  // namespace sluice::lowering

#include "sluice/backends/lowering/graph/flatten.h"

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/graph/analysed_program.h"
#include "sluice/backends/lowering/graph/bodies.h"
#include "sluice/backends/lowering/graph/contexts.h"
#include "sluice/backends/lowering/graph/inliner.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/streams.h"

namespace sluice::lowering {
namespace {

FlatGraph FlattenRegion(const AnalysedProgram& program, const Region& region,
                        std::string_view prefix, int64_t speculation_limit) {
  FlatGraph graph = Inline(program, region, prefix, speculation_limit);
  for (FlatOp& op : graph.ops) {
    for (auto& [body, inner] : BodiesOf(program, graph, op)) {
      body.graph = FlattenRegion(program, inner, body.name, speculation_limit);
      op.bodies.push_back(std::move(body));
    }
  }
  return graph;
}

}  // namespace

absl::StatusOr<FlatProgram> Flatten(const transforms::Rewritten& rewritten,
                                    int64_t speculation_limit,
                                    std::vector<const Op*> stand_ins) {
  SLUICE_ASSIGN_OR_RETURN(AnalysedProgram analysed,
                          AnalysedProgram::Of(rewritten));
  const Program& program = rewritten.program();
  analysed.stand_ins = std::move(stand_ins);
  analysed.stand_ins.resize(program.graphs.size());
  MainRegions main = SplitContexts(analysed);
  FlatProgram flat = {.source = &program, .globals = std::move(main.globals)};
  SLUICE_ASSIGN_OR_RETURN(flat.streams, StreamsOf(program));
  for (int i = 0; i < main.regions.size(); ++i) {
    auto& [context, region] = main.regions[i];
    if (region.ops.empty() && region.outputs.empty()) continue;
    context.graph = FlattenRegion(analysed, region, "", speculation_limit);
    flat.contexts[i] = std::move(context);
  }
  return flat;
}

}  // namespace sluice::lowering

// The ops that take the place of calls to the composites of attention.

#ifndef SLUICE_BACKENDS_LOWERING_ATTENTION_COMPOSITES_H_
#define SLUICE_BACKENDS_LOWERING_ATTENTION_COMPOSITES_H_

#include <vector>

#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/ir/program.h"

namespace sluice::lowering {

// By graph. Null unless the target takes it, and its types and attributes are
// those that its name promises.
std::vector<const Op*> AttentionComposites(const Program& program,
                                           const Target& target,
                                           Additions& additions);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_ATTENTION_COMPOSITES_H_

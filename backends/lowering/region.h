// Lowers a region of a graph to a block.

#ifndef SLUICE_BACKENDS_LOWERING_REGION_H_
#define SLUICE_BACKENDS_LOWERING_REGION_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/arrange.h"
#include "sluice/backends/lowering/flatten.h"
#include "sluice/backends/lowering/step_writer.h"

namespace sluice::lowering {

// A region, and the memory outside it that it works on.
struct BoundRegion {
  void Read(ValueId value, View view) {
    region.inputs.push_back(value);
    sources.push_back(std::move(view));
  }
  // Each destination is a different buffer, which it fills in row-major order.
  // It may be a source too: all are read before any is overwritten.
  void Deliver(ValueId value, View view) {
    region.outputs.push_back(value);
    destinations.push_back(std::move(view));
  }

  Region region;
  std::string name_prefix;
  std::vector<View> sources;       // By input.
  std::vector<View> destinations;  // By output.
};

// The block's temporaries go inside `arena`.
absl::StatusOr<Arrangement> LowerRegion(Context& context,
                                        const BoundRegion& bound,
                                        BufferId arena);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_REGION_H_

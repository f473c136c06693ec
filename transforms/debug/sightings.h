// Finds the tensors that a watched name stands for.

#ifndef SLUICE_TRANSFORMS_DEBUG_SIGHTINGS_H_
#define SLUICE_TRANSFORMS_DEBUG_SIGHTINGS_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/program.h"

namespace sluice::transforms {

// A value, and the op beside which it can be read.
struct Sighting {
  const Graph* graph;
  const Op* op;
  ValueId value;
  bool is_operand = false;
};

// None if the program lacks the name. One that is ambiguous is refused.
absl::StatusOr<std::vector<Sighting>> FindSightings(const Program& program,
                                                    std::string_view name);

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_DEBUG_SIGHTINGS_H_

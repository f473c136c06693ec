// The constants that products read as they lie, because a packed copy would put
// a large part of the weights in memory twice.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_UNPACKED_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_UNPACKED_H_

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/ir/array.h"
#include "sluice/ir/program.h"

namespace sluice::lowering {

class UnpackedConstants {
 public:
  explicit UnpackedConstants(const FlatProgram& program);

  // `constant` may be null.
  bool Contains(const Array* constant) const;

 private:
  // `held` is by input of the graph: the constant that it is, or null.
  void AddTables(const FlatGraph& graph, const std::vector<const Array*>& held);
  void AddOversized(const Program& program);

  absl::flat_hash_set<const void*> identities_;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_UNPACKED_H_

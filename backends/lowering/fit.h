// Meets a memory budget that ordering alone does not, by recomputing.
//
// A body is arranged before the block that holds it, so it cannot know how much
// of the budget that block needs beside it. The program is therefore lowered in
// passes, each of which gives every block an allowance learnt from the last.
// The first pass recomputes nothing, and the last as much as it can, whatever
// the budget. So the least arena that a refusal names is always met.

#ifndef SLUICE_BACKENDS_LOWERING_FIT_H_
#define SLUICE_BACKENDS_LOWERING_FIT_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/arrange.h"
#include "sluice/backends/lowering/buffer_table.h"
#include "sluice/backends/lowering/draft.h"
#include "sluice/backends/lowering/lower.h"

namespace sluice::lowering {

class Fitter {
 public:
  bool recomputes() const { return pass_ > 0; }

  // As Arrange, within the allowance of the next block if it can. Every pass
  // must bring the same blocks in the same order.
  absl::StatusOr<Arrangement> Fit(Draft draft, BufferId arena,
                                  int64_t alignment, BufferTable& buffers,
                                  const LowerOptions& options);

  // Prepares a pass after one that missed `budget`, unless none could help.
  bool NextPass(int64_t budget);

 private:
  struct Outcome {
    BufferId arena;
    int64_t arena_bytes = 0;
    std::vector<Arrangement::Body> bodies;
  };

  int pass_ = 0;
  // By block, bodies before the blocks that hold them.
  std::vector<int64_t> allowances_;
  std::vector<Outcome> outcomes_;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_FIT_H_

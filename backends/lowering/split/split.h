// Splitting: stretches of ops become loops over slices of an axis, so that
// their large tensors never exist whole.
//
//   tensors.h -> cuts.h -> stretches.h -> slicing.h -> loop_writer.h

#ifndef SLUICE_BACKENDS_LOWERING_SPLIT_SPLIT_H_
#define SLUICE_BACKENDS_LOWERING_SPLIT_SPLIT_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/graph/graph_writer.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/backends/memory_report.h"

namespace sluice::lowering {

struct SplitOptions {
  // Temporaries of more bytes are to exist only in slices.
  int64_t largest_whole = 0;
  // For each loop: its slices, and the temporaries that it reads and leaves.
  int64_t room = 0;
  // Whether a product is computed again sooner than kept for a later loop.
  bool repeats_products = false;
};

struct SplitProgram {
  FlatProgram program;
  // Their costs are shares of what splitting adds, and add up to 1.
  std::vector<SplitOps> splits;
};

// Splits through loops and branches and within their bodies, and a slice that
// is still too large along further axes. Nothing if no loop comes of it, or if
// the program would grow many times over.
std::optional<SplitProgram> Split(const FlatProgram& program,
                                  const Target& target,
                                  const SplitOptions& options,
                                  Additions& additions);

// The sizes that `largest_whole` tells apart: those of the temporaries at any
// depth, ascending.
std::vector<int64_t> TemporarySizes(const FlatProgram& program,
                                    const Target& target);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SPLIT_SPLIT_H_

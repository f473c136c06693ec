// The memory that each kind of step reads and writes. Lifetimes, hazards and
// relocation all derive from this one description.

#ifndef SLUICE_BACKENDS_LOWERING_PLAN_ACCESS_H_
#define SLUICE_BACKENDS_LOWERING_PLAN_ACCESS_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::lowering {

// The bytes [begin, end), counted from an address.
struct ByteRange {
  // Further than any buffer is long, for offsets known only at run time.
  static constexpr int64_t kAnywhere = int64_t{1} << 60;

  int64_t begin = -kAnywhere;
  int64_t end = kAnywhere;
};

using AccessVisitor = absl::FunctionRef<void(Address&, ByteRange, bool writes)>;

// Visits each address of the step once. Of a control step, that is its
// condition and workspace, not its blocks.
void ForEachAccess(Step& step, AccessVisitor visit);
void ForEachAccess(
    const Step& step,
    absl::FunctionRef<void(Address, ByteRange, bool writes)> visit);

// The same for every step of `block`, at any depth.
void ForEachAccess(Block& block, AccessVisitor visit);

// The blocks of a control step, in order. None for other steps.
std::vector<Block*> BlocksOf(Work& work);
std::vector<const Block*> BlocksOf(const Work& work);

// Whether the work talks to the host or to other replicas, at any depth. Such a
// step must run exactly once, in its turn.
bool HasEffect(const Work& work);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_PLAN_ACCESS_H_

// Joins consecutive operations of a tile into chains (loops/chain_loops.h).

#ifndef SLUICE_BACKENDS_CPU_FUSED_CHAINS_H_
#define SLUICE_BACKENDS_CPU_FUSED_CHAINS_H_

#include <vector>

#include "sluice/backends/cpu/fused/assembler.h"
#include "sluice/backends/cpu/fused/tiling.h"
#include "sluice/backends/cpu/loops/loop.h"

namespace sluice::cpu {

struct AssembledOp {
  const TileOp* op = nullptr;
  Call call;  // That does it alone.
  // Whether no operation but the next one reads the result.
  bool dies_next = false;
};

// Calls that have the same effect as those of `ops`.
std::vector<Call> Chained(std::vector<AssembledOp> ops, const Tiling& tiling);

// Makes `call` store its result past the caches, if it is a chain.
bool MakeStreaming(Call& call);

// Makes `call` fetch the tensors that it reads a little ahead, if it is a
// chain.
void AddPrefetches(Call& call);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_FUSED_CHAINS_H_

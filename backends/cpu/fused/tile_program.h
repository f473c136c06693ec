// A fused step as calls of precompiled loops, which evaluate one tile.
//
//     prologue                      once for each thread
//     for each kept tile:
//       stages[0]
//       for each reduced tile: stages[1]
//       stages[2]
//       ...
//
// If one tile holds whole rows, there is one stage, and nothing is computed
// twice.

#ifndef SLUICE_BACKENDS_CPU_FUSED_TILE_PROGRAM_H_
#define SLUICE_BACKENDS_CPU_FUSED_TILE_PROGRAM_H_

#include <cstdint>
#include <vector>

#include "sluice/backends/cpu/fused/tiling.h"
#include "sluice/backends/cpu/loops/loop.h"
#include "sluice/backends/lowering/plan/fused_step.h"

namespace sluice::cpu {

// The slots of a Frame. After these comes the address of the current tile in
// each load and then in each store, then the value there of each index, and
// last the slots that calls set.
inline constexpr int32_t kRegisterSlot = 0;
inline constexpr int32_t kConstantSlot = 1;
inline constexpr int32_t kChunkSlot = 2;
inline constexpr int32_t kFirstOperandSlot = 3;

struct TileProgram {
  std::vector<Call> prologue;
  std::vector<std::vector<Call>> stages;

  std::vector<uint64_t> constants;
  int32_t slot_count = 0;
  int64_t register_bytes = 0;

  // If the tiling has chunks: the size of the one accumulator, and the call
  // that combines a copy of those bytes, at kChunkSlot, into it.
  int64_t accumulator_bytes = 0;
  Call merge_chunk;

  double work_ns = 0;  // A guess, for the whole step on one thread.
};

TileProgram CompileTiles(const lowering::FusedStep& step, const Tiling& tiling);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_FUSED_TILE_PROGRAM_H_

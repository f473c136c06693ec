// The last part of compiling a fused step: gives registers their bytes, and
// turns each operation into a call of the loop and the shape that suit it.

#ifndef SLUICE_BACKENDS_CPU_FUSED_ASSEMBLER_H_
#define SLUICE_BACKENDS_CPU_FUSED_ASSEMBLER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "sluice/backends/cpu/fused/tile_program.h"
#include "sluice/backends/cpu/fused/tiling.h"
#include "sluice/backends/cpu/loops/loop.h"
#include "sluice/ir/dtype.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::cpu {

// Vector loops lose to scalar ones on fewer columns than this.
inline constexpr int64_t kFewColumns = 8;

// Along which of a tile's axes something varies.
struct Form {
  bool by_row = false;
  bool by_column = false;

  Form operator|(Form other) const {
    return {by_row || other.by_row, by_column || other.by_column};
  }
  bool operator==(const Form&) const = default;
};

// A value over one tile. In a register, place.offset is the register's number.
struct TileValue {
  DType dtype = kF32;
  Form form;
  Place place;

  bool in_register() const { return place.slot == kRegisterSlot; }
  // Whether vector loops can read it where it lies.
  bool adjacent() const {
    if (form.by_column) return place.column_stride == ByteSize(dtype);
    return !form.by_row || place.row_stride == ByteSize(dtype);
  }
};

// At least one of the two loops is set.
struct TileOp {
  Loop vector = nullptr;   // Needs adjacent operands.
  Loop strided = nullptr;  // Takes any.
  Form form;               // What the loop ranges over.
  TileValue out;
  absl::InlinedVector<TileValue, 3> in;
  double element_ns = 0;  // With the vector loop, or else the only one.
  std::optional<ScalarFunction> function;  // If it applies one.
};

struct TileCode {
  std::vector<int64_t> register_bytes;  // By number.
  // The prologue, then the stages.
  std::vector<std::vector<TileOp>> parts;
  // TileProgram::merge_chunk, if the tiling has chunks.
  TileOp merge_chunk;
  // Whether every tile has all its columns, so that rows can be run together.
  bool whole_columns = false;
};

// Fills in all of `program` but its constants and its slot count.
void Assemble(const TileCode& code, const Tiling& tiling, TileProgram& program);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_FUSED_ASSEMBLER_H_

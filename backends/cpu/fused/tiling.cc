#include "sluice/backends/cpu/fused/tiling.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace sluice::cpu {
namespace {

using lowering::FusedStep;
using lowering::Instruction;
using lowering::Operand;

// A few registers of this many floats leave room in a 32 KiB cache.
constexpr int64_t kTileElements = 1024;
// A row that is swept several times is worth keeping in the next cache.
constexpr int64_t kLongestKeptRow = 8192;
// Bounds the stack that a step's registers take.
constexpr int64_t kMostRegisterBytes = int64_t{1} << 20;
// Whole vectors and cache lines.
constexpr int64_t kColumnMultiple = 16;
constexpr int64_t kTransposeColumns = 32;
constexpr int64_t kSummedRows = 8;
constexpr int64_t kMostSummedRows = 32;
// These need one register at most: two loads, a function and a reduction.
constexpr int kFewInstructions = 4;
// Long rows are split until there are this many pieces, or they get this small.
constexpr int64_t kPieces = 64;
constexpr int64_t kPieceElements = int64_t{1} << 16;

bool SweepsRowsTwice(const FusedStep& step) {
  return !step.stores_per_row() ||
         std::ranges::count(step.code, Instruction::Kind::kReduce,
                            &Instruction::kind) > 1;
}

// Whether the step only looks up one table, at indices that many elements
// share. Its tiles can be larger, as the indices take little room.
bool SharesIndices(const FusedStep& step) {
  const Instruction& last = step.code[step.stores.front().value];
  if (step.stores.size() > 1 || step.loads.size() != 2 ||
      last.kind != Instruction::Kind::kLoad ||
      last.arguments[0] == Instruction::kNone) {
    return false;
  }
  return std::ranges::count(step.loads[1 - last.index].strides, 0) ==
         step.rank() - 1;
}

// How badly loops would run along `axis`.
double Awkwardness(const FusedStep& step, int axis) {
  const auto strided = std::ranges::count_if(step.loads, [&](const Operand& x) {
    return std::abs(x.strides[axis]) > 1;
  });
  return static_cast<double>(strided) + (step.extents[axis] < 8 ? 1.5 : 0);
}

int ColumnAxis(const FusedStep& step) {
  const int last = step.rank() - 1;
  const int kept = step.kept_rank() - 1;
  if (kept < 0 || kept == last) return last;
  const double lead = Awkwardness(step, kept) - Awkwardness(step, last);
  if (lead != 0) return lead > 0 ? last : kept;
  const int64_t enough = std::min<int64_t>(step.extents[kept], 32);
  return step.extents[last] >= enough ? last : kept;
}

// An axis along which an operand is adjacent although its columns are not.
int TransposedAxis(const FusedStep& step, int column_axis) {
  const auto of = [&](const Operand& operand) {
    if (std::abs(operand.strides[column_axis]) <= 1) return Tiling::kNoAxis;
    const auto found = std::ranges::find(operand.strides, 1);
    if (found == operand.strides.end()) return Tiling::kNoAxis;
    return static_cast<int>(found - operand.strides.begin());
  };
  for (const Operand& load : step.loads) {
    if (const int axis = of(load); axis != Tiling::kNoAxis) return axis;
  }
  return of(step.store());
}

// The innermost axis that nearly fills the tile, kept axes first, or else one
// that is much longer. An outer axis steps far, which the caches take badly.
int RowAxis(const FusedStep& step, int column_axis, int64_t wanted) {
  int longest = Tiling::kNoAxis;
  for (int i = 1; i <= step.rank(); ++i) {
    const int axis = (step.kept_rank() - i + step.rank()) % step.rank();
    if (axis == column_axis) continue;
    if (4 * step.extents[axis] >= wanted) return axis;
    if (longest < 0 || step.extents[axis] > 4 * step.extents[longest]) {
      longest = axis;
    }
  }
  return longest;
}

void ChooseShape(const FusedStep& step, Tiling& tiling) {
  const int64_t most = std::max<int64_t>(
      kMostRegisterBytes / (8 * step.code.size()), 2 * kTransposeColumns);
  const bool wide = ByteSize(step.store().dtype) == 8;
  const int64_t scale = step.rank() > 1 && SharesIndices(step) ? 4 : 1;
  const int64_t elements =
      std::min(scale * kTileElements / (wide ? 2 : 1), most);
  const int64_t longest_row = std::min(kLongestKeptRow, most);

  const int column_axis = tiling.column_axis = ColumnAxis(step);
  const bool along_rows = column_axis >= step.kept_rank();
  const int64_t width = step.extents[column_axis];
  const auto columns_beside = [&](int64_t rows, int64_t least) {
    const int64_t fit = elements / rows / kColumnMultiple * kColumnMultiple;
    return std::min(width, std::max(fit, least));
  };

  if (step.reduced_rank == 1 && SweepsRowsTwice(step) && !along_rows &&
      step.row_length() * kColumnMultiple <= longest_row) {
    tiling.row_axis = step.rank() - 1;
    tiling.rows = step.row_length();
    tiling.columns = columns_beside(tiling.rows, kColumnMultiple);
    return;
  }
  tiling.row_axis = TransposedAxis(step, column_axis);
  if (tiling.row_axis == Tiling::kNoAxis &&
      (step.rank() == 2 || step.row_length() >= kMostSummedRows) &&
      step.reduced_rank == 1 && !along_rows && !SweepsRowsTwice(step)) {
    // Each tile ends by adding to its columns' totals, so it needs many rows.
    const int64_t tall =
        step.code.size() <= kFewInstructions ? 4 * elements : elements;
    tiling.row_axis = step.rank() - 1;
    tiling.columns =
        std::min(width, std::max(tall / kSummedRows, kColumnMultiple));
    // But an f32 sum of many terms in a row loses accuracy.
    const int64_t rows =
        std::max(std::min(tall / tiling.columns, kMostSummedRows),
                 elements / tiling.columns);
    tiling.rows = std::min(rows, step.row_length());
    return;
  }
  if (tiling.row_axis != Tiling::kNoAxis) {
    tiling.columns =
        columns_beside(step.extents[tiling.row_axis], kTransposeColumns);
  } else {
    const int64_t whole = along_rows && SweepsRowsTwice(step)
                              ? longest_row
                              : std::min(2 * elements, most);
    tiling.columns = width <= whole ? width : elements;
    tiling.row_axis = RowAxis(step, column_axis, elements / tiling.columns);
  }
  if (tiling.row_axis == Tiling::kNoAxis) return;
  tiling.rows = std::clamp<int64_t>(elements / tiling.columns, 1,
                                    step.extents[tiling.row_axis]);
  if (tiling.rows == 1) tiling.row_axis = Tiling::kNoAxis;
}

}  // namespace

Tiling ChooseTiling(const FusedStep& step) {
  Tiling tiling;
  if (step.rank() == 0) return tiling;
  ChooseShape(step, tiling);

  int64_t kept_elements = 1;
  for (int axis = 0; axis < step.rank(); ++axis) {
    const bool kept = axis < step.kept_rank();
    (kept ? tiling.kept_tiles : tiling.reduced_tiles) *=
        CeilDiv(step.extents[axis], tiling.SizeAlong(axis));
    if (kept) kept_elements *= tiling.SizeAlong(axis);
  }

  if (step.reduced_rank > 0 && !SweepsRowsTwice(step)) {
    const int64_t chunks =
        std::min({kPieces / tiling.kept_tiles, tiling.reduced_tiles,
                  step.row_length() * kept_elements / kPieceElements});
    if (chunks > 1) {
      tiling.chunks = chunks;
      tiling.chunk_bytes = 8 * kept_elements;  // The widest accumulators.
    }
  }
  return tiling;
}

}  // namespace sluice::cpu

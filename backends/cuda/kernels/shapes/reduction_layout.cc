#include "sluice/backends/cuda/kernels/shapes/reduction_layout.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/printing/access.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/printing/team.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/ir/dtype.h"

namespace sluice::cuda {
namespace {

using lowering::FusedStep;

constexpr int kRowBytesInFlight = 64;

// Whether adjacent rows are nearer in memory than the elements of one row.
bool LiesAcrossColumns(const Accesses& accesses) {
  const FusedStep& step = accesses.step();
  if (step.kept_rank() == 0) return false;
  if (accesses.main_loads().empty()) return step.row_length() < kWarpSize;
  const lowering::Strides& strides =
      step.loads[step.code[accesses.main_loads().front()].index].strides;
  const int64_t between = std::abs(strides[step.kept_rank() - 1]);
  const int64_t within = std::abs(strides.back());
  if (between == 0) return within == 0 && step.row_length() < kWarpSize;
  // A pooling window is too narrow for a team to read along it.
  const bool window = step.reduced_rank > 1 && step.extents.back() < 8;
  return within == 0 || between < within || (window && between < 8);
}

// How many packs a thread can keep from pass to pass. A thread of the largest
// block has 64 registers, and half of them are left for the arithmetic.
int64_t SlotsThatFit(const Accesses& accesses, int width) {
  constexpr int64_t kRegisters = 32;
  int64_t words = 0;
  for (int32_t load : accesses.main_loads()) {
    words += CeilDiv(ByteSize(accesses.step().code[load].dtype), 4);
  }
  // Long code is not unrolled far.
  return std::clamp<int64_t>(kRegisters / (std::max<int64_t>(words, 1) * width),
                             1, 2L * accesses.Slots(width, kRowBytesInFlight));
}

// The length to choose a layout for. A pooling window is the same at any size.
int64_t CoarseLength(const FusedStep& step, int64_t positions,
                     const Sizes& sizes) {
  const bool is_window = step.reduced_rank > 1 && step.row_length() <= 16;
  return is_window ? positions : sizes.Coarse(positions);
}

ReductionLayout AlongRows(const Accesses& accesses, bool alone,
                          const Chip& chip, const Sizes& sizes) {
  const FusedStep& step = accesses.step();
  const int axis = step.rank() - 1;
  const int width = accesses.PackWidth(axis, sizes);
  const int slots = accesses.Slots(width, kRowBytesInFlight);
  const int64_t positions = step.row_length() / width;
  const int64_t packs = CoarseLength(step, positions, sizes);
  const int64_t rows = step.row_count();

  // Enough members to read whole cache lines, and then to cover the row.
  int size = std::max(PowerOfTwoFor(packs, width == 1 ? kWarpSize : 8),
                      PowerOfTwoFor(CeilDiv(packs, slots), kBlockSize));
  while (!sizes.vary() && size < std::min<int64_t>(packs, kBlockSize) &&
         rows * size < chip.threads() / 8) {
    size *= 2;
  }
  while (alone && size < kMaxBlockSize &&
         CeilDiv(packs, size) > SlotsThatFit(accesses, width)) {
    size *= 2;
  }
  return {.lane_axis = axis,
          .width = width,
          .team = {.size = size},
          .slots = slots,
          .teams = rows,
          .positions = positions};
}

ReductionLayout AcrossColumns(const Accesses& accesses, bool alone,
                              const Chip& chip, const Sizes& sizes) {
  const FusedStep& step = accesses.step();
  const int axis = step.kept_rank() - 1;
  const int width = accesses.PackWidth(axis, sizes);
  const int64_t teams = sizes.Coarse(step.row_count() / width);
  const int64_t length = CoarseLength(step, step.row_length(), sizes);
  int slots = accesses.Slots(width, kRowBytesInFlight);
  // One thread reads a 3 by 3 window sooner than a team meets at a barrier.
  if (!alone && length <= 3L * slots) slots = static_cast<int>(length);

  Team team = {.stride = PowerOfTwoFor(teams, kWarpSize)};
  const auto has_work_to_share = [&] {
    return int64_t{team.size} * slots < length;
  };
  const int block_size = alone ? kMaxBlockSize / 2 : kBlockSize;
  while (team.size * team.stride < block_size && has_work_to_share() &&
         (alone || teams * team.size < chip.threads())) {
    team.size *= 2;
  }
  // Narrower strips pay if their columns then fit in registers, down to the
  // memory's sectors.
  const int enough = PowerOfTwoFor(
      CeilDiv(length, SlotsThatFit(accesses, width)), kMaxBlockSize);
  if (alone && enough > team.size &&
      enough * (width == 1 ? 8 : 4) <= block_size) {
    team = {.size = enough,
            .stride = std::min(team.stride, block_size / enough)};
  }
  // With few columns, narrower strips put more multiprocessors to work.
  while (alone && team.stride > 2 && has_work_to_share() &&
         teams < int64_t{team.stride} * chip.multiprocessors) {
    team = {.size = team.size * 2, .stride = team.stride / 2};
  }
  return {.across_columns = true,
          .lane_axis = axis,
          .width = width,
          .team = team,
          .slots = slots,
          .teams = step.row_count() / width,
          .positions = step.row_length()};
}

}  // namespace

ReductionLayout ChooseReductionLayout(const Accesses& accesses, bool alone,
                                      const Chip& chip, const Sizes& sizes) {
  ReductionLayout layout = LiesAcrossColumns(accesses)
                               ? AcrossColumns(accesses, alone, chip, sizes)
                               : AlongRows(accesses, alone, chip, sizes);
  const int64_t share = CeilDiv(
      CoarseLength(accesses.step(), layout.positions, sizes), layout.team.size);
  const int64_t fit = SlotsThatFit(accesses, layout.width);
  if (share <= std::max<int64_t>(layout.slots, fit)) {
    layout.slots = static_cast<int>(share);
  }
  return layout;
}

}  // namespace sluice::cuda

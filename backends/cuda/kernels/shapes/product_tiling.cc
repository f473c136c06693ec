#include "sluice/backends/cuda/kernels/shapes/product_tiling.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/printing/team.h"
#include "sluice/backends/cuda/kernels/shapes/contraction.h"

namespace sluice::cuda {
namespace {

constexpr std::array<Tile, 6> kTiles = {{{128, 64, 8, 8, 16, 1},
                                         {64, 64, 8, 4, 32, 2},
                                         {64, 32, 4, 4, 32, 2},
                                         {32, 32, 4, 4, 32, 4},
                                         {16, 32, 4, 4, 64, 8},
                                         {16, 16, 4, 2, 64, 8}}};

// Where sizes vary, one large tile and one small one must do.
bool ServesManySizes(const Tile& tile) {
  return tile.rows == 128 || tile.rows == 32;
}

// In cycles of a multiprocessor.
double EstimatedTime(const Tiling& tiling, int64_t batch, const Chip& chip) {
  const Tile& tile = tiling.tile;
  const int64_t blocks = batch * tiling.down * tiling.across * tiling.splits;
  const auto turns = static_cast<double>(CeilDiv(blocks, chip.multiprocessors));
  const double fetched = (tile.rows + tile.columns) * tile.depth;
  const double area = tile.rows * tile.columns;
  const double reads = 1.0 / tile.thread_rows + 1.0 / tile.thread_columns;
  const double trip = area * tile.depth / 128 * (1 + reads) + fetched / 16;
  const double block =
      static_cast<double>(tiling.trips) * trip + area * tile.groups / 8;
  return turns * block + (tiling.splits > 1 ? 3000 + turns * area / 4 : 0);
}

}  // namespace

int Tile::stages() const {
  constexpr int kMostSharedWords = 48 * 1024 / 4;
  // A panel has four words of padding for each line, or for each unit of depth.
  const auto words = [&](int lines) {
    return lines * depth + 4 * std::max(lines, depth);
  };
  return std::min(kMostSharedWords / (words(rows) + words(columns)), 4);
}

Tiling ChooseTiling(const Contraction& product, const Chip& chip) {
  const int64_t batch = product.count(Contraction::kBatch);
  Tiling best = {};
  double least = std::numeric_limits<double>::infinity();
  for (const Tile& tile : kTiles) {
    if (chip.sizes_vary && !ServesManySizes(tile)) continue;
    const int64_t all_trips =
        CeilDiv(product.count(Contraction::kDepth), tile.depth);
    for (const int64_t parts : {1, 2, 3, 4, 6, 8, 12, 16, kMostSplits}) {
      const int64_t trips = CeilDiv(all_trips, parts);
      const Tiling tiling = {
          tile, CeilDiv(product.count(Contraction::kRow), tile.rows),
          CeilDiv(product.count(Contraction::kColumn), tile.columns),
          CeilDiv(all_trips, trips), trips};
      // Partial sums take room in the arena, so only an idle chip gets them.
      if (parts > 1 && batch * tiling.down * tiling.across * tiling.splits >
                           3L * chip.multiprocessors)
        break;
      const double time = EstimatedTime(tiling, batch, chip);
      if (time >= least) continue;
      least = time;
      best = tiling;
    }
  }
  return best;
}

}  // namespace sluice::cuda

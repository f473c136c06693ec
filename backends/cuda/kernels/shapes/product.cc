// Products and convolutions in exact f32.
//
// cuDNN's f32 engines want channels first, and neither library keeps the chip
// busy on the small products of a batch of one. A block computes one tile. If
// there are too few tiles, the depth is split among blocks too, and a second
// launch adds up their sums in order.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/backends/cuda/kernels/printing/team.h"
#include "sluice/backends/cuda/kernels/shapes/contraction.h"
#include "sluice/backends/cuda/kernels/shapes/product_tiling.h"
#include "sluice/backends/cuda/kernels/shapes/shapes.h"

namespace sluice::cuda {
namespace {

constexpr auto kBatch = Contraction::kBatch;
constexpr auto kRow = Contraction::kRow;
constexpr auto kColumn = Contraction::kColumn;
constexpr auto kDepth = Contraction::kDepth;

std::vector<Parameter> Joined(std::vector<Parameter> front,
                              const std::vector<Parameter>& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

int64_t OutputCount(const Contraction& product) {
  return product.count(kBatch) * product.count(kRow) * product.count(kColumn);
}

// Gives each thread `width` adjacent results, which `sum` computes into `sums`.
// The batch lies inside the rows, as a convolution's groups do.
void AddEachResult(const char* shape, const Contraction& product, int width,
                   const std::vector<Parameter>& sources,
                   const std::string& sum, LaunchList& list) {
  Sizes& sizes = list.sizes();
  const int64_t packs = OutputCount(product) / width;
  const int threads = Team().BlockSize(packs, sizes);
  list.Add(shape,
           {.blocks = CeilDiv(packs, threads),
            .threads = threads,
            .index_bound =
                kMostSplits * OutputCount(product) + int64_t{threads} * width},
           Joined(sources, product.Results()),
           Fill(R"(
               const Index result = (block * $threads + threadIdx.x) * $width;
               if (result < $count) {
                 const u32 column = result % $columns;
                 const Index batch = result / $columns % $batches;
                 const u32 row = result / $columns / $batches;
                 $coordinates
                 f32 sums[$width] = {};
                 $sum
                 $finish
               })",
                {{"$threads", threads},
                 {"$width", width},
                 {"$count", sizes.Of(OutputCount(product))},
                 {"$columns", sizes.Divisor(product.count(kColumn))},
                 {"$batches", sizes.Divisor(product.count(kBatch))},
                 {"$coordinates", product.Locate(kBatch, sizes) +
                                      product.Locate(kRow, sizes) +
                                      product.Locate(kColumn, sizes)},
                 {"$sum", sum},
                 {"$finish", product.Finish(width, sizes)}}));
}

// For groups too narrow to fill a tile, such as a depthwise convolution's.
void AddDirect(const Contraction& product, LaunchList& list) {
  Sizes& sizes = list.sizes();
  AddEachResult("direct", product, 1, product.Factors(),
                Fill(R"(
                    #pragma unroll 9
                    for (u32 depth = 0; depth < $depth; ++depth) {
                      $locate
                      const f32* const x = $input;
                      sums[0] = fmaf(x != nullptr ? Load(x) : 0, Load($weight), sums[0]);
                    })",
                     {{"$depth", sizes.Of(product.count(kDepth))},
                      {"$locate", product.Locate(kDepth, sizes)},
                      {"$input", product.Element(kRow, sizes)},
                      {"$weight", product.Element(kColumn, sizes)}}),
                list);
}

std::string PanelType(const Contraction& product, Contraction::Run side,
                      const Tile& tile) {
  const auto [along_depth, width] = product.ReadingOf(side);
  return absl::StrCat("Panel<", side == kRow ? tile.rows : tile.columns, ", ",
                      side == kRow ? tile.thread_rows : tile.thread_columns,
                      ", ", tile.depth, ", ", along_depth ? "true" : "false",
                      ", ", width, ">");
}

// Whether `name` is below `count`, given that it is below `limit`.
std::string Below(Sizes& sizes, const char* name, int64_t count,
                  int64_t limit) {
  if (!sizes.vary() && count == limit) return "true";
  return absl::StrCat(name, " < ", sizes.Of(count));
}

constexpr char kTileBody[] = R"(
    const u32 left = block % $across * $tile_columns;
    const u32 top = block / $across % $down * $tile_rows;
    const Index split = block / $across / $down % $splits;
    const Index batch = block / $across / $down / $splits;
    const u32 skipped = split * $split_depth;
    $locate_batch
    const auto locate_row = [&](u32 line, u32 done) -> const f32* {
      const u32 row = top + line, depth = skipped + done;
      $locate_row
      $locate_depth
      return $has_row && $has_depth ? $input : nullptr;
    };
    const auto locate_column = [&](u32 line, u32 done) -> const f32* {
      const u32 column = left + line, depth = skipped + done;
      $locate_column
      $locate_depth
      return $has_column && $has_depth ? $weight : nullptr;
    };
    const auto store = [&](u32 y, u32 x, f32 (&sums)[$width]) {
      const u32 row = top + y, column = left + x;
      if (!($has_row && $has_column)) return;
      $locate_row
      $locate_column
      $store
    };
    MultiplyTile<$row_panel, $column_panel, $groups, $stages, $width>($trips, locate_row, locate_column, store);
    )";

void AddTiles(const Contraction& product, const Tiling& tiling,
              const std::vector<Parameter>& results, const std::string& store,
              LaunchList& list) {
  Sizes& sizes = list.sizes();
  const Tile& tile = tiling.tile;
  const int64_t split_depth = tiling.trips * tile.depth;
  list.Add("product",
           {.blocks = product.count(kBatch) * tiling.splits * tiling.down *
                      tiling.across,
            .threads = tile.threads(),
            .index_bound = tiling.splits * OutputCount(product)},
           Joined(product.Factors(), results),
           Fill(kTileBody,
                {{"$across", sizes.Divisor(tiling.across)},
                 {"$down", sizes.Divisor(tiling.down)},
                 {"$splits", sizes.Divisor(tiling.splits)},
                 {"$split_depth", sizes.Of(split_depth)},
                 {"$trips", sizes.Of(tiling.trips)},
                 {"$tile_rows", tile.rows},
                 {"$tile_columns", tile.columns},
                 {"$groups", tile.groups},
                 {"$stages", tile.stages()},
                 {"$width", product.OutputWidth()},
                 {"$row_panel", PanelType(product, kRow, tile)},
                 {"$column_panel", PanelType(product, kColumn, tile)},
                 {"$locate_batch", product.Locate(kBatch, sizes)},
                 {"$locate_row", product.Locate(kRow, sizes)},
                 {"$locate_column", product.Locate(kColumn, sizes)},
                 {"$locate_depth", product.Locate(kDepth, sizes)},
                 {"$has_row", Below(sizes, "row", product.count(kRow),
                                    tiling.down * tile.rows)},
                 {"$has_column", Below(sizes, "column", product.count(kColumn),
                                       tiling.across * tile.columns)},
                 {"$has_depth", Below(sizes, "depth", product.count(kDepth),
                                      tiling.splits * split_depth)},
                 {"$input", product.Element(kRow, sizes)},
                 {"$weight", product.Element(kColumn, sizes)},
                 {"$store", store}}));
}

// Both add up the partial sums in order. The first needs a literal `$splits`.
constexpr char kSumUnrolled[] = R"(
    f32 parts[$splits][$width];
    EACH(split, $splits) LoadPack(parts[split], partials + (Index(split) * $count + result));
    EACH(split, $splits) EACH(k, $width) sums[k] += parts[split][k];
    )";
constexpr char kSumInLoop[] = R"(
    #pragma unroll 8
    for (Index split = 0; split < $splits; ++split) {
      f32 part[$width];
      LoadPack(part, partials + (split * $count + result));
      EACH(k, $width) sums[k] += part[k];
    }
    )";

}  // namespace

void AddProduct(const Contraction& product, LaunchList& list) {
  constexpr int64_t kFewColumns = 4;
  constexpr int64_t kShallow = 128;
  const bool has_enough_threads =
      product.count(kDepth) <= kShallow ||
      OutputCount(product) >= list.chip().threads() / 32;
  if (product.count(kColumn) <= kFewColumns && has_enough_threads) {
    AddDirect(product, list);
    return;
  }
  Sizes& sizes = list.sizes();
  const int width = product.OutputWidth();
  const Tiling tiling = ChooseTiling(product, list.chip());
  if (tiling.splits == 1) {
    AddTiles(product, tiling, product.Results(), product.Finish(width, sizes),
             list);
    return;
  }
  const int64_t count = OutputCount(product);
  const lowering::Address partials = list.Reserve(tiling.splits * count, kF32);
  AddTiles(product, tiling, {{"partials", kF32, partials, true}},
           Fill("StorePack(partials + (split * $count + (Index(row) * $batches "
                "+ batch) * $columns + column), sums);",
                {{"$count", sizes.Of(count)},
                 {"$batches", sizes.Of(product.count(kBatch))},
                 {"$columns", sizes.Of(product.count(kColumn))}}),
           list);
  AddEachResult("partial_sums", product, width, {{"partials", kF32, partials}},
                Fill(sizes.vary() ? kSumInLoop : kSumUnrolled,
                     {{"$splits", sizes.Of(tiling.splits)},
                      {"$width", width},
                      {"$count", sizes.Of(count)}}),
                list);
}

}  // namespace sluice::cuda

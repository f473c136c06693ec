// Elementwise steps in which some loads lie across the store.
//
// A block covers a square of two axes. It reads those loads along their own
// contiguous axis into shared memory, and then computes along the store's. A
// padding column spreads each tile's columns over the banks.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/printing/access.h"
#include "sluice/backends/cuda/kernels/printing/fragment.h"
#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/backends/cuda/kernels/printing/team.h"
#include "sluice/backends/cuda/kernels/shapes/shapes.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/tensor_type.h"

namespace sluice::cuda {
namespace {

using lowering::FusedStep;
using lowering::Instruction;

// Narrower axes would leave most of a tile idle, and the cache serves them.
constexpr int64_t kMinExtent = 16;
// Both keep the tiles within 48 KiB of shared memory.
constexpr int kMaxTiles = 5;
constexpr int64_t kMaxBytesInLargeTiles = 8;

// The axis along which to read an instruction, if it is a load that should be
// tiled.
int CrossAxis(const FusedStep& step, const Instruction& load) {
  if (load.kind != Instruction::Kind::kLoad ||
      load.arguments[0] != Instruction::kNone) {
    return kNoAxis;
  }
  const lowering::Strides& strides = step.loads[load.index].strides;
  int64_t least = std::abs(strides.back());
  int best = kNoAxis;
  for (int axis = 0; axis + 1 < step.rank(); ++axis) {
    const int64_t stride = std::abs(strides[axis]);
    if (stride != 0 && stride < least && step.extents[axis] >= kMinExtent) {
      least = stride;
      best = axis;
    }
  }
  return least <= 2 ? best : kNoAxis;
}

// Threads run along `along`, in packs; their slots are spread along `down`. The
// position in the tile is (y, x). Beyond the edges, coordinates are clamped.
Fragment::Layout Sweep(Sizes& sizes, const Shape& extents, int along, int down,
                       int width, int side, int threads) {
  const int per_line = side / width;
  const int lines = threads / per_line;
  const auto clamped = [&](int axis, const char* local, int step) {
    const std::string value = absl::StrCat("corner", axis, " + ", local);
    return Coordinate(extents, axis,
                      !sizes.vary() && extents[axis] % side == 0
                          ? value
                          : absl::StrCat("Min(", value, ", Index(",
                                         sizes.Of(extents[axis] - step), "))"));
  };
  return {
      .lane_axis = along,
      .width = width,
      .slot_axes = uint64_t{1} << along | uint64_t{1} << down,
      .slots = side / lines,
      .locate = absl::StrCat(
          Fill(R"(
                  const u32 x = threadIdx.x % $per_line * $width;
                  const u32 y = threadIdx.x / $per_line + u * $lines;
                  )",
               {{"$per_line", per_line}, {"$width", width}, {"$lines", lines}}),
          clamped(along, "x", width), clamped(down, "y", 1))};
}

// Declares the coordinates of the other axes, and where the tile starts.
std::string PrintCorner(Sizes& sizes, const Shape& extents, const Shape& tiles,
                        int cross, int side) {
  std::string text;
  int64_t inner = 1;
  const int last = static_cast<int>(extents.size()) - 1;
  for (int axis = last; axis >= 0; --axis) {
    const std::string number = absl::StrCat("block / ", sizes.Divisor(inner),
                                            " % ", sizes.Divisor(tiles[axis]));
    text += axis == last || axis == cross
                ? absl::StrCat("const Index corner", axis, " = ", number, " * ",
                               side, ";\n")
                : Coordinate(extents, axis, number);
    inner *= tiles[axis];
  }
  return text;
}

}  // namespace

bool AddTranspose(const FusedStep& step, LaunchList& list) {
  if (step.rank() < 2 || step.extents.back() < kMinExtent) return false;
  const int last = step.rank() - 1;
  int cross = kNoAxis;
  std::vector<int32_t> tiled;
  int64_t tiled_bytes = 0;
  for (int32_t i = 0; i < step.code.size() && tiled.size() < kMaxTiles; ++i) {
    const int axis = CrossAxis(step, step.code[i]);
    if (axis == kNoAxis || (cross != kNoAxis && axis != cross)) continue;
    cross = axis;
    tiled.push_back(i);
    tiled_bytes += ByteSize(lowering::RegisterType(step.code[i].dtype));
  }
  if (tiled.empty()) return false;

  const bool large = tiled_bytes <= kMaxBytesInLargeTiles &&
                     std::min(step.extents[cross], step.extents[last]) > 32 &&
                     step.row_count() > 8 * list.chip().threads();
  const int side = large ? 64 : 32;
  Shape tiles = step.extents;
  for (int axis : {cross, last}) tiles[axis] = CeilDiv(tiles[axis], side);

  const Accesses accesses(step);
  Sizes& sizes = list.sizes();
  const int read_width = accesses.PackWidth(cross, sizes);
  const int write_width = accesses.PackWidth(last, sizes);
  const int threads =
      std::min(kBlockSize, side * side / std::max(read_width, write_width));
  Fragment reader(
      accesses, sizes,
      Sweep(sizes, step.extents, cross, last, read_width, side, threads));
  Fragment writer(
      accesses, sizes,
      Sweep(sizes, step.extents, last, cross, write_width, side, threads));

  std::string declarations;
  std::string fill;
  const std::string read = reader.Compute(tiled);
  for (int32_t i : tiled) {
    absl::StrAppend(&declarations, "__shared__ ",
                    RegisterName(step.code[i].dtype), " tile", i, "[", side,
                    "][", side + 1, "];\n");
    absl::StrAppend(&fill, "tile", i, "[y][x", read_width > 1 ? " + k" : "",
                    "] = ", reader.Name(i), ";\n");
    writer.Override(
        i, Fill("tile$i[c$last - corner$last$lane][c$cross - corner$cross]",
                {{"$i", i},
                 {"$last", last},
                 {"$lane", write_width > 1 ? " + k" : ""},
                 {"$cross", cross}}));
  }
  const std::string compute = writer.Compute(writer.Results());
  const std::string inside = absl::StrCat(
      "corner", last, " + x < ", sizes.Of(step.extents[last]), " && corner",
      cross, " + y < ", sizes.Of(step.extents[cross]));

  list.Add(
      "transpose", {.blocks = ElementCount(tiles), .threads = threads},
      accesses.Parameters(),
      Fill(R"(
               $declarations
               $corner
               {
                 $read
               }
               __syncthreads();
               $write
               __syncthreads();)",
           {{"$declarations", declarations},
            {"$corner", PrintCorner(sizes, step.extents, tiles, cross, side)},
            {"$read", absl::StrCat(reader.Begin(), read,
                                   reader.EachSlot(reader.EachLane(fill)))},
            {"$write",
             absl::StrCat(writer.Begin(), compute, writer.Store(inside))}}));
  return true;
}

}  // namespace sluice::cuda

// Elementwise steps. Adjacent threads take adjacent packs along the last axis.

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/printing/access.h"
#include "sluice/backends/cuda/kernels/printing/fragment.h"
#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/backends/cuda/kernels/printing/team.h"
#include "sluice/backends/cuda/kernels/shapes/shapes.h"
#include "sluice/backends/lowering/plan/fused_step.h"

namespace sluice::cuda {
namespace {

constexpr int kBytesInFlight = 32;

std::string Print(const Accesses& accesses, Sizes& sizes,
                  const Fragment::Layout& layout) {
  Fragment fragment(accesses, sizes, layout);
  const std::string compute = fragment.Compute(fragment.Results());
  return absl::StrCat(fragment.Begin(), compute, fragment.Store("live"));
}

// The elements of a one-axis step that make up no whole pack.
std::string PrintRemainder(const Accesses& accesses, Sizes& sizes, int width) {
  const Shape& extents = accesses.step().extents;
  const int64_t left = extents[0] % width;
  const std::string locate =
      "const bool live = true;\n" +
      Coordinate(extents, 0,
                 absl::StrCat(sizes.Of(extents[0] - left), " + threadIdx.x"));
  return absl::StrCat("if (block == 0 && threadIdx.x < ", sizes.Of(left),
                      ") {\n", Print(accesses, sizes, {.locate = locate}),
                      "}\n");
}

}  // namespace

void AddMap(const lowering::FusedStep& step, LaunchList& list) {
  const Accesses accesses(step);
  Sizes& sizes = list.sizes();
  const int64_t count = step.row_count();
  const int axis = step.rank() - 1;
  // Until the chip has work, more threads beat more work for each. Where sizes
  // vary, only what might not fill one pack is worth another kernel.
  const bool small =
      sizes.vary() ? step.rank() <= 1 && count < kPackBytes
                   : count <= kWarpSize + list.chip().threads() / kWarpSize;
  const bool ragged = step.rank() == 1;
  const int width = small ? 1 : accesses.PackWidth(axis, sizes, ragged);
  const int64_t packs = count / width;
  const bool large = packs > list.chip().threads();
  const int slots = large ? accesses.Slots(width, kBytesInFlight) : 1;
  const int threads =
      large ? kBlockSize
            : Team().BlockSize(sizes.vary() ? count : packs, sizes);
  const int per_block = threads * slots;

  const std::string number =
      absl::StrCat("block * ", per_block, " + u * ", threads, " + threadIdx.x");
  std::string body = Print(
      accesses, sizes,
      {.lane_axis = axis,
       .width = width,
       .slot_axes = ~uint64_t{0},
       .slots = slots,
       .locate =
           Clamped(sizes, "pack", "live", number, packs, per_block) +
           Unravel(sizes, "pack", step.extents, 0, step.rank(), axis, width)});
  if (sizes.vary() ? ragged && width > 1 : count % width != 0) {
    body += PrintRemainder(accesses, sizes, width);
  }
  list.Add("map",
           {.blocks = CeilDiv(packs, per_block),
            .threads = threads,
            .index_bound = packs + per_block},
           accesses.Parameters(), body);
}

}  // namespace sluice::cuda

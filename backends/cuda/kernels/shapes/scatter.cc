// Scatters, in the specified order and with no atomics.
//
// A line is the updates that differ only along the scatter's axis; different
// lines touch different elements. Each element of the target has one owner,
// which reads all of its line's indices in order and applies those that are its
// own. So a line's owners share the slow part, the trips to the target.

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/backends/cuda/kernels/printing/team.h"
#include "sluice/backends/cuda/kernels/shapes/shapes.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/tensor_type.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::cuda {
namespace {

// Indices that a thread loads before it looks at the first.
constexpr int64_t kMaxSlots = 4;

constexpr char kScatterBody[] = R"(
    using Crew = Team<$size, 1>;
    const Index number = block * $per_block + Crew::Number();
    if (number < $teams) {
      const Index line = number % $lines;
      const Index owner = number / $lines;
      $coordinates
      #pragma unroll 1
      for (Index first = 0; first < $length; first += $size * $slots) {
        i64 index[$slots];
        EACH(u, $slots) {
          $position
          index[u] = Load(indices + ($index_offset + i64(j) * $index_stride));
        }
        EACH(u, $slots) {
          $position
          const i64 at = index[u] < 0 ? index[u] + $extent : index[u];
          const bool mine = live && u64(at) < $extent && u64(at) % $owners == owner;
          Crew::InTurn(mine, [&] {
            auto* const to = target + ($target_offset + at * $target_stride);
            const auto update = Load(updates + ($update_offset + i64(j) * $update_stride));
            $apply
          });
        }
      }
    })";

}  // namespace

void AddScatter(const lowering::ScatterStep& step, LaunchList& list) {
  Sizes& sizes = list.sizes();
  const int axis = step.axis;
  const int64_t length = step.updates.shape[axis];
  const int64_t extent = step.target.shape[axis];
  Shape across = step.updates.shape;
  across[axis] = 1;
  const int64_t lines = ElementCount(across);

  // An owner is a thread if adjacent lines make its reads coalesce, and else a
  // warp, which reads 32 indices at a time.
  const bool along_last = axis == step.updates.rank() - 1;
  const bool warps =
      length >= 2L * kWarpSize &&
      (lines < kWarpSize ||
       (along_last && lines * kWarpSize <= list.chip().threads()));
  const Team team = {.size = warps ? kWarpSize : 1};
  const int64_t slots = sizes.vary()
                            ? kMaxSlots
                            : std::min(kMaxSlots, CeilDiv(length, team.size));
  // Every further owner reads all the indices again, so they fill only part of
  // the chip.
  int64_t owners = 1;
  while (2 * owners <= std::min(length, extent) &&
         2 * owners * lines * team.size <= list.chip().threads() / 2) {
    owners *= 2;
  }
  const int64_t teams = lines * owners;
  const int threads = team.BlockSize(teams, sizes);
  const int per_block = threads / team.size;

  const auto offset = [&](const lowering::View& view) {
    lowering::Strides strides = view.strides;
    for (int i = 0; i < across.size(); ++i) {
      if (across[i] == 1) strides[i] = 0;
    }
    return Offset(sizes, across, strides);
  };
  const std::string body = Fill(
      kScatterBody,
      {{"$size", team.size},
       {"$per_block", per_block},
       {"$teams", sizes.Of(teams)},
       {"$lines", sizes.Divisor(lines)},
       {"$owners", sizes.Divisor(owners)},
       {"$coordinates", Unravel(sizes, "line", across, 0, step.updates.rank())},
       {"$length", sizes.Of(length)},
       {"$extent", sizes.Of(extent)},
       {"$slots", slots},
       {"$position",
        Clamped(sizes, "j", "live",
                absl::StrCat("first + u * ", team.size, " + Crew::Member()"),
                length, team.size * slots)},
       {"$index_offset", offset(step.indices)},
       {"$index_stride", sizes.Of(step.indices.strides[axis])},
       {"$target_offset", offset(step.target)},
       {"$target_stride", sizes.Of(step.target.strides[axis])},
       {"$update_offset", offset(step.updates)},
       {"$update_stride", sizes.Of(step.updates.strides[axis])},
       {"$apply", step.combiner == Combiner::kReplace
                      ? "Store(to, update);"
                      : absl::StrCat("StoreConverted(to, Combine<k",
                                     NameOf(step.combiner),
                                     ">(Widen(Load(to)), Widen(update)));")}});
  list.Add("scatter",
           {.blocks = CeilDiv(teams, per_block),
            .threads = threads,
            .index_bound = length + team.size * slots},
           {{.name = "indices", .dtype = kI64, .address = step.indices.address},
            {.name = "updates",
             .dtype = step.updates.dtype,
             .address = step.updates.address},
            {.name = "target",
             .dtype = step.target.dtype,
             .address = step.target.address,
             .written = true}},
           body);
}

}  // namespace sluice::cuda

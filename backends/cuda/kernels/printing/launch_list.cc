#include "sluice/backends/cuda/kernels/printing/launch_list.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/backends/cuda/kernels/printing/team.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"

namespace sluice::cuda {

lowering::Address LaunchList::Reserve(int64_t count, DType dtype) {
  const int64_t start = AlignedUp(workspace_bytes_, kBufferAlignment);
  workspace_bytes_ = start + count * ByteSize(dtype);
  return {.buffer = workspace_.buffer, .offset = workspace_.offset + start};
}

void LaunchList::Add(std::string_view shape, const Grid& grid,
                     const std::vector<Parameter>& parameters,
                     std::string_view body) {
  KernelLaunch& launch = launches_.emplace_back();
  launch.blocks = std::min(grid.blocks, chip_.max_blocks);
  launch.threads = grid.threads;
  std::vector<std::string> declarations;
  for (const Parameter& parameter : parameters) {
    declarations.push_back(absl::StrCat(parameter.written ? "" : "const ",
                                        StorageName(parameter.dtype), "* ",
                                        parameter.name));
    launch.arguments.push_back(parameter.address);
  }
  // The top bit stays free, so that a loop's last increment cannot wrap.
  const bool narrow = std::max(grid.index_bound, grid.blocks * grid.threads) <=
                      std::numeric_limits<int32_t>::max();
  std::string awaiting =
      absl::StrCat(grid.awaits_itself ? "" : kAwaitInputs, body);
  const bool fills_chip = grid.blocks * grid.threads > chip_.threads();
  if (sizes_.vary()) {
    awaiting = Fill(awaiting,
                    {{kAwaitInputs,
                      absl::StrCat("if (", sizes_.Of(fills_chip ? 1 : 0), ") ",
                                   kAwaitInputsAlone, "else ", kAwaitInputs)}});
  } else if (fills_chip) {
    awaiting = Fill(awaiting, {{kAwaitInputs, kAwaitInputsAlone}});
  }
  const std::string marked = Fill(grid.blocks == launch.blocks ? R"(
          using Index = $type;
          const Index block = blockIdx.x;
          $body)"
                                                               : R"(
          using Index = $type;
          for (Index block = blockIdx.x; block < $blocks; block += gridDim.x) {
            $body
          })",
                                  {{"$type", narrow ? "u32" : "u64"},
                                   {"$blocks", sizes_.Of(grid.blocks)},
                                   {"$body", awaiting}});
  std::string text = sizes_.Bind(marked, declarations, launch.numbers);
  launch.kernel = DefineKernel(shape, grid.threads, std::move(declarations),
                               std::move(text));
}

}  // namespace sluice::cuda

#include "sluice/backends/cuda/kernels/shapes/chain.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/backends/cuda/kernels/printing/team.h"

namespace sluice::cuda {

bool Chain::Takes(const Kernel& kernel, uint32_t blocks) const {
  // Longer chains would be slow to compile, and seldom repeat.
  constexpr int kMostLinks = 8;
  // A single warp needs neither barriers nor shared memory, so the others can
  // sit it out. One link may be wider, and has the whole block.
  return blocks == 1 && !kernel.body.starts_with(kAwaitInputsAlone) &&
         links_.size() < kMostLinks &&
         std::min(threads_, kernel.threads) <= kWarpSize &&
         parameter_count_ + kernel.parameters.size() <= kMaxParameters;
}

void Chain::Add(Kernel kernel) {
  threads_ = std::max(threads_, kernel.threads);
  parameter_count_ += static_cast<int>(kernel.parameters.size());
  links_.push_back(std::move(kernel));
}

Kernel Chain::Joined() const {
  if (links_.size() == 1) return links_[0];
  std::vector<std::string> parameters;
  std::vector<std::string> calls;
  for (const Kernel& link : links_) {
    std::vector<std::string> arguments;
    for (const std::string& declaration : link.parameters) {
      arguments.push_back(absl::StrCat("p", parameters.size()));
      parameters.push_back(declaration.substr(0, declaration.rfind(' ') + 1) +
                           arguments.back());
    }
    calls.push_back(Fill(R"(
        if (threadIdx.x < $threads) []($parameters) {
          $body
        }($arguments);
        )",
                         {{"$threads", link.threads},
                          {"$parameters", absl::StrJoin(link.parameters, ", ")},
                          {"$body", link.body},
                          {"$arguments", absl::StrJoin(arguments, ", ")}}));
  }
  return DefineKernel(
      "chain", threads_, std::move(parameters),
      absl::StrCat(kAwaitInputs, absl::StrJoin(calls, "__syncthreads();\n")));
}

}  // namespace sluice::cuda

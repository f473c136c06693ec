#include "sluice/backends/cuda/kernels/kernel.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/kernels/digest.h"
#include "sluice/backends/cuda/kernels/preludes/prelude.h"

namespace sluice::cuda {
namespace {

// Bodies are pasted together from pieces that do not know their depth.
std::string Indented(std::string_view body) {
  std::string text;
  int depth = 1;
  for (std::string_view line :
       absl::StrSplit(body, '\n', absl::SkipWhitespace())) {
    line = absl::StripAsciiWhitespace(line);
    if (line.starts_with('}')) --depth;
    absl::StrAppend(&text, std::string(2L * depth, ' '), line, "\n");
    if (line.ends_with('{')) ++depth;
  }
  return text;
}

}  // namespace

Kernel DefineKernel(std::string_view shape, int threads,
                    std::vector<std::string> parameters, std::string body) {
  const std::string head = absl::StrCat(
      "extern \"C\" __global__ void __launch_bounds__(", threads, ")\n");
  const std::string tail = absl::StrCat("(", absl::StrJoin(parameters, ", "),
                                        ") {\n", Indented(body), "}\n");
  const std::string name = absl::StrCat(shape, "_", Digest(head + tail));
  return {name, absl::StrCat(head, name, tail), threads, std::move(parameters),
          std::move(body)};
}

std::string ModuleSource(absl::Span<const Kernel> kernels) {
  std::string source = absl::StrCat(ScalarPrelude(), ThreadPrelude(),
                                    ProductPrelude(), AttentionPrelude());
  const auto divides = [](const Kernel& kernel) {
    return absl::StrContains(kernel.source, "Divisor ");
  };
  if (std::ranges::any_of(kernels, divides)) source += DivisorPrelude();
  for (const Kernel& kernel : kernels) {
    absl::StrAppend(&source, "\n", kernel.source);
  }
  return source;
}

}  // namespace sluice::cuda

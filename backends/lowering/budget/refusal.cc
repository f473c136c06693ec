#include "sluice/backends/lowering/budget/refusal.h"

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "sluice/ir/errors.h"

namespace sluice::lowering {
namespace {

// A fused step is named after all of its ops, and a loop over slices after two.
std::string_view LastOp(std::string_view step) {
  for (const std::string_view separator : {", ", " to "}) {
    const size_t at = step.rfind(separator);
    if (at != std::string_view::npos) step.remove_prefix(at + separator.size());
  }
  return step;
}

}  // namespace

std::string DescribePeak(const PeakExplanation& why) {
  constexpr int kMostNamed = 3;
  std::string text =
      absl::StrCat("its peak is at ", LastOp(why.peak_step), ", which holds ");
  for (int i = 0; i < why.largest.size() && i < kMostNamed; ++i) {
    const PeakExplanation::LiveTensor& tensor = why.largest[i];
    absl::StrAppend(&text, i > 0 ? "; " : "", tensor.what, " of ", tensor.bytes,
                    " bytes from ", LastOp(tensor.made_by));
  }
  return why.largest.size() > kMostNamed ? text + "; and more" : text;
}

absl::Status Refusal(int64_t budget, const MemoryReport& smallest) {
  return ResourceExhausted(
      "the memory budget of ", budget,
      " bytes cannot be met. The smallest plan takes ",
      absl::StrFormat("about %.3g times the work, and ",
                      smallest.relative_time()),
      DescribePeak(smallest.explanation.value_or(PeakExplanation())),
      ". So the smallest arena found needs ", smallest.arena_bytes, " bytes");
}

}  // namespace sluice::lowering

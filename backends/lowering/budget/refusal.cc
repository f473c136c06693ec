#include "sluice/backends/lowering/budget/refusal.h"

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "sluice/ir/errors.h"

namespace sluice::lowering {
namespace {

// A fused step is named after all of its ops.
std::string_view LastOp(std::string_view step) {
  const size_t comma = step.rfind(", ");
  return comma == std::string_view::npos ? step : step.substr(comma + 2);
}

}  // namespace

absl::Status Refusal(int64_t budget, const MemoryReport& smallest) {
  constexpr int kMostNamed = 3;
  const PeakExplanation why = smallest.explanation.value_or(PeakExplanation());
  std::string live;
  for (int i = 0; i < why.largest.size() && i < kMostNamed; ++i) {
    const PeakExplanation::LiveTensor& tensor = why.largest[i];
    absl::StrAppend(&live, i > 0 ? "; " : "", tensor.what, " of ", tensor.bytes,
                    " bytes from ", LastOp(tensor.made_by));
  }
  return ResourceExhausted("the memory budget of ", budget,
                           " bytes cannot be met. The lowest peak is at ",
                           LastOp(why.peak_step), ", which holds ", live,
                           why.largest.size() > kMostNamed ? "; and more" : "",
                           absl::StrFormat(". For about %.3g times the work, ",
                                           smallest.relative_time()),
                           "the smallest arena found needs ",
                           smallest.arena_bytes, " bytes");
}

}  // namespace sluice::lowering

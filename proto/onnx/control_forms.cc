#include "sluice/proto/onnx/control_forms.h"

#include <cstdint>
#include <utility>

namespace sluice::onnx {
namespace {

constexpr int64_t kMostUnrolledWork = int64_t{1} << 19;

}  // namespace

bool ControlForms::StartOver() {
  if (!std::exchange(learned_, false)) return false;
  // A third import is rare: a failed trial had fixed an input that decides
  // another node's form. From then on all work counts, which bounds their
  // number.
  if (std::exchange(started_over_, true)) {
    BeginRepeating();
  } else {
    spent_ = 0;
  }
  return true;
}

absl::Status ControlForms::Spend(int64_t work) {
  spent_ += work;
  if (spent_ <= kMostUnrolledWork) return absl::OkStatus();
  return Unsupported(
      "unrolling the model's loops and sequences takes more than "
      "the limit of ",
      kMostUnrolledWork, " nodes");
}

}  // namespace sluice::onnx

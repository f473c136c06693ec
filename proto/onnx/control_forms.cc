#include "sluice/proto/onnx/control_forms.h"

#include <cstdint>
#include <utility>

namespace sluice::onnx {
namespace {

constexpr int64_t kMostUnrolledWork = int64_t{1} << 19;

}  // namespace

// Counts like an odometer, whose fastest wheel is the innermost node.
bool ControlForms::Advance() {
  if (spent_ > kMostUnrolledWork) return false;
  is_retry_ = true;
  for (const Node* node : std::exchange(failed_, {})) {
    Form& form = forms_[node];
    if (form != Form::kLastResort) {
      form = form == Form::kExact ? Form::kAtImport : Form::kLastResort;
      return true;
    }
    form = Form::kExact;
  }
  return false;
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

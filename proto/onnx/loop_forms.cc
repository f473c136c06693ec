#include "sluice/proto/onnx/loop_forms.h"

#include <cstdint>
#include <utility>

namespace sluice::onnx {
namespace {

constexpr int64_t kMostUnrolledWork = int64_t{1} << 19;

}  // namespace

LoopForms::Form LoopForms::Enter(const Node& loop) {
  const Form form = forms_[&loop];
  if (form == Form::kExactLoop) ++exact_loops_;
  return form;
}

void LoopForms::Leave(const Node& loop, bool failed) {
  if (forms_[&loop] == Form::kExactLoop) --exact_loops_;
  if (failed) failed_.push_back(&loop);
}

// Counts like an odometer, whose fastest wheel is the innermost loop.
bool LoopForms::Advance() {
  if (spent_ > kMostUnrolledWork) return false;
  is_retry_ = true;
  for (const Node* loop : std::exchange(failed_, {})) {
    Form& form = forms_[loop];
    if (form != Form::kLoop) {
      form = form == Form::kExactLoop ? Form::kUnrolled : Form::kLoop;
      return true;
    }
    form = Form::kExactLoop;
  }
  return false;
}

absl::Status LoopForms::Spend(int64_t work) {
  spent_ += work;
  if (spent_ <= kMostUnrolledWork) return absl::OkStatus();
  return Unsupported(
      "unrolling the model's loops and sequences takes more than "
      "the limit of ",
      kMostUnrolledWork, " nodes");
}

}  // namespace sluice::onnx

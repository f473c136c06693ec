// What the printers of all stages write into.

#ifndef SLUICE_BACKENDS_LOWERING_PLAN_INDENTED_TEXT_H_
#define SLUICE_BACKENDS_LOWERING_PLAN_INDENTED_TEXT_H_

#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"

namespace sluice::lowering {

// Lines, with the inner ones indented.
class IndentedText {
 public:
  void Line(const auto&... pieces) {
    absl::StrAppend(&text_, std::string(2L * depth_, ' '), pieces..., "\n");
  }
  void Indent(absl::FunctionRef<void()> write_lines) {
    ++depth_;
    write_lines();
    --depth_;
  }
  std::string Take() && { return std::move(text_); }

 private:
  std::string text_;
  int depth_ = 0;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_PLAN_INDENTED_TEXT_H_

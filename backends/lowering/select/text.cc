#include "sluice/backends/lowering/select/text.h"

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "sluice/backends/lowering/plan/text.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/program.h"

namespace sluice::lowering {
namespace {

void Print(const Draft& draft, std::string_view title, IndentedText& text) {
  if (draft.steps.empty()) return;
  text.Line(title);
  text.Indent([&] {
    for (int i = 0; i < draft.steps.size(); ++i) {
      Print(draft.steps[i], i, text);
      const std::vector<Draft>& bodies = draft.notes[i].bodies;
      const auto* branch = std::get_if<BranchStep>(&draft.steps[i].work);
      text.Indent([&] {
        for (int k = 0; k < bodies.size(); ++k) {
          Print(bodies[k],
                branch != nullptr ? internal::BranchName(branch->is_switch, k)
                                  : "body",
                text);
        }
      });
    }
  });
}

}  // namespace

void Print(const BufferTable& buffers, IndentedText& text) {
  for (int i = 0; i < buffers.size(); ++i) {
    const BufferTable::Entry& buffer = buffers[BufferId(i)];
    if (buffer.bytes == 0) continue;
    text.Line(
        "b", i, ": ", NameOf(buffer.kind), ", ", buffer.bytes, " bytes",
        buffer.place.buffer.valid() ? ", at " + ToText(buffer.place) : "");
  }
}

std::string ToText(const Selection& selection) {
  IndentedText text;
  Print(selection.buffers, text);
  Print(selection.on_constants, "on constants", text);
  Print(selection.on_variables, "on variables", text);
  for (int i = 0; i < selection.contexts.size(); ++i) {
    const std::optional<Draft>& draft = selection.contexts[i];
    if (draft) Print(*draft, NameOf(static_cast<ExecutionContext>(i)), text);
  }
  return std::move(text).Take();
}

}  // namespace sluice::lowering

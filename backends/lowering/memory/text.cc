#include "sluice/backends/lowering/memory/text.h"

#include <optional>
#include <string>
#include <utility>

#include "sluice/backends/lowering/plan/indented_text.h"
#include "sluice/backends/lowering/plan/text.h"
#include "sluice/backends/lowering/select/text.h"
#include "sluice/ir/program.h"

namespace sluice::lowering {

std::string ToText(const Placement& placement) {
  IndentedText text;
  Print(placement.buffers, text);
  Print(placement.on_constants.block, "on constants", text);
  Print(placement.on_variables.block, "on variables", text);
  for (int i = 0; i < placement.contexts.size(); ++i) {
    const std::optional<Arrangement>& context = placement.contexts[i];
    if (context)
      Print(context->block, NameOf(static_cast<ExecutionContext>(i)), text);
  }
  return std::move(text).Take();
}

}  // namespace sluice::lowering

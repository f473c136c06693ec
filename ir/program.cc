#include "sluice/ir/program.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/printable.h"

namespace sluice {

std::string_view NameOf(ExecutionContext context) {
  switch (context) {
    case ExecutionContext::kLoadWeights:
      return "load-weights";
    case ExecutionContext::kNormal:
      return "normal";
    case ExecutionContext::kStoreWeights:
      return "store-weights";
  }
  return "invalid";
}

std::string Graph::OpName(OpId id) const {
  const Op& named = op(id);
  return absl::StrCat(internal::Escaped(named.scope),
                      named.scope.empty() ? "" : "/", named.primitive.label(),
                      "#", id);
}

std::vector<GraphId> Graph::Callees() const {
  std::vector<GraphId> callees;
  absl::flat_hash_set<GraphId> seen;
  for (const Op& caller : ops) {
    for (GraphId callee : caller.primitive.callees()) {
      if (seen.insert(callee).second) callees.push_back(callee);
    }
  }
  return callees;
}

}  // namespace sluice

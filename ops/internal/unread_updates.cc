#include "sluice/ops/internal/unread_updates.h"

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_set.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::internal {
namespace {

class UpdateReaders {
 public:
  UpdateReaders(BuilderState& builder, Draft& draft)
      : builder_(builder),
        draft_(draft),
        graph_(builder.GraphOf(draft)),
        is_read_(graph_.values.size()) {
    for (const Op& op : graph_.ops) {
      for (const ValueId operand : op.operands)
        is_read_[operand.index()] = true;
    }
    for (const Graph::Output& output : graph_.outputs)
      is_read_[output.value.index()] = true;
  }

  // Whether an op wrote this version, and neither it nor a later one reads it.
  bool IsUnread(ValueId version) const {
    const Draft::Value& facts = draft_.values[version.index()];
    if (is_read_[version.index()] || facts.first == version ||
        facts.origin != version) {
      return false;
    }
    const Op& op = graph_.op(facts.producer);
    if (const auto* call = op.primitive.As<prim::Call>()) {
      const auto place = std::ranges::find(op.results, version);
      const int32_t slot = op.updates.end()[place - op.results.end()];
      Draft& callee = builder_.finished(call->callee);
      const ValueId input = builder_.GraphOf(callee).inputs[slot].value;
      return UpdateReaders(builder_, callee)
          .IsUnread(callee.values[input.index()].current);
    }
    // A later pass may read it, and a kernel what it has written itself.
    return op.primitive.callees().empty() && op.results.size() == 1;
  }

 private:
  BuilderState& builder_;
  const Draft& draft_;
  const Graph& graph_;
  std::vector<bool> is_read_;  // By value.
};

}  // namespace

std::vector<std::string> WarningsOfUnreadUpdates(BuilderState& builder) {
  Draft& draft = builder.draft();
  if (draft.update_sites.empty() || !builder.status.ok()) return {};
  const Graph& graph = builder.graph();
  const UpdateReaders readers(builder, draft);
  std::vector<std::string> warnings;
  absl::flat_hash_set<std::string> lines;
  for (const auto& [version, where, should_last] : draft.update_sites) {
    const Draft::Value& first =
        draft.values[draft.values[version.index()].first.index()];
    if (first.lasts) continue;
    const bool is_lost = should_last && first.is_input &&
                         !draft.values[first.current.index()].is_output;
    if (!is_lost && !readers.IsUnread(version)) continue;
    const std::string line = absl::StrCat(where.file_name(), ":", where.line());
    if (!lines.insert(line).second) continue;
    warnings.push_back(absl::StrCat(
        line, ": in graph ", Quoted(graph.name), ", ",
        is_lost ? "no later step" : "nothing", " can read this update of a",
        !first.is_input          ? " temporary"
        : draft.id == kMainGraph ? "n input; make that a variable or an output"
                                 : "n input that is passed by value; "
                                   "declare that with ByRef"));
  }
  return warnings;
}

void LogWarnings(const std::vector<std::string>& warnings) {
  if (warnings.empty()) return;
  // A family builds its program again for every size.
  static std::mutex mutex;
  static absl::NoDestructor<absl::flat_hash_set<std::string>> logged;
  const std::scoped_lock lock(mutex);
  for (const std::string& warning : warnings) {
    if (logged->insert(warning).second) LOG(WARNING) << warning;
  }
}

}  // namespace sluice::internal

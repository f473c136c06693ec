#include "sluice/transforms/compose/weight_table.h"

#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/deferred.h"
#include "sluice/transforms/rewriter.h"

namespace sluice::transforms {
namespace {

// Each graph has a constant of its own, and a file does not say that two small
// ones are the same.
bool AreOneWeight(const Array& a, const Array& b) {
  using internal::Deferred;
  return a.type() == b.type() &&
         (Deferred::Identity(a) == Deferred::Identity(b) || a == b);
}

}  // namespace

WeightTable::WeightTable(const Program& program) : program_(program) {
  std::set<std::string> taken;
  for (const Graph::Input& input : program.main().inputs)
    taken.insert(input.name);
  for (const Graph::Data& variable : program.main().variables) {
    taken.insert(variable.name);
    if (IsFloat(variable.array.dtype()))
      weights_[variable.name] = variable.array;
  }
  const std::vector<bool> is_seen =
      internal::ReachedGraphs(program, internal::Reach::kOutsideComposites);
  for (size_t i = 0; i < is_seen.size(); ++i) {
    if (!is_seen[i]) continue;
    for (const Graph::Data& constant : program.graphs[i].constants) {
      if (!constant.name.empty() && IsFloat(constant.array.dtype()))
        Add(constant, taken);
    }
  }
}

void WeightTable::Add(const Graph::Data& constant,
                      const std::set<std::string>& taken) {
  std::string& name = names_[&constant] = constant.name;
  for (int number = 2; true; ++number) {
    if (!taken.contains(name) &&
        AreOneWeight(weights_.try_emplace(name, constant.array).first->second,
                     constant.array)) {
      return;
    }
    name = absl::StrCat(constant.name, ".", number);
  }
}

absl::StatusOr<Program> WeightTable::Unfreeze(
    const std::set<std::string>& names) const {
  absl::flat_hash_map<std::string, Tensor> variables;
  return Rewrite(program_, [&](Rewriter& r) {
    for (const Graph::Data& constant : r.graph().constants) {
      const auto found = names_.find(&constant);
      if (found == names_.end() || !names.contains(found->second)) continue;
      const std::string& name = found->second;
      if (!variables.contains(name))
        variables[name] = r.builder().Variable(name, constant.array);
      r.Replace(constant.value, variables[name]);
    }
  });
}

}  // namespace sluice::transforms

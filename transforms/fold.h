// Constant folding: what is known of a graph's values before it runs.

#ifndef SLUICE_TRANSFORMS_FOLD_H_
#define SLUICE_TRANSFORMS_FOLD_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "sluice/ir/array.h"
#include "sluice/ir/id.h"
#include "sluice/ir/program.h"

namespace sluice::transforms {

class Rewriter;

// Follows one graph as it grows, and evaluates an op once it is needed.
class KnownValues {
 public:
  std::optional<Array> Find(const Graph& graph, ValueId value);

  // The places in `graph.inputs` of the unknown inputs that `value` depends on.
  std::vector<int> InputsBehind(const Graph& graph, ValueId value);

  // From now on, the input counts as a constant.
  void Assume(ValueId input, Array array);
  // The value, which no Find has seen yet, stays unknown.
  void Hide(ValueId value) { hidden_.insert(value); }

 private:
  void CatchUp(const Graph& graph);
  void EvaluateOp(const Graph& graph, const Op& op);

  absl::flat_hash_map<ValueId, Array> arrays_;
  // The ops of values that depend only on constants, and have not been needed.
  absl::flat_hash_map<ValueId, size_t> unevaluated_;
  absl::flat_hash_set<ValueId> hidden_;
  size_t constants_seen_ = 0;
  size_t ops_seen_ = 0;
  int64_t folded_elements_ = 0;
};

// A pass that replaces small known values by constants.
void FoldConstants(Rewriter& rewriter);
// The same, but for what depends on a float constant that has a name.
void FoldAllButWeights(Rewriter& rewriter);

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_FOLD_H_

// Constant folding: what is known of a graph's values before it runs.

#ifndef SLUICE_PROTO_ONNX_FOLD_H_
#define SLUICE_PROTO_ONNX_FOLD_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/ir/array.h"
#include "sluice/ir/id.h"
#include "sluice/ir/program.h"

namespace sluice::onnx {

// Follows one graph as it grows, evaluating each op once.
class KnownValues {
 public:
  std::optional<Array> Find(const Graph& graph, ValueId value);

  // The places in `graph.inputs` of the unknown inputs that `value` depends on.
  std::vector<int> InputsBehind(const Graph& graph, ValueId value);

  // From now on, the input counts as a constant.
  void Assume(ValueId input, Array array);

 private:
  void CatchUp(const Graph& graph);

  absl::flat_hash_map<ValueId, Array> arrays_;
  size_t constants_seen_ = 0;
  size_t ops_seen_ = 0;
  int64_t folded_elements_ = 0;
};

// The graph with constants for its known values, and without the ops and
// constants that nothing needs. It must have no variables or ordering edges.
Graph Fold(const Graph& graph);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_FOLD_H_

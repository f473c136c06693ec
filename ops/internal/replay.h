// Adds the ops of a finished graph to the current one.
//
// Everything here may be used only inside an OpCall.

#ifndef SLUICE_OPS_INTERNAL_REPLAY_H_
#define SLUICE_OPS_INTERNAL_REPLAY_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "sluice/ir/program.h"
#include "sluice/ops/tensor.h"

namespace sluice::internal {

// Scopes and ordering edges are kept. Tensors may have named axes, and the ops
// are then batched. It is for the body of a Define, and sets the name scope.
class Replay {
 public:
  // `ids` has the builder's id for each graph of the source's program. It is
  // empty if that is the builder's own. Both must outlive this.
  Replay(const Graph& source, absl::Span<const GraphId> ids);

  // Every value that is read, and is no constant and no result, needs this.
  void Bind(ValueId value, const Tensor& tensor) {
    tensors_[value.index()] = tensor;
  }
  void Run(ExecutionContext context);
  Tensor TensorOf(ValueId value);

  // All of that for a subgraph. Returns its outputs.
  std::vector<Tensor> RunSubgraph(const std::vector<Tensor>& inputs);

 private:
  void Add(const Op& op);
  void PrepareUpdates(const Op& op);

  const Graph& source_;
  absl::Span<const GraphId> ids_;
  // By value.
  std::vector<Tensor> tensors_;
  std::vector<const Graph::Data*> constants_;
  std::vector<bool> is_output_;
  std::vector<bool> is_shared_;  // Its updates are seen outside the graph.
};

// Gives the builder a copy of each subgraph that the main graph of `program`
// leads to, with its composite and gradient. Returns their ids, by graph.
std::vector<GraphId> CopySubgraphs(const Program& program);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_REPLAY_H_

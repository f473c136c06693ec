// Where a pass may send a tensor to the host without changing how a program
// runs.

#ifndef SLUICE_TRANSFORMS_DEBUG_REPORTER_H_
#define SLUICE_TRANSFORMS_DEBUG_REPORTER_H_

#include <string>
#include <vector>

#include "sluice/ir/program.h"
#include "sluice/ops/tensor.h"
#include "sluice/transforms/rewriter.h"

namespace sluice::transforms {

// By graph: whether it may not send. It runs outside a run, or its caller has
// an ordering edge that the order of effects could contradict.
std::vector<bool> SilentGraphs(const Program& program);

class Reporter {
 public:
  // The graph must not be silent.
  explicit Reporter(Rewriter& rewriter);

  // False for an op that runs after the run.
  static bool CanReport(const Op& op) {
    return op.context != ExecutionContext::kStoreWeights;
  }

  // Sends a tensor whose ops have been placed beside `op`, as soon as it may.
  void Send(const Op& op, const std::string& stream, const Tensor& item);

 private:
  Rewriter& rewriter_;
  // The last of the Receives that open a pass. No other effect may precede it.
  const Op* last_feed_ = nullptr;
};

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_DEBUG_REPORTER_H_

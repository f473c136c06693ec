// Runs the steps of a block, side by side where that pays.
//
// Steps are grouped into runs: stretches of the block's order that one thread
// executes with no task between them. A thread that finishes a run goes on with
// one that became ready, so a chain costs no task either. A block with too
// little to overlap is simply run in order.

#ifndef SLUICE_BACKENDS_CPU_BLOCK_RUNNER_H_
#define SLUICE_BACKENDS_CPU_BLOCK_RUNNER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cpu {

class BlockRunner final : public Kernel {
 public:
  // One kernel for each step of `block`, or null where there is nothing to do.
  BlockRunner(const lowering::Block& block, std::vector<KernelPtr> kernels,
              Compilation& compilation);

  void Run(Context& context) const override {
    if (runs_.empty()) {
      RunSteps(context, 0, static_cast<int32_t>(kernels_.size()));
    } else {
      RunSideBySide(context);
    }
  }

 private:
  struct StepRun {
    int32_t begin = 0;
    int32_t end = 0;
    int32_t predecessor_count = 0;
    std::vector<int32_t> successors;
  };

  void RunSteps(Context& context, int32_t begin, int32_t end) const {
    if (context.tracer != nullptr) [[unlikely]] {
      TraceSteps(context, begin, end);
      return;
    }
    for (int32_t i = begin; i < end && !context.has_failed(); ++i) {
      if (kernels_[i] != nullptr) kernels_[i]->Run(context);
    }
  }
  void TraceSteps(Context& context, int32_t begin, int32_t end) const;
  void RunSideBySide(Context& context) const;

  // Fills in `runs_`, and returns the time along the longest path through them.
  double FormRuns(const lowering::Block& block, int threads);

  std::vector<KernelPtr> kernels_;
  std::vector<std::string> names_;
  std::vector<StepRun> runs_;  // Empty if the block runs in order.
  std::vector<int32_t> roots_;
  int counters_state_ = 0;
};

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_BLOCK_RUNNER_H_

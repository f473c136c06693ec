// What passes need to know of each kind of step. A kind that is missing here
// fails to compile. The memory that a step accesses is in access.h.

#ifndef SLUICE_BACKENDS_LOWERING_PLAN_STEP_TRAITS_H_
#define SLUICE_BACKENDS_LOWERING_PLAN_STEP_TRAITS_H_

#include <string_view>
#include <variant>

#include "absl/functional/overload.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::lowering {

struct StepTraits {
  std::string_view name;
  // It only computes its result from its operands, so running it again gives
  // the same bits.
  bool is_pure = false;
  bool holds_blocks = false;
};

inline StepTraits TraitsOf(const Work& work) {
  using T = StepTraits;
  return std::visit(
      absl::Overload{
          [](const FusedStep&) { return T{.name = "fused", .is_pure = true}; },
          [](const MatMulStep&) {
            return T{.name = "matmul", .is_pure = true};
          },
          [](const ConvStep&) { return T{.name = "conv", .is_pure = true}; },
          [](const BlockMatMulStep&) {
            return T{.name = "block matmul", .is_pure = true};
          },
          [](const PoolStep&) { return T{.name = "pool", .is_pure = true}; },
          [](const PackStep&) { return T{.name = "pack"}; },
          [](const ScanStep&) { return T{.name = "scan", .is_pure = true}; },
          [](const SortStep&) { return T{.name = "sort", .is_pure = true}; },
          // A GPU adds up its updates in any order.
          [](const ScatterStep&) { return T{.name = "scatter"}; },
          [](const AttentionStep&) {
            return T{.name = "attention", .is_pure = true};
          },
          [](const AttentionGradientStep&) {
            return T{.name = "attention gradient", .is_pure = true};
          },
          [](const FetchStep&) { return T{.name = "fetch", .is_pure = true}; },
          [](const LaunchStep&) { return T{.name = "launch"}; },
          [](const TransferStep&) { return T{.name = "transfer"}; },
          [](const CollectiveStep& step) {
            return T{.name = step.finishes ? "wait" : "collective"};
          },
          [](const BranchStep& step) {
            return T{.name = step.is_switch ? "switch" : "if",
                     .holds_blocks = true};
          },
          [](const LoopStep&) {
            return T{.name = "loop", .holds_blocks = true};
          },
          [](const BarrierStep&) {
            return T{.name = "barrier", .is_pure = true};
          }},
      work);
}

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_PLAN_STEP_TRAITS_H_

// Targets and short cuts for tests that look at plans.

#ifndef SLUICE_TESTS_BACKENDS_LOWERING_PLANS_H_
#define SLUICE_TESTS_BACKENDS_LOWERING_PLANS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/strings/str_join.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/lowering/plan/step_traits.h"
#include "sluice/ops/ops.h"

namespace sluice::lowering {

inline TensorType Matrix() { return {kF32, {64, 64}}; }
inline constexpr int64_t kMatrixBytes = int64_t{64} * 64 * 4;

// Takes every product, and packs stable weights.
class WillingTarget final : public Target {
 public:
  int64_t alignment() const override { return 64; }
  bool FusesRows(int64_t, int64_t) const override { return true; }
  std::optional<Needs> Query(const Work& work) override {
    const LibraryStep* step = std::get_if<MatMulStep>(&work);
    if (step == nullptr) step = std::get_if<ConvStep>(&work);
    if (step == nullptr || !step->stable_weights) return Needs();
    return Needs{.packed_bytes = step->weights.type().byte_size()};
  }
};

// Pays dearly for each step and each branch, as a GPU does.
class FrugalTarget final : public Target {
 public:
  int64_t alignment() const override { return 64; }
  bool FusesRows(int64_t, int64_t) const override { return true; }
  bool FusesVectorProducts() const override { return true; }
  int64_t speculation_limit() const override { return 100'000; }
  std::optional<Needs> Query(const Work&) override { return Needs(); }
};

inline Plan FrugalPlanOf(const Builder& b) {
  FrugalTarget target;
  return Lower(b.Build().value(), target).value();
}

inline absl::StatusOr<Plan> TryLower(const Builder& b,
                                     const LowerOptions& options) {
  WillingTarget target;
  return Lower(b.Build().value(), target, options);
}

inline Plan PlanOf(const Builder& b, const LowerOptions& options = {}) {
  return TryLower(b, options).value();
}

// "copy loop(fused)": the kinds of a block's steps, in order.
inline std::string Outline(const Block& block) {
  std::vector<std::string> words;
  for (const Step& step : block.steps) {
    std::string& word = words.emplace_back(TraitsOf(step.work).name);
    if (const auto* fused = std::get_if<FusedStep>(&step.work)) {
      if (fused->code.size() == 1 &&
          fused->code[0].dtype == fused->store().dtype) {
        word = "copy";
      }
    } else if (const auto* loop = std::get_if<LoopStep>(&step.work)) {
      word += "(" + Outline(loop->body) + ")";
    } else if (const auto* branch = std::get_if<BranchStep>(&step.work)) {
      for (const Block& each : branch->blocks)
        word += (&each == branch->blocks.data() ? "(" : "|") + Outline(each);
      word += ")";
    }
  }
  return absl::StrJoin(words, " ");
}

inline Tensor Weights(Builder& b, const TensorType& type = Matrix()) {
  return b.Constant(Array::Zeros(type));
}

}  // namespace sluice::lowering

#endif  // SLUICE_TESTS_BACKENDS_LOWERING_PLANS_H_

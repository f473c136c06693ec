// Runs a Plan element by element, and refuses one that a backend could not run
// safely: an access outside its buffer, a read of bytes that hold something
// else, or two steps that share a byte, one writing, with no path of edges
// between them. It shares no code with the scheduler or with lowering.
//
// Where two live tensors of one dtype overlap, the results come out wrong, so
// compare them with the interpreter's.

#ifndef SLUICE_TESTS_REFERENCE_PLAN_CHECKER_H_
#define SLUICE_TESTS_REFERENCE_PLAN_CHECKER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/ir/array.h"
#include "sluice/tests/reference/machine.h"
#include "sluice/tests/reference/shadow_memory.h"

namespace sluice::reference {

// The target that PlanChecker's plans are lowered for. The bits of `variant`
// choose what it refuses, packs and asks for, so that every fallback is taken.
class CheckerTarget final : public lowering::Target {
 public:
  explicit CheckerTarget(uint64_t variant) : variant_(variant) {}

  int64_t alignment() const override;
  bool FusesRows(int64_t row_count, int64_t row_length) const override;
  bool FusesVectorProducts() const override { return variant_ % 3 == 1; }
  bool TakesPool(const lowering::PoolStep& /*step*/) const override {
    return variant_ % 3 == 2;
  }
  bool TakesBlocks(const lowering::BlockMatMulStep& /*step*/) const override {
    return variant_ % 3 != 1;
  }
  bool WantsSignedMatrices() const override { return variant_ % 3 == 1; }
  bool Fetches(const Array& /*constant*/) const override { return true; }
  bool TakesAttention(DType /*dtype*/, int64_t /*key_width*/,
                      int64_t /*value_width*/) const override {
    return variant_ % 5 != 4;
  }
  int64_t speculation_limit() const override {
    return variant_ & 1 ? 1 << 20 : 0;
  }
  std::optional<lowering::Needs> Query(const lowering::Work& work) override;

 private:
  uint64_t variant_;
};

class PlanChecker final : public Machine {
 public:
  explicit PlanChecker(lowering::Plan plan, Host host = {});

  absl::StatusOr<std::vector<Array>> Run(
      const std::vector<Array>& inputs) override;
  absl::StatusOr<Array> ReadVariable(int index) override;
  absl::Status WriteVariable(int index, const Array& value) override;

 private:
  absl::Status Execute(const lowering::Block& block);
  absl::StatusOr<Array> Fetch(const lowering::Port& port);

  lowering::Plan plan_;
  Host host_;
  ShadowMemory memory_;
  absl::Status status_;
  bool must_load_ = true;
  bool must_store_ = false;
};

}  // namespace sluice::reference

#endif  // SLUICE_TESTS_REFERENCE_PLAN_CHECKER_H_

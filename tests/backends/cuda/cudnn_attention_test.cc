// Which attention goes to cuDNN, and what happens when cuDNN will not have it.

#include <bit>
#include <cstdint>
#include <limits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/chip_target.h"
#include "sluice/backends/cuda/commands/launch_counts.h"
#include "sluice/backends/cuda/libraries/causal_bias.h"
#include "sluice/backends/cuda/libraries/cudnn.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cuda/attention_cases.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/backends/cuda/simulator/simulator.h"

namespace sluice::cuda {
namespace {

class CudnnAttention : public CudaTest {
 protected:
  // Runs the case, and says whether that called cuDNN.
  bool RunsOnCudnn(const conformance::Case& test) {
    absl::StatusOr<Session> session =
        Create(test.program, {.cuda = {.mode = CudaOptions::Mode::kStream}});
    int64_t& calls = rig_.simulator->calls()["cudnnBackendExecute"];
    calls = 0;
    SLUICE_EXPECT_OK(Check(test, std::move(session)));
    return calls > 0;
  }
};

TEST_F(CudnnAttention, TakesWhatItCanCompute) {
  for (const auto& [test, suits_cudnn] : HalfAttentions()) {
    EXPECT_EQ(RunsOnCudnn(test), suits_cudnn) << test.name;
  }
}

TEST_F(CudnnAttention, GivesWayToTheGeneratedKernel) {
  const conformance::Case test = HalfAttentions().front().test;
  SimulatedMachine& machine = rig_.simulator->machine();
  machine.refused_ranks = 1;  // The next engine needs a workspace.
  EXPECT_TRUE(RunsOnCudnn(test));
  machine.refused_ranks = 2;
  EXPECT_FALSE(RunsOnCudnn(test));

  machine.refused_ranks = 0;
  machine.architecture = 75;
  EXPECT_FALSE(RunsOnCudnn(test));

  machine.architecture = 90;
  machine.failing_function = "cudnnBackendFinalize";
  EXPECT_FALSE(RunsOnCudnn(test));

  machine.failing_function = "";
  rig_.toolkit.cudnn = []() -> absl::StatusOr<const Cudnn*> {
    return absl::UnavailableError("no cuDNN");
  };
  EXPECT_FALSE(RunsOnCudnn(test));
}

TEST(CausalBias, IsFoundInTheBuildersAttentionAtAnyLength) {
  for (const int64_t length : {64, 65, 4096, 4097, 100000}) {
    Builder b;
    const Tensor x = b.Input("x", {kBF16, {1, 2, length, 64}});
    b.Output("y", Attention(x, x, x, {.causal = true}));
    ChipTarget target(Chip(), /*allow_tf32=*/false);
    const Program program = b.Build().value();
    const lowering::Plan plan = Lower(program, target).value();
    EXPECT_EQ(CountLaunches(plan, target).value()[0].library_calls, 1)
        << length;
  }
}

TEST(CausalBias, IsNotFoundInAConstantWithOneWrongElement) {
  constexpr int kSize = 5;
  const lowering::FusedStep bias = {
      .extents = {kSize, kSize},
      .loads = {{{lowering::BufferId(0)}, kF32, {kSize, 1}}},
      .code = {{.kind = lowering::Instruction::Kind::kLoad}}};
  for (int wrong = -1; wrong < kSize * kSize; ++wrong) {
    Array mask = Array::Zeros({kF32, bias.extents}).value();
    for (int i = 0; i < kSize * kSize; ++i) {
      if ((i % kSize > i / kSize) == (i == wrong)) continue;
      mask.mutable_values<float>()[i] = -std::numeric_limits<float>::infinity();
    }
    using Kind = lowering::Buffer::Kind;
    const int64_t bytes = mask.type().byte_size();
    EXPECT_EQ(IsCausalBias(bias, {{Kind::kConstant, bytes, mask}}), wrong < 0);
    EXPECT_FALSE(IsCausalBias(bias, {{Kind::kVariable, bytes, mask}}));
  }
}

// Select(a * row + b * key OP c, 0, hidden), against a look at every pair.
TEST(CausalBias, IsFoundInJustTheMasksThatAreCausal) {
  using enum lowering::Instruction::Kind;
  using enum ScalarFunction;
  int causal_count = 0;
  for (const int64_t size : {2, 3, 9}) {
    for (int choice = 0; choice < 9 * 9 * 7 * 5 * 2; ++choice) {
      const int64_t a = choice % 9 - 4;
      const int64_t b = choice / 9 % 9 - 4;
      const int64_t c = choice / 81 % 7 - 3;
      const int order = choice / 567 % 5;
      const float hidden = choice / 2835 == 0 ? -1e9F : -1e4F;
      bool is_causal = hidden < -1e8;
      for (int64_t i = 0; i < size * size; ++i) {
        const int64_t x = a * (i / size) + b * (i % size);
        const bool sees[] = {x<c, x <= c, x> c, x >= c, x != c};
        is_causal = is_causal && sees[order] == (i % size <= i / size);
      }
      constexpr ScalarFunction kOrders[] = {kLess, kLessEqual, kGreater,
                                            kGreaterEqual, kNotEqual};
      lowering::FusedStep bias = {
          .extents = {2, size, size},
          .index_weights = {{0, a, b}},
          .code = {{.kind = kIndex, .dtype = kI64},
                   {.dtype = kI64, .bits = static_cast<uint64_t>(c)},
                   {kScalar, kBool, {0, 1, -1}, kOrders[order]},
                   {.bits = 0},
                   {.bits = std::bit_cast<uint32_t>(hidden)},
                   {kScalar, kF32, {2, 3, 4}, kSelect}}};
      // Corners say nothing about an inequality, so it is never trusted.
      EXPECT_EQ(IsCausalBias(bias, {}),
                is_causal && kOrders[order] != kNotEqual)
          << size << " " << choice;
      causal_count += is_causal ? 1 : 0;
      bias.index_weights[0][0] = 100;
      EXPECT_FALSE(IsCausalBias(bias, {})) << "it differs between batches";
    }
  }
  EXPECT_GT(causal_count, 50);
}

}  // namespace
}  // namespace sluice::cuda

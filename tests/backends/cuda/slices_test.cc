// Loops over slices, in a hand-made plan and as budgets bring them about.

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "sluice/backends/buffer_view.h"
#include "sluice/backends/cuda/backend.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/run_options.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/allocator.h"
#include "sluice/backends/session/executable.h"
#include "sluice/backends/session/host_link.h"
#include "sluice/ir/status_macros.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/conformance/budgets.h"
#include "sluice/tests/conformance/sliceable.h"

namespace sluice::cuda {
namespace {

constexpr lowering::BufferId kSlicesArena(0);
constexpr lowering::Address kDigits = {lowering::BufferId(1)};

lowering::Step ClearDigits() {
  return {lowering::FusedStep{.code = {{.dtype = kI64}},
                              .stores = {{{kDigits, kI64}, 0}}}};
}

// digits = 10 * digits + the number at `number`.
lowering::Step AppendDigit(lowering::Address number) {
  using enum lowering::Instruction::Kind;
  return {lowering::FusedStep{
      .loads = {{kDigits, kI64}, {number, kI64}},
      .code = {{.kind = kLoad, .dtype = kI64, .index = 0},
               {.kind = kLoad, .dtype = kI64, .index = 1},
               {.kind = kConstant, .dtype = kI64, .bits = 10},
               {kScalar, kI64, {0, 2, -1}, ScalarFunction::kMul},
               {kScalar, kI64, {3, 1, -1}, ScalarFunction::kAdd}},
      .stores = {{{kDigits, kI64}, 4}}}};
}

lowering::Block InTurn(std::vector<lowering::Step> steps) {
  for (int32_t i = 1; i < steps.size(); ++i) steps[i].after = {i - 1};
  return {std::move(steps)};
}

lowering::Step Slices(int64_t count, lowering::Address number,
                      std::vector<lowering::Step> body) {
  return {lowering::LoopStep{
      .max_trips = count, .body = InTurn(std::move(body)), .slice = number}};
}

using CheckpointedLoops = CudaTest;
using SliceLoops = CudaTest;

TEST_F(SliceLoops, NumberTheirPassesAndRunOnWhenTheHostStopsOthers) {
  using Kind = lowering::Buffer::Kind;
  constexpr lowering::Address kOuter = {kSlicesArena, 0};
  constexpr lowering::Address kInner = {kSlicesArena, 256};
  const lowering::Step users_loop = {
      .work =
          lowering::LoopStep{
              .max_trips = 1,
              .body = InTurn({Slices(2, kInner, {AppendDigit(kInner)})})},
      .workspace = {kSlicesArena, 512},
      .workspace_bytes = 8};
  const lowering::Plan plan = {
      .buffers = {{Kind::kArena, 768}, {Kind::kOutput, 8}},
      .arena = kSlicesArena,
      .outputs = {{"digits", {kI64, {}}, kDigits.buffer}},
      .run = InTurn(
          {ClearDigits(), Slices(2, kOuter,
                                 {Slices(3, kInner, {AppendDigit(kInner)}),
                                  AppendDigit(kOuter), users_loop})})};

  for (const auto mode :
       {CudaOptions::Mode::kGraph, CudaOptions::Mode::kStream}) {
    const auto backend =
        OpenCudaBackend(0,
                        {.mode = mode, .cache_directory = rig_.cache_directory},
                        rig_.toolkit)
            .value();
    const auto compiled = backend->Compile(plan, {}).value();
    Addresses addresses(plan.buffers.size());
    const Allocation memory =
        Pool(backend->allocator(), plan.buffers, {Kind::kArena, Kind::kOutput})
            .Allocate("the test", addresses)
            .value();
    const auto executable = compiled->Bind(addresses).value();
    for (const bool cancels : {false, true}) {
      std::atomic<bool> cancel = false;
      const RunOptions options = {.cancel = &cancel};
      HostLink host;
      SLUICE_ASSERT_OK(host.Begin(options));
      cancel = cancels;
      int64_t digits = -1;
      SLUICE_ASSERT_OK(
          executable->Run({}, {BufferView(&digits, {kI64, {}})}, host));
      // A graph may be over before it hears of the stop.
      if (host.End().ok()) {
        EXPECT_EQ(digits, 12'0'01'012'1'01);
      } else {
        // The user's loop is an outer one, which gets no grace.
        EXPECT_EQ(host.state(), VariableState::kWholePasses);
        EXPECT_TRUE(digits == 12'0'012'1 || digits == 12'0'01'012'1) << digits;
      }
    }
  }
}

TEST_F(CheckpointedLoops, ChangeNoResult) {
  const conformance::Case test = conformance::LoopGradientCase(0);
  const int64_t plain = Create(test.program).value().memory().arena_bytes;
  Session session = Create(test.program, {.memory_budget = plain / 2}).value();
  EXPECT_FALSE(session.memory().recomputed.empty());
  SLUICE_EXPECT_OK(Check(test, std::move(session)));
}

TEST_F(SliceLoops, ThatMeetABudgetChangeNoResult) {
  const auto backend = OpenCudaBackend(0, {}, rig_.toolkit).value();
  int split_count = 0;
  for (uint64_t seed = 0; seed < 16; ++seed) {
    const conformance::Case test = seed < 12
                                       ? conformance::SliceableCase(seed)
                                       : conformance::SliceableBodiesCase(seed);
    const auto report =
        [&](std::optional<int64_t> budget) -> absl::StatusOr<MemoryReport> {
      SLUICE_ASSIGN_OR_RETURN(
          const lowering::Plan plan,
          Lower(test.program, backend->target(), {.memory_budget = budget}));
      return plan.memory;
    };
    for (const int64_t budget : conformance::FallingBudgets(report, 1)) {
      for (const auto mode :
           {CudaOptions::Mode::kGraph, CudaOptions::Mode::kStream}) {
        Session session = Create(test.program, {.memory_budget = budget,
                                                .cuda = {.mode = mode}})
                              .value();
        split_count += session.memory().split.empty() ? 0 : 1;
        SLUICE_EXPECT_OK(Check(test, std::move(session)));
      }
    }
  }
  EXPECT_GT(split_count, 0);
}

}  // namespace
}  // namespace sluice::cuda

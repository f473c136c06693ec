// The backend against the reference interpreter, as a graph and on a stream.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/session.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/conformance/budgets.h"
#include "sluice/tests/conformance/op_table.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/conformance/rows.h"

namespace sluice::cuda {
namespace {

using conformance::Case;
using conformance::Rows;
using Mode = CudaOptions::Mode;

class Conformance : public CudaTest {
 protected:
  void ExpectRight(const Case& test) {
    for (const Mode mode : {Mode::kGraph, Mode::kStream}) {
      SLUICE_EXPECT_OK(
          Check(test, Create(test.program, {.cuda = {.mode = mode}})))
          << (mode == Mode::kGraph ? "as a graph" : "on a stream");
    }
  }
};

class OpTable : public Conformance,
                public testing::WithParamInterface<std::string> {};

TEST_P(OpTable, MatchesTheReference) {
  ExpectRight(conformance::OpCase(GetParam()));
}

INSTANTIATE_TEST_SUITE_P(Cuda, OpTable,
                         testing::ValuesIn(conformance::OpCaseNames()),
                         [](const auto& test) { return test.param; });

class RandomProgram : public Conformance,
                      public testing::WithParamInterface<uint64_t> {};

TEST_P(RandomProgram, MatchesTheReference) {
  ExpectRight(conformance::RandomCase(GetParam()));
}

INSTANTIATE_TEST_SUITE_P(Cuda, RandomProgram,
                         testing::ValuesIn(conformance::Seeds(40)),
                         testing::PrintToStringParamName());

TEST_F(Conformance, RecomputingChangesNoResult) {
  Case gradients = conformance::GradientCase(3);
  Session plain = Create(gradients.program).value();
  gradients = WithExpectations(std::move(gradients), std::move(plain));
  for (const Case& test : {conformance::ThereAndBackCase(0),
                           conformance::ThereAndBackCase(3), gradients}) {
    auto report =
        [&](std::optional<int64_t> budget) -> absl::StatusOr<MemoryReport> {
      SLUICE_ASSIGN_OR_RETURN(const Session session,
                              Create(test.program, {.memory_budget = budget}));
      return session.memory();
    };
    const std::vector<int64_t> budgets = conformance::FallingBudgets(report, 1);
    ASSERT_FALSE(budgets.empty()) << test.name;
    Session session =
        Create(test.program, {.memory_budget = budgets[0]}).value();
    EXPECT_FALSE(session.memory().recomputed.empty());
    SLUICE_EXPECT_OK(Check(test, std::move(session)));
  }
}

// f32 products are generated, and f64 ones go to cuBLASLt.
Case LayoutCase(DType dtype) {
  Rows rows;
  const auto matrix = [&](int64_t m, int64_t n, int layout) {
    const auto given = [&](const Shape& shape) {
      return rows.Small({dtype, shape}, 3);
    };
    if (layout == 0) return given({m, n});
    if (layout == 1) return SwapAxes(given({n, m}), 0, 1);
    // Padded rows at an odd address, and then strides that need a copy.
    if (layout == 2) return Slice(given({m, n + 3}), 1, {1, n + 1});
    return Slice(given({m, 2 * n}), 1, {.step = -2});
  };
  for (const Shape& mkn : {Shape{3, 4, 5}, {1, 4, 5}, {3, 1, 5}, {3, 4, 1}}) {
    for (int layouts = 0; layouts < 16; ++layouts) {
      rows.Expect(MatMul(matrix(mkn[0], mkn[1], layouts / 4),
                         matrix(mkn[1], mkn[2], layouts % 4)),
                  conformance::kAnyOrder);
    }
  }
  // Heads that lie inside the rows: a few calls, and then too many.
  for (const int64_t batch : {2, 17}) {
    const Tensor heads =
        Transpose(rows.Small({dtype, {batch, 2, 18, 3}}, 3), {0, 2, 1, 3});
    rows.Expect(MatMul(heads, SwapAxes(heads, 2, 3)), conformance::kAnyOrder);
  }
  rows.Expect(MatMul(rows.Small({dtype, {2, 1, 3, 3}}, 3),
                     rows.Small({dtype, {1, 3, 3, 5}}, 3)),
              conformance::kAnyOrder);
  return rows.Finish("layouts");
}

TEST_F(Conformance, ProductsInEveryLayout) {
  ExpectRight(LayoutCase(kF32));
  ExpectRight(LayoutCase(kF64));
}

TEST_F(Conformance, EveryEpilogue) {
  Rows rows;
  for (const DType dtype : {kF16, kBF16, kF32, kF64}) {
    for (int parts = 0; parts < 8; ++parts) {
      const auto finish = [&](Tensor y, const Shape& bias) {
        if ((parts & 1) != 0) y = y + rows.Weights({dtype, bias}, 3);
        if ((parts & 2) != 0) y = y + rows.Small(y.type(), 3);
        rows.Expect((parts & 4) != 0 ? Relu(y) : y, conformance::kAnyOrder);
      };
      finish(MatMul(rows.Small({dtype, {5, 16}}, 2),
                    rows.Weights({dtype, {16, 8}}, 2)),
             {8});
      finish(Conv(rows.Small({dtype, {1, 8, 4, 3}}, 1),
                  rows.Weights({dtype, {8, 8, 2, 2}}, 2), {.padding = {1}}),
             {8, 1, 1});
    }
  }
  // A bias at an address that cuBLASLt cannot be trusted with.
  rows.Expect(
      MatMul(rows.Small({kF64, {5, 4}}, 2), rows.Small({kF64, {4, 8}}, 2)) +
          Slice(rows.Small({kF64, {9}}, 3), 0, {.start = 1}),
      conformance::kAnyOrder);
  ExpectRight(rows.Finish("epilogues"));
}

// Nothing but the steering orders these, and each has its own number of passes.
TEST_F(Conformance, SiblingLoopsAndBranches) {
  Rows rows;
  Builder& b = rows.builder();
  for (int i = 0; i < 4; ++i) {
    const Tensor x = rows.Small({kI32, {3, 3}}, 2);
    const Tensor n = b.Zeros({kI32, {}});
    const Subgraph keep =
        b.Subgraph("keep", [](const Tensor& v) { return v; }, x);
    const Subgraph sum =
        b.Subgraph("sum", [](const Tensor& v) { return CumSum(v, 0); }, x);
    const auto pass = [&](const Tensor& v, const Tensor& count) {
      return std::vector{
          count < 3 * i,
          If(Equal(count % 2, 0), {sum, {v}}, {keep, {v}}).output(0),
          count + 1};
    };
    rows.Expect(
        While(true, {b.Subgraph("pass", pass, x, n), {x, n}}).output(0));
    rows.Expect(If(Sum(x) > 0, {sum, {x}}, {keep, {x}}).output(0));
  }
  const Case test = rows.Finish("siblings");
  // With room to spare, no reuse of bytes orders them either.
  SLUICE_EXPECT_OK(
      Check(test, Create(test.program, {.memory_budget = 1 << 20})));
  ExpectRight(test);
}

// Each level repeats or branches around the next. An inner loop must start
// afresh in every pass of an outer one.
TEST_F(Conformance, ControlFlowNestsDeeply) {
  Rows rows;
  Builder& b = rows.builder();
  const Tensor x = rows.Small({kF32, {2, 2}}, 1);
  const Subgraph keep =
      b.Subgraph("keep", [](const Tensor& v) { return v; }, x);
  Subgraph inner = b.Subgraph(
      "step", [](const Tensor& v) { return Rem(MatMul(v, v) + 1, 7); }, x);
  for (int level = 0; level < 9; ++level) {
    const auto nest = [&](const Tensor& v) {
      if (level % 3 == 0) return Repeat(2, {inner, {v}}).output(0);
      if (level % 3 == 1) {
        return If(Sum(v) > 20, {keep, {v}}, {inner, {v}}).output(0);
      }
      const auto pass = [&](const Tensor& u, const Tensor& n) {
        return std::vector{n < 1, Call(inner, {u}).output(0), n + 1};
      };
      const Tensor n = b.Zeros({kI32, {}});
      return While(Max(v) < 99, {b.Subgraph("pass", pass, v, n), {v, n}}, 5)
          .output(0);
    };
    inner = b.Subgraph(absl::StrCat("level", level), nest, x);
  }
  rows.Expect(Call(inner, {x}).output(0), conformance::kAnyOrder);
  ExpectRight(rows.Finish("nesting"));
}

}  // namespace
}  // namespace sluice::cuda

// Switch, ScanLoop, and call sites whose arguments have named axes.

#include <array>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ops/control_flow.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using Arg = const Tensor&;
using Table = std::vector<Values>;

using SwitchTest = BuilderFixture;

TEST_F(SwitchTest, RunsOneBranchAndClampsItsIndex) {
  const Tensor x = Data({kF32, {}}, {5});
  const Tensor calls = Int(0);
  const Subgraph add =
      b.Subgraph("add", [](Arg p, Arg q) { return p + q; }, x, x);
  const Subgraph count = b.Subgraph(
      "count",
      [](Arg p, Arg n) {
        n += 1;
        return -p;
      },
      x, ByRef(calls));
  std::vector<Tensor> results;
  for (const double index : {-7.0, 0.0, 1.0, 2.0, 3.0, 1e12}) {
    const CallSite site =
        Switch(Data({kI64, {}}, {index}),
               {{add, {x, 1}}, {count, {x, calls}}, {add, {x, x}}});
    results.push_back(site.output(0));
  }
  results.push_back(calls);
  EXPECT_EQ(Scalars(results), (Values{6, 6, -5, 10, 10, 10, 1}));
}

TEST_F(SwitchTest, MapsSlotsToBranchesAndInputs) {
  const Tensor x = Noise({2});
  const Tensor y = Noise({2});
  const Subgraph one = b.Subgraph("one", [](Arg p) { return -p; }, x);
  const Subgraph two =
      b.Subgraph("two", [](Arg p, Arg q) { return p *= q; }, ByRef(x), x);
  const CallSite site = Switch(Int(0), {{one, {x}}, {one, {y}}, {two, {x, y}}});
  EXPECT_EQ(site.callees().size(), 3);
  EXPECT_EQ(site.SlotOfInput(1, BranchAt(2)).value(), 4);
  EXPECT_EQ(site.InputOfSlot(4).value(), 1);
  EXPECT_EQ(site.BranchOfSlot(3).value(), BranchAt(2));
  EXPECT_TRUE(site.Modifies(3).value());
  EXPECT_FALSE(site.Modifies(2).value());
  EXPECT_EQ(site.OutputOfGraphOutput(0, BranchAt(2)).value(), 0);
  EXPECT_EQ(site.CallerTensor(two.input(1)).value(), y.value());
  EXPECT_EQ(site.InputOfSlot(0).status().code(), kOutOfRange);
  EXPECT_EQ(site.SlotOfInput(0, BranchAt(3)).status().code(), kOutOfRange);
}

TEST_F(SwitchTest, RefusesBadIndicesAndBranches) {
  const auto error = [&](DType index, int count, bool agree) {
    return ErrorOf([&] {
      const Tensor x = Noise({2});
      std::vector<Invocation> branches(
          count, {b.Subgraph("same", [](Arg p) { return p; }, x), {x}});
      if (!agree)
        branches[1].graph = b.Subgraph("sum", [](Arg p) { return Sum(p); }, x);
      Switch(Data({index, {}}, {0}), branches);
    });
  };
  EXPECT_EQ(error(kU8, 256, true), absl::OkStatus());
  EXPECT_TRUE(Fails(error(kI32, 257, true), "256"));
  EXPECT_TRUE(Fails(error(kI32, 0, true), "branch"));
  EXPECT_TRUE(Fails(error(kF32, 2, true), "index"));
  EXPECT_TRUE(Fails(error(kI32, 3, false), "output"));
}

using ScanLoopTest = BuilderFixture;

TEST_F(ScanLoopTest, CarriesAndStacksInEitherDirection) {
  const Tensor xs = Data({kF32, {2, 3}}, {1, 2, 3, 4, 5, 6});
  const Tensor decay = Data({kF32, {}}, {2});
  // [scan]
  const TensorType column = {kF32, {2}};
  const Subgraph step = b.Subgraph(
      "step",
      [](const Tensor& state, const Tensor& x, const Tensor& decay) {
        const Tensor next = state * decay + x;
        return std::array{next, -next};  // Carried, and stacked.
      },
      column, column, decay);
  const Scanned all =
      ScanLoop(step, {b.Zeros(column)}, {xs}, {decay}, {.axis = 1});
  // [/scan]
  const Scanned back = ScanLoop(step, {b.Zeros(column)}, {xs}, {decay},
                                {.axis = -1, .reverse = true});
  const Scanned none =
      ScanLoop(step, {b.Full(column, 7)}, {b.Zeros({kF32, {0, 2}})}, {decay});
  EXPECT_EQ(none.stacked[0].shape(), (Shape{0, 2}));
  EXPECT_EQ(Evaluate({all.carried[0], all.stacked[0], back.stacked[0],
                      none.carried[0], Grad(Sum(all.carried[0]), xs)}),
            (Table{{11, 32},
                   {-1, -4, -11, -4, -13, -32},
                   {-17, -8, -3, -38, -17, -6},
                   {7, 7},
                   {4, 2, 1, 4, 2, 1}}));
}

TEST_F(ScanLoopTest, RefusesSequencesThatDoNotFit) {
  const auto error = [&](const Shape& second, int64_t axis) {
    return ErrorOf([&] {
      const TensorType one = {kF32, {}};
      ScanLoop(b.Subgraph(
                   "add", [](Arg p, Arg q) { return p + q; }, one, one),
               {}, {Noise({3}), Noise(second)}, {}, {.axis = axis});
    });
  };
  EXPECT_EQ(error({3}, 0), absl::OkStatus());
  EXPECT_TRUE(Fails(error({4}, 0), "differ in length: 3 and 4"));
  EXPECT_TRUE(Fails(error({3}, 1), "axis"));
  EXPECT_TRUE(Fails(error({3, 2}, 0), "f32[2]"));
}

using NamedSiteTest = BuilderFixture;

TEST_F(NamedSiteTest, EachSiteWorksAsIfOnceForEachPosition) {
  const Dim i("i");
  const Dim j("j");
  const Tensor x = Data({kF32, {2, 2}}, {1, 2, 3, 4})[i];
  const Tensor w = Data({kF32, {3}}, {1, 10, 100})[j];
  const Subgraph total =
      b.Subgraph("total", [](Arg v, Arg s) { return Sum(v) * s; }, x, w);
  const Subgraph grow = b.Subgraph(
      "grow", [&](Arg s, Arg v) { return Call(total, {v, s}).output(0); }, w,
      x);
  EXPECT_EQ(Evaluate({Call(total, {x, w}).output(0).Order({i, j}),
                      // What is carried gains the Dim in the first pass.
                      Repeat(2, {grow, {1, x}}).output(0).Order({i}),
                      If(Bool(false), {total, {x, 1}}, {grow, {w, x}})
                          .output(0)
                          .Order({j, i}),
                      Switch(Int(0), {{total, {x, 1}}, {grow, {w, x}}})
                          .output(0)
                          .Order({j, i})}),
            (Table{{3, 30, 300, 7, 70, 700},
                   {9, 49},
                   {3, 7, 30, 70, 300, 700},
                   {3, 7, 3, 7, 3, 7}}));
}

TEST_F(NamedSiteTest, AnUpdateReachesEachPosition) {
  const Dim i("i");
  const Tensor x = Data({kF32, {2, 2}}, {1, 2, 3, 4});
  const Tensor rows = x[i];
  Call(b.Subgraph("centre", [](Arg v) { v -= Max(v); }, ByRef(rows)), {rows});
  EXPECT_EQ(Evaluate(rows.Order({i})), (Values{-1, 0, -1, 0}));
}

TEST_F(NamedSiteTest, AConditionMustBeTheSameForAll) {
  const Dim i("i");
  const Tensor x = Noise({2})[i];
  const Subgraph same = b.Subgraph("same", [](Arg v) { return v; }, x);
  EXPECT_EQ(If(x > 0, {same, {x}}, {same, {x}}).status().code(), kInvalid);
}

TEST_F(NamedSiteTest, GradGivesAGradientForEachExample) {
  const Tensor rows = Data({kF32, {3, 2}}, {1, 2, 3, 4, 5, 6});
  const Tensor w = Data({kF32, {2}}, {1, -2});
  // [examples]
  const Dim example("example");
  const Tensor x = rows[example];
  const Subgraph gradient = b.Subgraph(
      "gradient",
      [](const Tensor& x, const Tensor& w) {
        return Grad(Square(Sum(x * w)), w);
      },
      x, w);
  const Tensor each = Call(gradient, {x, w}).output(0);  // Has `example`.
  // [/examples]
  const std::vector<Tensor> direct = Grad(Square(Sum(x * w)), {w, x});
  const Values by_w = {-6, -12, -30, -40, -70, -84};
  EXPECT_EQ(Evaluate({each.Order({example}), direct[0].Order({example}),
                      direct[1].Order({example})}),
            (Table{by_w, by_w, {-6, 12, -10, 20, -14, 28}}));
}

}  // namespace
}  // namespace sluice

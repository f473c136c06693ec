// Which loops are checkpointed, what that saves, and that results stay.

#include "sluice/backends/lowering/checkpoints/checkpoint_loops.h"

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/lowering/assemble.h"
#include "sluice/backends/lowering/graph/flatten.h"
#include "sluice/backends/lowering/graph/simplify.h"
#include "sluice/backends/lowering/graph/verifier.h"
#include "sluice/backends/lowering/memory/place.h"
#include "sluice/backends/lowering/plan/verifier.h"
#include "sluice/backends/lowering/select/select.h"
#include "sluice/ops/ops.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/tests/conformance/dice.h"
#include "sluice/tests/conformance/sanitized.h"
#include "sluice/tests/reference/compare.h"
#include "sluice/tests/reference/interpreter.h"
#include "sluice/tests/reference/plan_checker.h"
#include "sluice/tests/reference/plan_rules.h"

namespace sluice::lowering {
namespace {

using conformance::Dice;
using In = const Tensor&;

// A program on its way through the stages.
class Lowered {
 public:
  explicit Lowered(const Builder& b, uint64_t variant = 0)
      : program_(b.Build().value()),
        target_(variant),
        simple_(Simplify(program_).value()),
        flat_(Flatten(simple_, target_.speculation_limit()).value()) {}

  const Program& program() const { return program_; }
  int64_t saved_bytes() const { return SavedBytes(flat_); }
  std::optional<Checkpointed> Within(int64_t limit) {
    return CheckpointLoops(flat_, limit, additions_);
  }

  Placement Placed(const FlatProgram& flat) {
    EXPECT_EQ(Verify(flat), absl::OkStatus());
    return Place(Select(flat, target_), {target_.alignment()}).value();
  }
  Footprint FootprintOf(const FlatProgram& flat) {
    const Placement placement = Placed(flat);
    for (const std::optional<Arrangement>& context : placement.contexts) {
      if (context) return context->footprint;
    }
    return {};
  }
  Footprint plain() { return FootprintOf(flat_); }

  // Expects the bits of the plain plan, and about the interpreter's results.
  void ExpectTheSameResults(const std::vector<int64_t>& limits) {
    reference::Interpreter interpreter(program_);
    const std::vector<Array> expected = Results(interpreter);
    const std::vector<Array> plain = ResultsOf(flat_);
    for (const int64_t limit : limits) {
      SCOPED_TRACE(absl::StrCat("within ", limit));
      const std::optional<Checkpointed> changed = Within(limit);
      ASSERT_TRUE(changed.has_value());
      const std::vector<Array> results = ResultsOf(changed->program);
      for (int i = 0; i < results.size(); ++i) {
        EXPECT_EQ(reference::Compare(results[i], plain[i]), absl::OkStatus());
        EXPECT_EQ(
            reference::Compare(results[i], expected[i],
                               {.ulps = 256, .scale = 1, .either_zero = true}),
            absl::OkStatus());
      }
    }
  }

 private:
  // The outputs of two runs, and then the variables.
  std::vector<Array> Results(reference::Machine& machine) const {
    Dice dice(1);
    std::vector<Array> results;
    for (int run = 0; run < 2; ++run) {
      std::vector<Array> inputs;
      for (const Graph::Input& input : program_.main().inputs)
        inputs.push_back(
            dice.Integers(program_.main().type(input.value), -2, 2));
      const std::vector<Array> outputs = machine.Run(inputs).value();
      results.insert(results.end(), outputs.begin(), outputs.end());
    }
    for (int i = 0; i < program_.main().variables.size(); ++i)
      results.push_back(machine.ReadVariable(i).value());
    return results;
  }

  std::vector<Array> ResultsOf(const FlatProgram& flat) {
    Plan plan = Assemble(program_, Placed(flat)).value();
    EXPECT_EQ(Verify(plan), absl::OkStatus());
    EXPECT_EQ(reference::CheckOrderingEdges(program_, plan), absl::OkStatus());
    reference::PlanChecker checker(std::move(plan));
    return Results(checker);
  }

  Program program_;
  reference::CheckerTarget target_;
  transforms::Rewritten simple_;
  FlatProgram flat_;
  Additions additions_;
};

Tensor Layer(In x, In w) { return x + Tanh(MatMul(Sin(x), w) * 0.25) * 0.25; }

CallSite Layers(Builder& b, int64_t count, In x, In w) {
  return Repeat(count, {b.Subgraph("layer", Layer, x, w), {x, w}});
}

// The gradient of `count` layers, of which each saves three tiles.
void AddDeepGradient(Builder& b, int64_t count, int64_t side) {
  const Tensor x = b.Input("x", {kF32, {side, side}});
  const Tensor w = b.Input("w", x.type());
  b.Output("g", Grad(Sum(Layers(b, count, x, w).output(0)), w));
}

TEST(CheckpointLoops, ChangesNothingWithinTheLimit) {
  Builder b;
  AddDeepGradient(b, 10, 4);
  Lowered lowered(b);
  EXPECT_EQ(lowered.saved_bytes(), 10 * 3 * 64);
  EXPECT_FALSE(lowered.Within(lowered.saved_bytes()).has_value());
  EXPECT_TRUE(lowered.Within(lowered.saved_bytes() - 1).has_value());
}

TEST(CheckpointLoops, TheArenaFollowsTheLimit) {
  constexpr int64_t kTile = int64_t{64} * 64 * 4;
  Builder b;
  AddDeepGradient(b, 10'007, 64);
  Lowered lowered(b);
  for (const int64_t tiles : {20'000, 400, 40, 0}) {
    const Checkpointed changed = lowered.Within(tiles * kTile).value();
    EXPECT_LE(changed.saved_bytes, (tiles > 0 ? tiles : 14) * kTile);
    const Footprint footprint = lowered.FootprintOf(changed.program);
    EXPECT_LE(footprint.arena_bytes, changed.saved_bytes + 6 * kTile) << tiles;

    ASSERT_EQ(changed.recomputed.size(), 3);
    double shares = 0;
    for (const RecomputedTensor& tensor : changed.recomputed) {
      EXPECT_EQ(tensor.what, "f32[10007,64,64]");
      EXPECT_EQ(tensor.repeats == 1, tiles >= 400);
      shares += tensor.cost;
    }
    EXPECT_DOUBLE_EQ(shares, 1);
  }
}

// With tiles so large, only the products count: three for a pass and its
// gradient, and one for a repeat.
TEST(CheckpointLoops, TheCostCountsEachRepeatedPass) {
  constexpr int64_t kSide = 65'536;
  Builder b;
  AddDeepGradient(b, 16, kSide);
  Lowered lowered(b);
  const auto repeated_passes = [&](int64_t tiles) {
    const FlatProgram flat =
        lowered.Within(tiles * kSide * kSide * 4).value().program;
    return (lowered.FootprintOf(flat).cost / lowered.plain().cost - 1) * 3 * 16;
  };
  // Half of the rows, and three states.
  EXPECT_NEAR(repeated_passes(8 * 3 + 3), 8, 1);
  // Each pass is reached from the start.
  EXPECT_NEAR(repeated_passes(0), 16 * 15 / 2.0, 4);
}

TEST(CheckpointLoops, WorksForEveryCount) {
  for (const int64_t count : {3, 4, 5, 7, 12, 23}) {
    SCOPED_TRACE(count);
    Builder b;
    AddDeepGradient(b, count, 2);
    Lowered lowered(b, count);
    const int64_t all = lowered.saved_bytes();
    lowered.ExpectTheSameResults({all - 1, all * 2 / 3, all / 3, 0});
  }
}

TEST(CheckpointLoops, ShrinksOnlyLoopsThatAreLiveTogether) {
  for (const bool overlap : {false, true}) {
    Builder b;
    const Tensor x = b.Input("x", {kF32, {2, 2}});
    const Tensor w = b.Input("w", x.type());
    Tensor y = Layers(b, 12, x, w).output(0);
    if (!overlap) y = StopGradient(Grad(Sum(y), w));
    b.Output("g", Grad(Sum(Layers(b, 10, y, w).output(0)), w));
    Lowered lowered(b);
    EXPECT_EQ(lowered.saved_bytes(), (overlap ? 22 : 12) * 48);
    const Checkpointed changed = lowered.Within(int64_t{10} * 48).value();
    EXPECT_LE(changed.saved_bytes, 10 * 48);
    EXPECT_EQ(changed.recomputed.size(), overlap ? 6 : 3);
    lowered.ExpectTheSameResults({0});
  }
}

TEST(CheckpointLoops, SpendsRepeatsOnTheCheaperLoop) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {256, 256}});
  const Tensor w = b.Input("w", x.type());
  const Tensor y = Layers(b, 20, x, w).output(0);
  const Subgraph cheap = b.Subgraph("cheap", [](In x) { return Sin(x); }, x);
  b.Output("g", Grad(Sum(Repeat(60, {cheap, {y}}).output(0)), w));
  Lowered lowered(b);
  const Checkpointed changed =
      lowered.Within(lowered.saved_bytes() * 3 / 4).value();
  ASSERT_EQ(changed.recomputed.size(), 1);
  EXPECT_EQ(changed.recomputed[0].what, "f32[60,256,256]");
}

TEST(CheckpointLoops, NeverRunsAnEffectTwice) {
  for (const bool is_kernel : {false, true}) {
    Builder b;
    const Tensor x = b.Input("x", {kF32, {2, 2}});
    const Tensor w = b.Input("w", x.type());
    const auto layer = [&](In x, In w) {
      const Tensor noise = b.Zeros(x.type()) + 1;
      if (is_kernel) {
        b.Apply(prim::Launch{.kernel = "k", .extents = {1}, .writes = {0}},
                {noise});
      } else {
        b.Send("seen", x);
      }
      return Layer(x * noise, w);
    };
    const Subgraph body = b.Subgraph("layer", layer, x, w);
    b.Output("g", Grad(Sum(Repeat(10, {body, {x, w}}).output(0)), w));
    EXPECT_FALSE(Lowered(b).Within(0).has_value());
  }
}

TEST(CheckpointLoops, RepeatsObeyTheEdgesOfTheLoopAndOfACallAroundIt) {
  for (const bool is_call : {false, true}) {
    for (const bool is_early : {false, true}) {
      Builder b;
      const Tensor x = b.Input("x", {kF32, {2, 2}});
      const Tensor w = b.Input("w", x.type());
      const auto deep = [&](In x, In w) {
        return Cos(Layers(b, 9, x, w).output(0));
      };
      const Tensor y = (is_call ? Call(b.Subgraph("deep", deep, x, w), {x, w})
                                : Layers(b, 9, x, w))
                           .output(0);
      const Tensor early = Exp(x);
      const Tensor g = Grad(Sum(y * early), w);
      const Tensor late = Exp(w);
      b.Output("g", g);
      b.Output("late", late);
      b.AddEdge(y.producer(), (is_early ? early : late).producer());
      Lowered lowered(b);
      ASSERT_EQ(lowered.Within(0).has_value(), !is_early) << is_call;
      if (!is_early) lowered.ExpectTheSameResults({0});
    }
  }
}

// As the builder's own, but with one thing wrong, or none.
TEST(CheckpointLoops, FindsStacksByTheirStructureAlone) {
  enum Fault : uint8_t {
    kNone,
    kOtherReader,
    kSkipsRows,
    kReadsFrom,
    kReadsOwn
  };
  for (const Fault fault :
       {kNone, kOtherReader, kSkipsRows, kReadsFrom, kReadsOwn}) {
    Builder b;
    const Tensor x = b.Input("x", {kF32, {1, 16}});
    const Tensor empty = b.Zeros({kF32, {20, 16}});
    const Tensor zero = b.Constant(Array::Scalar<int64_t>(0));
    const auto fill = [&](In x, In stack, In i) {
      return std::vector{Sin(fault == kReadsOwn ? x + Sum(stack) : x),
                         DynamicUpdate(stack, Cos(x), 0, i),
                         i + (fault == kSkipsRows ? 2 : 1)};
    };
    const Tensor stack =
        Repeat(20, {b.Subgraph("fill", fill, x, empty, zero), {x, empty, zero}})
            .output(1);
    const auto drain = [](In sum, In i, In stack) {
      return std::vector{sum * 0.5 + DynamicSlice(stack, 0, i, {1}), i - 1};
    };
    const Tensor last =
        b.Constant(Array::Scalar<int64_t>(fault == kReadsFrom ? 18 : 19));
    b.Output("y", Repeat(20, {b.Subgraph("drain", drain, x, last, stack),
                              {x, last, stack}})
                      .output(0));
    if (fault == kOtherReader) b.Output("sum", Sum(stack));
    Lowered lowered(b);
    ASSERT_EQ(lowered.Within(0).has_value(), fault == kNone) << fault;
    if (fault == kNone) lowered.ExpectTheSameResults({0});
  }
}

TEST(CheckpointLoops, ReachesIntoNestedLoops) {
  constexpr int64_t kTile = int64_t{32} * 32 * 4;
  for (const int64_t side : {2, 32}) {
    Builder b;
    const Tensor x = b.Input("x", {kF32, {side, side}});
    const Tensor w = b.Input("w", x.type());
    const auto block = [&](In x, In w) {
      return Layers(b, side > 2 ? 500 : 7, x, Sin(w)).output(0);
    };
    const Subgraph body = b.Subgraph("block", block, x, w);
    b.Output("g", Grad(Sum(Repeat(3, {body, {x, w}}).output(0)), w));
    Lowered lowered(b);
    if (side == 2) {
      lowered.ExpectTheSameResults({lowered.saved_bytes() / 2, 0});
      continue;
    }
    const Checkpointed changed = lowered.Within(100 * kTile).value();
    EXPECT_LE(lowered.FootprintOf(changed.program).arena_bytes, 250 * kTile);
  }
}

// A recurrence with a random choice of all that a differentiated loop may have.
class RandomLoop {
 public:
  RandomLoop(Builder& b, uint64_t seed)
      : b_(b), dice_(seed), count_(dice_.Between(9, 19)) {
    const Tensor x = b.Input("x", {kF32, {2, 3}});
    const Tensor w = Variable("w", {3, 3});
    const Tensor stacked = Variable("stacked", {count_, 3});
    const Tensor tally = Variable("tally", {2, 3});
    const auto step = [&](In x, Tensor w, Tensor stacked, In tally) {
      const Tensor loss = Loss(x, w, stacked, tally);
      if (dice_.OneIn(3)) {
        const Tensor of_w = Grad(loss, w);
        stacked -= Grad(loss, stacked) * 0.125;
        w -= of_w * 0.125;
      } else if (dice_.OneIn(2)) {
        // The update comes before the backward loop that needs the old value.
        const Tensor old = w + 0;
        w *= 0.5;
        stacked += Sum(Grad(loss, x) * Sum(old));
      } else {
        const std::vector<Tensor> gradients = Grad(loss, {w, stacked});
        w -= gradients[0] * 0.125;
        stacked -= gradients[1] * 0.125;
      }
      return x * 0.5 + Tanh(loss);
    };
    if (dice_.OneIn(2)) {
      b.Output("y", step(x, w, stacked, tally));
      return;
    }
    const Subgraph body =
        b.Subgraph("step", step, x, ByRef(w), ByRef(stacked), ByRef(tally));
    b.Output("y", Repeat(2, {body, {x, w, stacked, tally}}).output(0));
  }

 private:
  Tensor Variable(const std::string& name, const Shape& shape) {
    return b_.Variable(name, dice_.Integers({kF32, shape}, -1, 1));
  }

  Tensor Loss(In x, In w, In stacked, In tally) {
    const auto pass = [&](In h, Tensor before, In t, In trace, In w, In stacked,
                          Tensor tally) {
      Tensor next = Layer(h, w);
      if (dice_.OneIn(2)) next = next * Cos(before);
      if (dice_.OneIn(2)) next = Sin(next + DynamicSlice(stacked, 0, t, {1}));
      if (dice_.OneIn(3))
        next = Layers(b_, dice_.Between(1, 4), next, w).output(0);
      if (dice_.OneIn(3)) {
        const Subgraph odd = b_.Subgraph("odd", [](In v) { return Sin(v); }, h);
        const Subgraph even =
            b_.Subgraph("even", [](In v) { return Tanh(v); }, h);
        next = If(t < 5, {odd, {next}}, {even, {next}}).output(0);
      }
      if (dice_.OneIn(2)) tally += 0.0625;
      if (dice_.OneIn(2)) next = next * Cos(tally);
      return std::vector{
          next, dice_.OneIn(2) ? h : before, t + 1,
          DynamicUpdate(trace, Reshape(Sum(next, 0), {1, 3}), 0, t)};
    };
    const Tensor trace = b_.Zeros(stacked.type());
    const Subgraph body = b_.Subgraph("pass", pass, x, x, TensorType{kI32, {}},
                                      trace, w, stacked, ByRef(tally));
    const CallSite loop =
        Repeat(count_, {body, {x, x, 0, trace, w, stacked, tally}});
    Tensor loss = Sum(loop.output(0)) + Sum(stacked * stacked) * 0.0625;
    if (dice_.OneIn(2)) loss = loss + Sum(Sin(loop.output(3))) * 0.0625;
    if (dice_.OneIn(2)) loss = loss + Sum(loop.output(1));
    return loss * 0.0625;
  }

  Builder& b_;
  Dice dice_;
  int64_t count_;
};

TEST(CheckpointLoops, RandomLoopsKeepTheirResults) {
  for (uint64_t seed = 0; seed < conformance::Affordable(12) && !HasFailure();
       ++seed) {
    SCOPED_TRACE(seed);
    Builder b;
    const RandomLoop loop(b, seed);
    Lowered lowered(b, seed * 37);
    lowered.ExpectTheSameResults({lowered.saved_bytes() * 3 / 4, 0});
  }
}

}  // namespace
}  // namespace sluice::lowering

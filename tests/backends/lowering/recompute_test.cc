// Which steps a memory budget repeats, and which it must not.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/ops/ops.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {
namespace {

constexpr int64_t kTileBytes = int64_t{128} * 128 * 4;

TensorType Tile() { return {kF32, {128, 128}}; }

class PlainTarget final : public Target {
 public:
  int64_t alignment() const override { return 64; }
  bool FusesRows(int64_t, int64_t) const override { return false; }
  std::optional<Needs> Query(const Work&) override { return Needs(); }
};

// With some room for scalars.
absl::StatusOr<Plan> WithinTiles(const Builder& b, int64_t tiles) {
  PlainTarget target;
  return Lower(
      b.Build().value(), target,
      {.memory_budget = tiles * kTileBytes + 512, .allow_splitting = false});
}

// "NAME xREPEATS" for each tensor that is recomputed, or else "refused".
std::vector<std::string> Repeated(const Builder& b, int64_t tiles) {
  const absl::StatusOr<Plan> plan = WithinTiles(b, tiles);
  if (absl::IsResourceExhausted(plan.status())) return {"refused"};
  std::vector<std::string> names;
  for (const RecomputedTensor& tensor : plan.value().memory.recomputed) {
    names.push_back(absl::StrCat(tensor.made_by, " x", tensor.repeats));
  }
  return names;
}

// Needs `kept` before and after a stretch that fills two tiles. So it takes
// three tiles, or two if `kept` is made again.
struct Detour {
  explicit Detour(const Tensor& kept)
      : first(MatMul(kept, kept)), middle(MatMul(first, first)) {
    const Tensor total = Sum(middle);
    end = Sum(kept * total);
  }

  Tensor first;
  Tensor middle;
  Tensor end;
};

using testing::ElementsAre;

TEST(Recomputing, OnlyABudgetBelowThePlainArenaRepeatsAStep) {
  Builder b;
  b.Output("y", Detour(Exp(b.Input("x", Tile()))).end);
  EXPECT_THAT(Repeated(b, 3), ElementsAre());
  const MemoryReport report = WithinTiles(b, 2).value().memory;
  ASSERT_EQ(report.recomputed.size(), 1);
  EXPECT_EQ(report.recomputed[0].made_by, "Exp#0");
  EXPECT_EQ(report.recomputed[0].what, "f32[128,128]");
  EXPECT_EQ(report.recomputed[0].bytes, kTileBytes);
  EXPECT_NEAR(report.recomputation_saved_bytes, kTileBytes, 64);
  EXPECT_THAT(report.recomputation_cost,
              testing::AllOf(testing::Gt(0.02), testing::Lt(0.2)));
  EXPECT_THAT(WithinTiles(b, 1).status().message(),
              testing::HasSubstr(absl::StrCat("needs ", report.arena_bytes)));
}

TEST(Recomputing, CheapStepsGoBeforeProducts) {
  Builder b;
  const Tensor x = b.Input("x", Tile());
  const Tensor dear = MatMul(x, x);
  const Tensor cheap = Exp(x);
  const Tensor first = MatMul(dear, cheap);
  const Tensor total = Sum(MatMul(first, MatMul(first, first)));
  b.Output("y", Sum(Max(dear * total) * cheap));
  EXPECT_THAT(Repeated(b, 4), ElementsAre("Exp#1 x1"));
  EXPECT_THAT(Repeated(b, 3), ElementsAre("MatMul#0 x1", "Exp#1 x1"));
}

TEST(Recomputing, AChainIsRepeatedFromItsInput) {
  Builder b;
  const Tensor x = b.Input("x", Tile());
  b.Output("y", Detour(MatMul(MatMul(Exp(x), x), x)).end);
  EXPECT_THAT(Repeated(b, 2),
              ElementsAre("MatMul#1 x1", "MatMul#2 x1", "Exp#0 x1"));
}

TEST(Recomputing, EffectsAreNeverRepeated) {
  Builder kernel;
  const Tensor written = Exp(kernel.Input("x", Tile()));
  kernel.Apply(prim::Launch{.kernel = "k", .extents = {1}, .writes = {0}},
               {written});
  kernel.Output("y", Detour(written).end);
  EXPECT_THAT(Repeated(kernel, 3), ElementsAre());
  EXPECT_THAT(Repeated(kernel, 2), ElementsAre("refused"));

  Builder update;
  update.Output("y", Detour(Exp(update.Input("x", Tile())) += 1).end);
  EXPECT_THAT(Repeated(update, 2), ElementsAre("refused"));

  Builder stream;
  stream.Output("y", Detour(stream.Receive("in", Tile())).end);
  EXPECT_THAT(Repeated(stream, 3), ElementsAre());
  EXPECT_THAT(Repeated(stream, 2), ElementsAre("refused"));
}

TEST(Recomputing, AnOverwrittenWeightIsNotRead) {
  for (const bool is_needed_at_once : {false, true}) {
    Builder b;
    const Tensor w = b.Variable("w", Array::Zeros(Tile()));
    const Tensor kept = Exp(w);
    const Tensor first = MatMul(kept, kept);
    w += Sum(first);
    const Tensor total = Sum(MatMul(first, is_needed_at_once ? w : first));
    b.Output("y", Sum(kept * total));
    const absl::StatusOr<Plan> plan = WithinTiles(b, 2);
    ASSERT_EQ(plan.ok(), !is_needed_at_once);
    if (!plan.ok()) continue;
    // The update waits for the repeat, and is still the one write of `w`.
    std::vector<std::string> users;
    const BufferId weight = plan->variables[0].buffer;
    for (const Step& step : plan->run.steps) {
      const auto* fused = std::get_if<FusedStep>(&step.work);
      if (fused == nullptr) continue;
      if (fused->store().address.buffer == weight) {
        users.emplace_back(fused->code.size() > 1 ? "update" : "copy");
      } else if (fused->loads[0].address.buffer == weight) {
        users.emplace_back("read");
      }
    }
    EXPECT_THAT(users, ElementsAre("read", "read", "update"));
  }
}

// As the counter behind a dropout mask is.
TEST(Recomputing, ASmallVariableIsCopiedInstead) {
  Builder b;
  const Tensor count = b.Variable("count", Array::Scalar(1.F));
  const Tensor kept = Exp(b.Input("x", Tile()) * count);
  count += 1;
  const Tensor first = MatMul(kept, kept);
  const Tensor total = Sum(MatMul(first, first) * count);
  b.Output("y", Sum(kept * total));
  EXPECT_THAT(Repeated(b, 2), ElementsAre(testing::HasSubstr("Exp#")));
}

TEST(Recomputing, ARepeatStaysBeforeWhatItsOpIsOrderedBefore) {
  for (const bool is_call : {false, true}) {
    for (const bool is_early : {false, true}) {
      Builder b;
      const Tensor x = b.Input("x", Tile());
      // In the call, the op that would be repeated has no edge of its own.
      const auto pair = [](const Tensor& v) {
        const Tensor e = Exp(v);
        return std::vector{e, Sum(e)};
      };
      const Tensor kept =
          is_call ? Call(b.Subgraph("pair", pair, x), {x}).output(0) : Exp(x);
      const Detour detour(kept);
      const Tensor last = Sqrt(detour.end);
      b.Output("y", last);
      b.AddEdge(kept.producer(), (is_early ? detour.middle : last).producer());
      EXPECT_EQ(WithinTiles(b, 2).ok(), !is_early) << is_call;
    }
  }
}

TEST(Recomputing, ABodyGetsWhatTheBlocksAroundItLeave) {
  Builder b;
  const Tensor x = b.Input("x", Tile());
  const Tensor start = Sum(x);
  const Subgraph body = b.Subgraph(
      "body",
      [](const Tensor& s, const Tensor& v) { return Detour(Exp(v + s)).end; },
      start, x);
  const Tensor beside = MatMul(x, x);
  const Tensor end = Repeat(1000, {body, {Max(beside), x}}).output(0);
  b.Output("y", Sum(beside * end));
  EXPECT_THAT(Repeated(b, 4), ElementsAre());
  // One product outside the loop is cheaper than a thousand passes inside.
  EXPECT_THAT(Repeated(b, 3), ElementsAre("MatMul#1 x1"));
  EXPECT_THAT(Repeated(b, 2),
              ElementsAre(testing::StartsWith("Repeat#"), "MatMul#1 x1"));
  EXPECT_THAT(Repeated(b, 1), ElementsAre("refused"));
}

// The updates read scalars that are created after the whole backward pass, and
// the gradients that would wait for them are a hundred tiles.
TEST(Recomputing, ADeepTrainingStepNeedsOnlyAFewLayers) {
  Builder b;
  Tensor x = b.Input("x", Tile());
  std::vector<Tensor> weights;
  for (int i = 0; i < 100; ++i) {
    weights.push_back(b.Variable(absl::StrCat("w", i), Array::Zeros(Tile())));
    x = x + Tanh(MatMul(Sin(x), weights.back()));
  }
  const std::vector<Tensor> gradients = Grad(Sum(x), weights);
  const Tensor rate = Exp(Sum(b.Input("rates", {kF32, {4}})));
  for (int i = 0; i < weights.size(); ++i) weights[i] -= gradients[i] * rate;
  PlainTarget target;
  const absl::StatusOr<Plan> plan =
      Lower(b.Build().value(), target,
            {.memory_budget = 12 * kTileBytes, .allow_splitting = false});
  ASSERT_EQ(plan.status(), absl::OkStatus());
  EXPECT_LT(plan->memory.recomputation_cost, 1.2);
}

}  // namespace
}  // namespace sluice::lowering

#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/sluice.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/proto/scratch.h"
#include "sluice/tests/reference/interpreter.h"

namespace sluice {
namespace {

using testing::ElementsAre;

constexpr WeightFormat kQ4 = WeightFormat::kQ4;

Array Normal(const Shape& shape, float deviation = 0.1F) {
  static std::minstd_rand random;  // NOLINT: the same numbers every time.
  Array array = Array::Zeros({kF32, shape}).value();
  std::normal_distribution<float> normal(0, deviation);
  for (float& x : array.mutable_values<float>()) x = normal(random);
  return array;
}

// Relative to the norm of `exact`.
double Distance(const Array& actual, const Array& exact) {
  double error = 0;
  double norm = 0;
  for (int64_t i = 0; i < exact.element_count(); ++i) {
    error += std::pow(actual.values<float>()[i] - exact.values<float>()[i], 2);
    norm += std::pow(exact.values<float>()[i], 2);
  }
  return std::sqrt(error / norm);
}

Array RunOnce(const Program& program, const Array& x,
              const SessionOptions& options = {}) {
  return Session::Create(program, options).value().Run({{"x", x}}).value()[0];
}

int64_t WeightBytes(const Program& program) {
  return Session::PlanMemory(program).value().weight_bytes;
}

Program Layer(const Array& weights, int64_t rows) {
  Builder b;
  b.Output("y", MatMul(b.Input("x", {kF32, {rows, weights.shape()[0]}}),
                       b.Constant(weights)));
  return b.Build().value();
}

using Narrowing = ScratchTest;

// Rounding to steps of s leaves an error of s / sqrt(12). The largest of 32
// normal numbers is about 2.4, and spans 8 or 128 steps.
TEST_F(Narrowing, HoldsTheBitsThatItNamesAndErrsNoMoreThanTheyMust) {
  struct Row {
    WeightFormat format;
    double bits;
    double error;
  };
  const Array weights = Normal({128, 64});
  for (const auto [format, bits, error] :
       {Row{WeightFormat::kF16, 16, 0x1p-11},
        Row{WeightFormat::kBF16, 16, 0x1p-8},
        Row{WeightFormat::kQ8, 8.5, 0.007}, Row{kQ4, 4.5, 0.09}}) {
    for (const int64_t rows : {1, 20}) {
      SCOPED_TRACE(bits);
      const Program wide = Layer(weights, rows);
      const Program narrow = NarrowWeights(wide, format).value();
      EXPECT_EQ(WeightBytes(narrow), 128 * 64 * bits / 8);
      const Array x = Normal({rows, 128});
      const Array y = RunOnce(narrow, x);
      EXPECT_LT(Distance(y, reference::Interpreter(narrow).Run({x}).value()[0]),
                1e-5);
      EXPECT_LT(Distance(y, RunOnce(wide, x)), rows == 1 ? 1.3 * error : error);
    }
  }
}

TEST_F(Narrowing, ScalesSuitHugeAndTinyWeights) {
  for (const float deviation : {1e-12F, 1e12F}) {
    const Program wide = Layer(Normal({64, 32}, deviation), 8);
    const Array x = Normal({8, 64});
    for (const WeightFormat format : {WeightFormat::kF16, WeightFormat::kQ8}) {
      EXPECT_LT(Distance(RunOnce(NarrowWeights(wide, format).value(), x),
                         RunOnce(wide, x)),
                0.007);
    }
  }
}

TEST_F(Narrowing, ATinyRowKeepsItsDigits) {
  Array table = Normal({64, 64});
  for (float& x : table.mutable_values<float>().first(64)) x *= 1e-6F;
  Builder b;
  b.Output("y", Take(b.Constant(table), b.Input("x", {kI64, {1}})));
  const Program wide = b.Build().value();
  const Array first = Array::Zeros({kI64, {1}}).value();
  EXPECT_LT(Distance(RunOnce(NarrowWeights(wide, kQ4).value(), first),
                     RunOnce(wide, first)),
            0.01);
}

TEST_F(Narrowing, LeavesWeightsThatCouldRoundToInfinity) {
  Array weights = Normal({64, 64});
  weights.mutable_values<float>()[5] = std::numeric_limits<float>::lowest();
  const Program wide = Layer(weights, 1);
  for (const WeightFormat format : {WeightFormat::kBF16, kQ4})
    EXPECT_EQ(NarrowWeights(wide, format).value(), wide);
}

TEST_F(Narrowing, LeavesWhatIsNoWeightOrNotFinite) {
  Array masked = Normal({64, 64});
  masked.mutable_values<float>()[5] = -std::numeric_limits<float>::infinity();
  Builder b;
  const Tensor x = b.Input("x", {kF32, {64, 64}});
  const Tensor y = MatMul(x + b.Constant(Normal({64, 64})), b.Constant(masked));
  b.Output("y", MatMul(y, b.Variable("w", Normal({64, 64}))));
  const Program program = b.Build().value();
  EXPECT_EQ(NarrowWeights(program, kQ4).value(), program);
}

TEST_F(Narrowing, ChoosesTheBitsByTheReaders) {
  const auto bits_of = [](const Shape& shape, const auto& use) {
    Builder b;
    b.Output("y", use(b, b.Constant(Normal(shape))));
    const Program narrow = NarrowWeights(b.Build().value(), kQ4).value();
    const Array& stored = narrow.main().constants[0].array;
    return 8 * stored.type().byte_size() / ElementCount(shape);
  };
  const auto look_up = [](Builder& b, const Tensor& table) {
    return Take(table, b.Input("i", {kI64, {2}}));
  };
  EXPECT_EQ(bits_of({8, 256}, look_up), 4);
  EXPECT_EQ(bits_of({64, 32}, look_up), 8);
  EXPECT_EQ(bits_of({8, 256},
                    [&](Builder& b, const Tensor& table) {
                      return MatMul(look_up(b, table), SwapAxes(table, 0, 1));
                    }),
            8);
  EXPECT_EQ(bits_of({40, 32},
                    [](Builder& b, const Tensor& w) {
                      return MatMul(b.Input("x", {kF32, {2, 40}}), w);
                    }),
            16);
  EXPECT_EQ(bits_of({8, 32, 3, 3},
                    [](Builder& b, const Tensor& w) {
                      return Conv(b.Input("x", {kF32, {1, 32, 3, 3}}), w);
                    }),
            4);
}

TEST_F(Narrowing, ReachesIntoLoopsAndKeepsOrderingEdges) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {3, 96}});
  const Tensor w = b.Constant(Normal({96, 96}));
  const Subgraph pass = b.Subgraph(
      "pass",
      [](const Tensor& h, const Tensor& w) { return Tanh(MatMul(h, w)); }, x,
      w);
  const Tensor y = Repeat(3, {pass, {x, w}}).output(0);
  {
    const InSequence in_order;
    b.Output("y", Exp(Neg(y)));
  }
  const Program wide = b.Build().value();
  const Array input = Normal({3, 96});
  for (const auto& [format, bits] :
       {std::pair(WeightFormat::kBF16, 16.0), std::pair(kQ4, 4.5)}) {
    const Program narrow = NarrowWeights(wide, format).value();
    EXPECT_EQ(WeightBytes(narrow), 96 * 96 * bits / 8);
    EXPECT_LT(Distance(RunOnce(narrow, input),
                       reference::Interpreter(narrow).Run({input}).value()[0]),
              1e-5);
    const OrderingEdge edge = narrow.main().edges.at(0);
    EXPECT_EQ(narrow.main().op(edge.before).primitive.label(), "Neg");
  }
}

TEST_F(Narrowing, TellsItsProgressAndSharesWeightsAmongEntryPoints) {
  const Array shared = Normal({64, 32});
  Program program = Layer(shared, 1);
  program.entry_points["batch"] = Layer(shared, 9);
  program.entry_points["other"] = Layer(Normal({32, 32}), 9);
  std::vector<std::pair<int64_t, int64_t>> calls;
  const Program narrow =
      NarrowWeights(
          program, kQ4,
          {.progress = [&](int64_t done,
                           int64_t total) { calls.emplace_back(done, total); }})
          .value();
  EXPECT_THAT(calls,
              ElementsAre(std::pair(8192, 12288), std::pair(12288, 12288)));
  EXPECT_EQ(
      narrow.main().constants[0].array.bytes().data(),
      narrow.entry_points.at("batch").main().constants[0].array.bytes().data());
  EXPECT_EQ(NarrowWeights(narrow, kQ4).value(), narrow);
}

TEST_F(Narrowing, AFamilyIsNarrowAtEverySize) {
  const Array weights = Normal({64, 96});
  const ProgramFamily family({{"x", {"rows", 64}}}, [&](const Sizes& sizes) {
    return Layer(weights, sizes.at("rows"));
  });
  Session session = Session::Create(NarrowWeights(family, kQ4)).value();
  for (const int64_t rows : {1, 7, 2}) {
    const Array x = Normal({rows, 64});
    EXPECT_EQ(session.Run({{"x", x}}).value()[0],
              RunOnce(NarrowWeights(Layer(weights, rows), kQ4).value(), x));
    EXPECT_EQ(session.Prepare({{"rows", rows}}).value().memory.weight_bytes,
              64 * 96 * 9 / 16);
  }
}

TEST_F(Narrowing, SavedWeightsMeetBudgetsAndTotals) {
  Builder b;
  Tensor y = b.Input("x", {kF32, {256, 64}});
  for (int layer = 0; layer < 8; ++layer) {
    y = Tanh(MatMul(y, b.Constant(Normal({64, 1024}))));
    y = MatMul(y, b.Constant(Normal({1024, 64}, 0.03F)));
  }
  b.Output("y", y);
  ASSERT_THAT(
      SaveProgram(NarrowWeights(b.Build().value(), WeightFormat::kQ8).value(),
                  Path("q8.sluice")),
      Succeeds());
  const Program narrow = LoadProgram(Path("q8.sluice")).value();
  const MemoryReport plain =
      Session::PlanMemory(narrow, {.threads = 1}).value();
  const Array x = Normal({256, 64});
  const Array expected = RunOnce(narrow, x);
  EXPECT_LT(
      Distance(RunOnce(narrow, x,
                       {.threads = 1, .memory_budget = plain.arena_bytes / 2}),
               expected),
      1e-5);
  EXPECT_LT(
      Distance(RunOnce(narrow, x,
                       {.threads = 1, .total_memory = plain.weight_bytes}),
               expected),
      1e-5);
}

TEST_F(Narrowing, AdaptersTrainOverFrozenWeightsOf4Bits) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {16, 64}});
  const Tensor down = b.Variable("down", Normal({64, 4}));
  const Tensor up = b.Variable("up", Normal({4, 128}));
  const Tensor hidden = Tanh(MatMul(x, b.Constant(Normal({64, 128}))) +
                             MatMul(MatMul(x, down), up));
  const Tensor loss =
      Mean(Square(MatMul(hidden, b.Constant(Normal({128, 64}))) - x));
  const std::vector<Tensor> gradients = Grad(loss, {down, up});
  b.Output("loss", loss);
  down -= gradients[0] * 0.5;
  up -= gradients[1] * 0.5;
  const Program narrow = NarrowWeights(b.Build().value(), kQ4).value();
  EXPECT_LT(WeightBytes(narrow), 2 * 64 * 128 * 5 / 8);

  Session session = Session::Create(narrow).value();
  reference::Interpreter interpreter(narrow);
  const Array input = Normal({16, 64}, 1);
  std::vector<float> losses;
  for (int step = 0; step < 10; ++step) {
    const Array actual = session.Run({{"x", input}}).value()[0];
    EXPECT_LT(Distance(actual, interpreter.Run({input}).value()[0]), 1e-5);
    losses.push_back(actual.values<float>()[0]);
  }
  EXPECT_LT(losses.back(), 0.95 * losses.front());
}

}  // namespace

}  // namespace sluice

// Grad, Differentiate, StopGradient and WithGradient as users meet them.

#include "sluice/ops/gradients.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using In = const Tensor&;

// How often ops with this label stand in a graph, once its callees are inlined.
int64_t CountOps(const Program& program, std::string_view label,
                 GraphId id = kMainGraph) {
  int64_t count = 0;
  for (const Op& op : program.graph(id).ops) {
    count += op.primitive.label() == label ? 1 : 0;
    for (GraphId callee : op.primitive.callees()) {
      count += CountOps(program, label, callee);
    }
  }
  return count;
}

using GradTest = BuilderFixture;

TEST_F(GradTest, KeepsDTypesAndDimsAndIsZeroWithoutDependence) {
  const Dim i("i");
  const Tensor x = Data({kF16, {2}}, {1, 2})[i];
  const Tensor unused = Data({kF32, {2}}, {1, 2});
  const std::vector<Tensor> gradients =
      Grad(Sum(Square(Cast(x, kF32)), i), {x, unused});
  EXPECT_EQ(gradients[0].ToString(), x.ToString());
  EXPECT_EQ(Evaluate({gradients[0].Order({i}), gradients[1]}),
            (std::vector<Values>{{2, 4}, {0, 0}}));
}

TEST_F(GradTest, RefusesWhatItCannotDifferentiateByName) {
  auto error = [&](const std::function<Tensor(In)>& loss) {
    return ErrorOf([&] {
      const Tensor x = Noise({4});
      Grad(loss(x), x);
    });
  };
  EXPECT_TRUE(
      Fails(error([](In x) { return x; }), "the loss must be one float"));
  EXPECT_TRUE(Fails(
      error([&](In x) {
        const Subgraph body = b.Subgraph(
            "body", [](In t) { return std::vector{Max(t) < 9, t + 1}; }, x);
        return Sum(While(true, {body, {x}}).output(0));
      }),
      "While#0: it has no derivative"));
  EXPECT_TRUE(Fails(error([](In x) {
                      Tensor loss = Sum(x);
                      x += 1;
                      return loss;
                    }),
                    "updated in place after the loss"));
}

TEST_F(GradTest, ARefusalNamesThePathAndTheLineAndLeavesTheGraphAsItWas) {
  const Tensor x = Noise({4});
  const Subgraph body = b.Subgraph(
      "body", [](In t) { return std::vector{Max(t) < 9, t + 1}; }, x);
  const Subgraph search = b.Subgraph(
      "search", [&](In t) { return While(true, {body, {t}}).output(0); }, x);
  const Subgraph wave = b.Subgraph("wave", [](In t) { return Sin(t * t); }, x);
  const Tensor loss = Sum(Call(wave, {Call(search, {x}).output(0)}).output(0));
  const Graph before = graph();
  const absl::Status status = Grad(loss, x).status();
  EXPECT_TRUE(Fails(status, absl::StrCat("test.cc:", __LINE__ - 1, ": Grad")));
  EXPECT_TRUE(Fails(status, "graph \"search\": While#0: it has no"));
  EXPECT_TRUE(graph() == before);
}

TEST_F(GradTest, JvpGoesForwardThroughALoop) {
  const Tensor x = Data({kF32, {2}}, {1, 2});
  const Tensor w = Data({kF32, {}}, {3});
  const Subgraph pass =
      b.Subgraph("pass", [](In t, In w) { return t * t * w; }, x, w);
  // x^4 w^3
  const Tensor y = Repeat(2, {pass, {x, w}}).output(0);
  const Tensor v = Data({kF32, {2}}, {1, -1});
  const std::vector<Tensor> both =
      Jvp({y, Sum(y), v * 2}, {x, w}, {v, b.Full(w.type(), 2)});
  // A Hessian times a vector: 12 x^2 w^3 v.
  const Tensor curvature = Jvp(Grad(Sum(y), x), x, v);
  EXPECT_EQ(Evaluate({both[0], both[1], both[2], curvature}),
            (std::vector<Values>{{162, 0}, {162}, {0, 0}, {324, -1296}}));
  EXPECT_TRUE(Fails(Jvp(y, x, w).status(), "a tangent of its type"));
}

TEST_F(GradTest, AnOutputOfACallDependsOnlyOnTheArgumentsThatReachIt) {
  const Tensor x = Data({kF32, {}}, {3});
  const Subgraph body =
      b.Subgraph("body", [](In t) { return std::vector{t < 9, t + 1}; }, x);
  const Tensor without_derivative = While(true, {body, {x}}).output(0);
  const Subgraph both = b.Subgraph(
      "both", [](In p, In q) { return std::vector{p * p, q * q}; }, x, x);
  EXPECT_EQ(Evaluate(Grad(Call(both, {x, without_derivative}).output(0), x)),
            Values{6});
}

TEST_F(GradTest, UsesValuesAsTheyWereBeforeLaterUpdates) {
  const Tensor x = Data({kF32, {2}}, {1, 2});
  const Tensor w = Data({kF32, {2}}, {3, 4});
  const Tensor loss = Sum(x * w);
  w += 1;
  EXPECT_EQ(Evaluate({Grad(loss, x), w}),
            (std::vector<Values>{{3, 4}, {4, 5}}));
}

TEST_F(GradTest, ATensorThatIsOnlyReadByReferenceKeepsItsGradient) {
  const Tensor w = Data({kF32, {2}}, {3, 4});
  const Subgraph norm =
      b.Subgraph("norm", [](In t) { return Sum(t * t); }, ByRef(w));
  const Tensor first = Call(norm, {w}).output(0);
  EXPECT_EQ(Evaluate(Grad(first + Call(norm, {w}).output(0), w)),
            (Values{12, 16}));
}

TEST_F(GradTest, NothingRunsTwiceAndACalleeIsDifferentiatedOnce) {
  const Tensor w = Noise({8, 8});
  Tensor h = Noise({2, 4, 8});
  const Subgraph layer =
      b.Subgraph("layer", [](In x, In w) { return Sin(MatMul(x, w)); }, h, w);
  for (int i = 0; i < 3; ++i) h = Call(layer, {h, w}).output(0);
  h = Repeat(5, {layer, {h, w}}).output(0);
  h = If(Bool(true), {layer, {h, w}}, {layer, {h, w}}).output(0);
  Grad(Sum(h), w);
  EXPECT_EQ(CountOps(b.program(), "Sin"), 6);
  EXPECT_EQ(CountOps(b.program(), "MatMul"), 18);
  // One for all calls and branches, and one that adds to a loop's running sums.
  EXPECT_EQ(
      std::ranges::count(b.program().graphs, "layer/backward", &Graph::name),
      2);
}

TEST_F(GradTest, CallsTakeNoMoreMemoryThanTheSameOpsInline) {
  auto arena = [](bool called) {
    Builder b;
    Tensor h = b.Input("x", {kF32, {4, 32, 64}});
    auto block = [](In x, In w) { return x + Gelu(MatMul(LayerNorm(x), w)); };
    const TensorType square = {kF32, {64, 64}};
    const Subgraph layer = b.Subgraph("layer", block, h, square);
    std::vector<Tensor> weights;
    for (const char* name : {"a", "b", "c"}) {
      const Tensor w = weights.emplace_back(b.Input(name, square));
      h = called ? Call(layer, {h, w}).output(0) : block(h, w);
    }
    for (const Tensor& gradient : Grad(Sum(h), weights)) {
      b.Output(absl::StrCat(gradient.value()), gradient);
    }
    return Session::PlanMemory(b.Build().value()).value().arena_bytes;
  };
  EXPECT_LE(arena(true), arena(false));
}

TEST_F(GradTest, ALoopStacksOnlyWhatChangesFromPassToPass) {
  const Tensor w = Noise({8, 8});
  const Tensor x = Noise({1, 8});
  const Subgraph layer = b.Subgraph(
      "layer", [](In x, In w) { return MatMul(x, Transpose(w, {1, 0})); }, x,
      ByRef(w));
  const Subgraph body = b.Subgraph(
      "body", [&](In x, In w) { return Call(layer, {x, w}).output(0); }, x,
      ByRef(w));
  Grad(Sum(Repeat(100, {body, {x, w}}).output(0)), w);
  for (const TensorType& type : graph().values) {
    EXPECT_LE(type.element_count(), 100 * 8);
  }
}

TEST_F(GradTest, AConvolutionsWeightGradientAddsUpOverPartsOfTheBatch) {
  const Tensor x = b.Full({kF32, {5, 2, 82, 82}}, 1) *
                   Data({kF32, {5, 1, 1, 1}}, {1, 2, 3, 4, 5});
  const Tensor w = Noise({1, 2, 3, 3});
  const Tensor gradient = Grad(Sum(Conv(x, w)), w);
  EXPECT_GT(CountOps(b.program(), "MatMul"), 1);
  EXPECT_EQ(Evaluate(gradient), Values(18, 15 * 80 * 80));
}

TEST_F(GradTest, LongSumsOfHalvesDoNotStall) {
  const Tensor w = Data({kBF16, {2}}, {1, 2});
  const Tensor taken = Take(w, Counting({kI32, {1000}}, 1));
  const Subgraph add =
      b.Subgraph("add", [](In sum, In w) { return sum + w; }, w, w);
  const Tensor sum = Repeat(1000, {add, {b.Zeros(w.type()), w}}).output(0);
  const Tensor by_take = Grad(Sum(taken), w);
  EXPECT_EQ(Evaluate({by_take, Grad(Sum(sum), w)}),
            (std::vector<Values>{{1000, 0}, {1000, 1000}}));
}

TEST_F(GradTest, TiesShareTheGradient) {
  const Tensor x = Data({kF32, {1, 1, 4}}, {2, 2, 1, 0});
  const Tensor pooled = Grad(Sum(MaxPool(x, {2})), x);
  EXPECT_EQ(Evaluate({pooled, Grad(Max(x), x)}),
            (std::vector<Values>{{0.5, 0.5, 1, 0}, {0.5, 0.5, 0, 0}}));
}

TEST_F(GradTest, StopGradientHoldsInsideSubgraphsAndShieldsAWhile) {
  const Tensor x = Data({kF32, {2}}, {1, 2});
  const Subgraph body = b.Subgraph(
      "body", [](In t) { return std::vector{Max(t) < 3, t + 1}; }, x);
  const Subgraph half =
      b.Subgraph("half", [](In t) { return t * StopGradient(t); }, x);
  const Tensor found = While(true, {body, {StopGradient(x)}}).output(0);
  const Tensor gradient = Grad(Sum(Call(half, {x}).output(0) + x * found), x);
  EXPECT_EQ(Evaluate({gradient, Grad(Sum(gradient), x)}),
            (std::vector<Values>{{1 + 3, 2 + 4}, {0, 0}}));
}

TEST_F(GradTest, LayersOfTheManual) {
  const Tensor x = Noise({4, 8});
  const std::vector<Tensor> weights = {Noise({8, 8}), Noise({8, 8})};
  // [differentiate]
  const Subgraph layer = b.Subgraph(
      "layer", [](In x, In w) { return Gelu(MatMul(x, w)); }, x, weights[0]);
  const Differentiated halves = Differentiate(layer);

  Tensor h = x;
  std::vector<CallSite> sites;
  for (const Tensor& w : weights) {
    sites.push_back(Call(halves.forward, {h, w}));
    h = sites.back().output(0);
  }
  Tensor dh = 2 * h;  // The gradient of Sum(h * h).
  std::vector<Tensor> dw(weights.size());
  for (int i = std::ssize(sites) - 1; i >= 0; --i) {
    const CallSite back = Call(halves.backward, {dh, halves.SavedAt(sites[i])});
    dh = back.output(0);
    dw[i] = back.output(1);
  }
  // [/differentiate]
  const Tensor plain = Gelu(MatMul(Gelu(MatMul(x, weights[0])), weights[1]));
  const std::vector<Values> values =
      Evaluate({dh, dw[0], Grad(Sum(plain * plain), x),
                Grad(Sum(plain * plain), weights[0])});
  EXPECT_TRUE(Near(values[0], values[2]));
  EXPECT_TRUE(Near(values[1], values[3]));
}

TEST_F(GradTest, StepOfTheManual) {
  const Tensor x = Data({kF32, {1, 2}}, {1, 2});
  const Tensor target = Data({kF32, {1}}, {1});
  const Tensor w = Data({kF32, {2}}, {1, 1});
  // [grad]
  const Tensor loss = Mean(Square(MatMul(x, w) - target));
  w -= 0.25 * Grad(loss, w);
  // [/grad]
  EXPECT_EQ(Evaluate(w), (Values{0, -1}));
}

TEST_F(GradTest, DifferentiateTakesAndGivesWhatIsAskedForInOrder) {
  const TensorType scalar = {kF32, {}};
  const Subgraph graph = b.Subgraph(
      "graph",
      [](In total, In p, In n, In q) {
        total *= p;
        return std::vector{Exp(p), n, p * q};
      },
      ByRef(scalar), scalar, TensorType{kI32, {}}, scalar);
  EXPECT_EQ(Differentiate(graph).provided, (std::vector{0, 2}));
  EXPECT_EQ(Differentiate(graph).wanted, (std::vector{0, 1, 3}));

  const Differentiated halves = Differentiate(
      graph,
      {.provided = {{2}}, .provided_by_ref = {0}, .wanted = {{3, 0, 1}}});
  EXPECT_EQ(halves.forward.outputs().size(), 4);  // With `total` as it came.
  const Tensor total = Data(scalar, {2});
  const Tensor p = Data(scalar, {3});
  const CallSite site =
      Call(halves.forward, {total, p, 0}, {{graph.input(3), 5}});
  EXPECT_EQ(site.CallerTensor(graph.output(2)), site.output(2));
  std::vector<Tensor> by_query;
  by_query.reserve(halves.saved.size());
  for (In saved : halves.saved) by_query.push_back(site.CallerTensor(saved));
  const CallSite early = Call(halves.backward, {1, 10, by_query});
  p += 100;
  const CallSite late = Call(halves.backward, {1, 10, halves.SavedAt(site)});
  EXPECT_EQ(Scalars(early.outputs()), (Values{3, 30, 25}));
  EXPECT_EQ(Scalars(late.outputs()), (Values{3, 30, 25}));
}

TEST_F(GradTest, DifferentiateRefusesBadChoicesAndSites) {
  auto error = [&](const std::function<void(const Subgraph&)>& use) {
    return ErrorOf([&] {
      use(b.Subgraph(
          "graph", [](In t, In) { return Exp(t); }, Noise({}), Int(1)));
    });
  };
  auto with = [&](const DifferentiateOptions& options) {
    return error([&](const Subgraph& graph) { Differentiate(graph, options); });
  };
  EXPECT_TRUE(
      Fails(with({.provided = {{1}}}), "output 1 is out of", kOutOfRange));
  EXPECT_TRUE(Fails(with({.wanted = {{-1}}}), "input -1 is out", kOutOfRange));
  EXPECT_TRUE(Fails(with({.wanted = {{1}}}), "only floats have gradients"));
  EXPECT_TRUE(Fails(with({.provided_by_ref = {0}}), "input 0 is not by-ref"));
  EXPECT_TRUE(Fails(error([](const Subgraph& graph) {
                      Differentiate(graph).SavedAt(Repeat(2, {graph, {1, 1}}));
                    }),
                    "not a Call of the forward half"));
  EXPECT_FALSE(Differentiate(Subgraph()).backward.ok());
  EXPECT_FALSE(WithGradient(Subgraph(), [](const GradientContext& call) {
                 return call.inputs;
               }).ok());
}

TEST_F(GradTest, AGivenGradientReplacesTheOps) {
  const Tensor x = Data({kF32, {3}}, {0.25, 1.75, -3});
  // [with_gradient]
  const Subgraph quantize = WithGradient(
      b.Subgraph(
          "quantize", [](In x) { return Cast(Cast(Round(x), kI8), kF32); }, x),
      [](const GradientContext& call) {
        const Tensor in_range = Abs(call.inputs[0]) < 2;
        return std::vector{Select(in_range, call.output_gradients[0], 0)};
      });
  const Tensor y = Call(quantize, {x}).output(0);
  // [/with_gradient]
  EXPECT_EQ(Evaluate({y, Grad(Sum(5 * y), x)}),
            (std::vector<Values>{{0, 2, -3}, {5, 5, 0}}));
}

TEST_F(GradTest, AGivenGradientIsChecked) {
  auto error = [&](const std::function<std::vector<Tensor>(In)>& rule) {
    return ErrorOf([&] {
      const Subgraph graph =
          b.Subgraph("graph", [](In t, In) { return t; }, Noise({2}), Int(1));
      WithGradient(graph, [&](const GradientContext& call) {
        return rule(call.output_gradients[0]);
      });
    });
  };
  EXPECT_TRUE(error([](In g) { return std::vector{g, Tensor()}; }).ok());
  EXPECT_TRUE(Fails(error([](In g) { return std::vector{g}; }),
                    "has 2 inputs, but the rule gives 1"));
  EXPECT_TRUE(Fails(error([](In g) { return std::vector{Sum(g), Tensor()}; }),
                    "input 0 is f32[2], but its gradient is f32[]"));
  EXPECT_TRUE(Fails(error([](In g) { return std::vector{g, g}; }),
                    "only floats have gradients"));
}

}  // namespace
}  // namespace sluice

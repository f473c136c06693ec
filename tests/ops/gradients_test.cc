// Every gradient rule against central differences in f64.

#include "sluice/ops/gradients.h"

#include <functional>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "gtest/gtest.h"
#include "sluice/ops/primitives/catalog.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using Pair = const Tensor&;

// A function of two tensors, whose elements lie between 0.1 and 0.9.
struct GradientRow {
  std::string name;
  Shape x;
  Shape y;
  std::function<Tensor(Builder&, Pair, Pair)> function;
};

Tensor IndexList(Builder& b, const Shape& shape,
                 const std::vector<int32_t>& indices) {
  return b.Constant(Array::FromValues<int32_t>(shape, indices));
}

Tensor ThroughControlFlow(Builder& b, Pair x, Pair y) {
  const Subgraph scale = b.Subgraph(
      "scale", [](Pair t, Pair factor) { return Sin(t *= factor); }, ByRef(x),
      y);
  const Subgraph mix =
      b.Subgraph("mix", [](Pair p, Pair q) { return p * Exp(q); }, x, y);
  const Subgraph body = b.Subgraph(
      "body",
      [&](Pair pass, Pair carried, Pair total, Pair fixed) {
        const Tensor term =
            If(pass > 0, {scale, {total, fixed}}, {mix, {total, carried}})
                .output(0);
        total += Call(mix, {term, term}).output(0);
        return std::vector{pass + 1, carried * term};
      },
      TensorType{kI32, {}}, x, ByRef(x), y);
  const Tensor total = Copy(x);
  Repeat(0, {body, {0, x, total, y}});
  const Tensor sum = Copy(x * y);
  const Tensor carried = Repeat(3, {body, {0, x, sum, y}}).output(1);
  return carried + sum + total;
}

std::vector<GradientRow> GradientRows() {
  std::vector<GradientRow> rows = {
      {"Acosh",
       {3},
       {3},
       [](Builder&, Pair x, Pair y) { return Acosh(x + 1) * y; }},
      {"Kinks",
       {8},
       {8},
       [](Builder&, Pair x, Pair y) {
         return Select(x < y, Relu(x - 0.5), Abs(y - 0.5));
       }},
      {"Assign",
       {2, 3},
       {3},
       [](Builder&, Pair x, Pair y) {
         const Tensor t = Exp(x);
         const Tensor before = t + Cast(Broadcast(y, {2, 3}), kF64);
         return before + Assign(t, y * y);
       }},
      {"Movement",
       {4, 6},
       {},
       [](Builder&, Pair x, Pair y) {
         const Tensor cut = Slice(x, {{1, 4, 2}, {.step = -2}});
         const Tensor padded = Pad(cut, {1, 0}, {0, 2}, y, {1, 0});
         return Transpose(Reshape(Concat({x, padded, x}, 1), {2, 2, 17}),
                          {2, 0, 1});
       }},
      {"RunTimeOffsets",
       {5, 3},
       {2, 3},
       [](Builder&, Pair x, Pair y) {
         return DynamicUpdate(x, y * DynamicSlice(x, {0}, {7}, {2}), {0}, {1});
       }},
      {"Gather",
       {4, 3},
       {1, 3},
       [](Builder& b, Pair x, Pair y) {
         return Take(x, IndexList(b, {5}, {1, -1, 1, 9, -9})) *
                Gather(y, IndexList(b, {5, 1}, {0, 2, 2, 1, 0}), 1);
       }},
      {"Scatter",
       {4, 3},
       {5, 2},
       [](Builder& b, Pair x, Pair y) {
         const Tensor indices = IndexList(b, {5, 1}, {1, -1, 1, 9, -9});
         return Scatter(x, indices, y, 0) *
                Scatter(x, indices, y, 0, Combiner::kSum);
       }},
      {"Reductions",
       {3, 4},
       {3},
       [](Builder& b, Pair x, Pair y) {
         const Tensor with_zero = x * b.Iota({kF64, {3, 4}}, 1) +
                                  Slice(x, {{}, {0, 1}}) -
                                  Slice(x, {{}, {0, 1}});
         return Max(x, 1) * Min(y) + Product(x, 1) + Product(with_zero, 1) +
                CumSum(y, 0) * Sum(x);
       }},
      {"MatMul",
       {2, 1, 3, 4},
       {3, 4, 2},
       [](Builder&, Pair x, Pair y) {
         return MatMul(x, y) + MatMul(x, Sum(y, 0));
       }},
      {"Conv",
       {2, 4, 7, 5},
       {6, 2, 2, 3},
       [](Builder&, Pair x, Pair y) {
         return Conv(x, y,
                     {.strides = {3, 2},
                      .padding = {3, 0},
                      .padding_high = {0, 1},
                      .dilations = {2, 1},
                      .groups = 2});
       }},
      {"Pool",
       {1, 2, 6, 5},
       {1, 2, 6, 5},
       [](Builder&, Pair x, Pair y) {
         const PoolOptions options = {
             .strides = {2, 1}, .padding = {1, 0}, .dilations = {1, 2}};
         return MaxPool(x, {3, 2}, options) * AveragePool(y, {3, 2}, options);
       }},
      {"Layers",
       {2, 5},
       {5},
       [](Builder&, Pair x, Pair y) {
         return Softmax(Gelu(LayerNorm(x, {.scale = y, .bias = y})));
       }},
      {"NamedDims",
       {2, 3},
       {3, 4},
       [](Builder&, Pair x, Pair y) {
         auto [i, j, k] = Dims("i", "j", "k");
         return Sum(x[{i, k}] * y[{k, j}], k).Order({j, i});
       }},
      {"SecondOrder",
       {3},
       {3},
       [](Builder&, Pair x, Pair y) { return Grad(Sum(Sin(x * y)), x); }},
      {"ControlFlow", {2}, {2}, ThroughControlFlow},
  };
  for (int i = 0; i < kScalarFunctionCount; ++i) {
    const ScalarFunctionInfo& info = InfoOf(static_cast<ScalarFunction>(i));
    if (!Contains(info.domain, kF64) || info.returns_bool || info.arity > 2 ||
        info.function == ScalarFunction::kAcosh) {
      continue;
    }
    rows.push_back(
        {std::string(info.name),
         {2, 3},
         {3},
         [&info](Builder& b, Pair x, Pair y) {
           const Operands operands =
               info.arity == 1 ? Operands{x * y} : Operands{x, y};
           return b.Apply(prim::Elementwise{info.function}, operands).output(0);
         }});
  }
  return rows;
}

Array Uniform(const Shape& shape, std::mt19937& random) {
  Array array = Array::Zeros({kF64, shape}).value();
  for (double& value : array.mutable_values<double>()) {
    value = 0.1 + 0.8 * static_cast<double>(random()) / std::mt19937::max();
  }
  return array;
}

// Returns the primitives that the row's forward pass uses.
std::set<std::string> CheckGradients(const GradientRow& row) {
  SCOPED_TRACE(row.name);
  std::mt19937 random(1);
  Builder b;
  const Tensor x = b.Input("x", {kF64, row.x});
  const Tensor y = b.Input("y", {kF64, row.y});
  const Tensor result = row.function(b, x, y);
  std::set<std::string> used;
  for (const Graph& graph : b.program().graphs) {
    for (const Op& op : graph.ops) used.emplace(op.primitive.name());
  }
  const Tensor loss = Sum(result * b.Constant(Uniform(result.shape(), random)));
  b.Output("loss", loss);
  const std::vector<Tensor> gradients = Grad(loss, {x, y});
  b.Output("dx", gradients[0]);
  b.Output("dy", gradients[1]);
  const absl::StatusOr<Program> program = b.Build();
  EXPECT_TRUE(program.ok()) << program.status();
  if (!program.ok()) return used;

  Session session = Session::Create(*program, {.threads = 1}).value();
  const std::vector<NamedArray> inputs = {{"x", Uniform(row.x, random)},
                                          {"y", Uniform(row.y, random)}};
  const Outputs outputs = session.Run(inputs).value();
  for (int input = 0; input < 2; ++input) {
    constexpr double kStep = 1e-6;
    auto loss_at = [&](int element, double step) {
      std::vector<NamedArray> moved = inputs;
      moved[input].array.mutable_values<double>()[element] += step;
      return session.Run(moved).value()[0].values<double>()[0];
    };
    Values differences(inputs[input].array.element_count());
    for (int i = 0; i < differences.size(); ++i) {
      differences[i] = (loss_at(i, kStep) - loss_at(i, -kStep)) / (2 * kStep);
    }
    EXPECT_TRUE(Near(ValuesOf(outputs[1 + input]), differences, 1e-6))
        << inputs[input].name;
  }
  return used;
}

TEST(Gradients, EveryPrimitiveAgreesWithFiniteDifferences) {
  std::set<std::string> covered = {"Launch", "While"};  // These are refused.
  covered.insert({"Receive", "Send"});  // No operand, and no result.
  for (const GradientRow& row : GradientRows())
    covered.merge(CheckGradients(row));
  for (std::string_view name : prim::AllNames()) {
    EXPECT_TRUE(covered.contains(std::string(name))) << name << " has no row";
  }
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
  auto error = [&](const std::function<Tensor(Pair)>& loss) {
    return ErrorOf([&] {
      const Tensor x = Noise({4});
      Grad(loss(x), x);
    });
  };
  EXPECT_TRUE(
      Fails(error([](Pair x) { return x; }), "the loss must be one float"));
  EXPECT_TRUE(Fails(error([](Pair x) { return Sum(CumProduct(x, 0)); }),
                    "Scan#0: it has no derivative"));
  EXPECT_TRUE(Fails(
      error([&](Pair x) {
        const Subgraph body = b.Subgraph(
            "body", [](Pair t) { return std::vector{Max(t) < 9, t + 1}; }, x);
        return Sum(While(true, {body, {x}}).output(0));
      }),
      "While#0: it has no derivative"));
  EXPECT_TRUE(Fails(error([](Pair x) {
                      Tensor loss = Sum(x);
                      x += 1;
                      return loss;
                    }),
                    "updated in place after the loss"));
  EXPECT_TRUE(
      Fails(error([&](Pair x) {
              const Tensor w = Noise({4});
              Tensor loss = Sum(x * w);
              w += 1;
              return loss;
            }),
            "the gradient of Mul needs a f32[4] that has since been updated"));
}

}  // namespace
}  // namespace sluice

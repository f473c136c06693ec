// Every gradient rule against central differences in f64.

#include <functional>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "sluice/ops/gradients.h"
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

Array Uniform(const Shape& shape, std::mt19937& random) {
  Array array = Array::Zeros({kF64, shape}).value();
  for (double& value : array.mutable_values<double>()) {
    value = 0.1 + 0.8 * static_cast<double>(random()) / std::mt19937::max();
  }
  return array;
}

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

// Loops in loops, a body that gives its own gradient, a carried input that is
// by-ref too, and one that is only handed on.
Tensor ThroughNestedLoops(Builder& b, Pair x, Pair y) {
  const Subgraph cube =
      WithGradient(b.Subgraph(
                       "cube", [](Pair t) { return t * t * t; }, x),
                   [](const GradientContext& call) {
                     return std::vector{call.output_gradients[0] * 3 *
                                        Square(call.inputs[0])};
                   });
  const Subgraph inner = b.Subgraph(
      "inner",
      [&](Pair t, Pair w) {
        t *= Cos(Call(cube, {w}).output(0));
        return std::vector{Tanh(t + Transpose(w, {1, 0})), w};
      },
      ByRef(x), y);
  const Subgraph outer = b.Subgraph(
      "outer",
      [&](Pair p, Pair q, Pair w) {
        const Tensor t = Repeat(2, {inner, {p, w}}).output(0);
        return std::vector{q, t * p};
      },
      x, x, ByRef(y));
  return Repeat(3, {outer, {x, b.Full(x.type(), 0.5), y}}).output(0);
}

// One loop ends by its condition, one at its limit, and one never starts.
Tensor ThroughWhileAndSwitch(Builder& b, Pair x, Pair y) {
  const Subgraph wave = b.Subgraph(
      "wave", [](Pair t, Pair w) { return Sin(t *= w); }, ByRef(x), y);
  const Subgraph blend =
      b.Subgraph("blend", [](Pair p, Pair q) { return p * Cos(q); }, x, y);
  const Subgraph body = b.Subgraph(
      "body",
      [&](Pair pass, Pair carried, Pair total, Pair w) {
        const Tensor next = Switch(pass, {{blend, {carried, w}},
                                          {wave, {total, carried}},
                                          {blend, {w, total * carried}}})
                                .output(0);
        return std::vector{pass < 2, pass + 1, next};
      },
      TensorType{kI32, {}}, x, ByRef(x), y);
  const Tensor total = Copy(x * y);
  Tensor h = While(true, {body, {0, x, total, y}}, 5).output(1);
  h = While(true, {body, {0, h, total, y}}, 2).output(1);
  return While(Sum(x) < 0, {body, {0, h, total, y}}, 3).output(1) + total;
}

// Each value that a rule needs has been overwritten by the time of Grad.
Tensor ThroughUpdates(Builder& b, Pair x, Pair y) {
  const Subgraph scale = b.Subgraph(
      "scale", [](Pair t, Pair factor) { t *= Cos((factor *= t) / 4); },
      ByRef(x), y);
  const Tensor t = Exp(x / 4);
  t *= t;
  const Tensor early = Softmax(t);
  Call(scale, {t, y});
  early *= t;
  If(Sum(x) > 0, {scale, {t, early}}, {scale, {early, t}});
  Repeat(2, {scale, {early, t}});
  t += early * t;
  return t;
}

// Slices and lookups of tensors that stay the same in every pass: plain,
// through views, in a call and in an inner loop, beside a use of the whole.
Tensor ThroughPartsInLoops(Builder& b, Pair x, Pair y) {
  const TensorType counter = {kI32, {}};
  const TensorType row = {kF64, {1, 3}};
  const Subgraph pick = b.Subgraph(
      "pick",
      [](Pair i, Pair table, Pair same) {
        return Take(Transpose(table, {1, 0}), Reshape(i, {1}), 0) *
               Slice(same, 0, {1, 2});
      },
      counter, y, y);
  const Subgraph inner = b.Subgraph(
      "inner",
      [](Pair j, Pair h, Pair all) {
        const Tensor part = DynamicSlice(Reshape(all, {1, -1}), 1, j, {3});
        return std::vector{j + 2, Sin(h + part)};
      },
      counter, row, x);
  const Subgraph outer = b.Subgraph(
      "outer",
      [&](Pair i, Pair h, Pair out, Pair all, Pair table) {
        Tensor next = h * DynamicSlice(all, 0, i, {1}) + Mean(all);
        next = next + Call(pick, {i, table, table}).output(0);
        next = Repeat(2, {inner, {i, next, all}}).output(1);
        next = next * DynamicSlice(out, 0, i + 1, {1});
        return std::vector{i + 1, next, DynamicUpdate(out, next, 0, i)};
      },
      counter, row, x, x, y);
  return Repeat(3, {outer, {0, b.Full(row, 0.5), x, x, y}}).output(2);
}

Tensor GradientOfGradient(Builder& b, Pair x, Pair y) {
  const Subgraph step = b.Subgraph(
      "step", [](Pair t, Pair w) { return Softmax(Gelu(LayerNorm(t, {w}))); },
      x, y);
  const Tensor once = Call(step, {x, y}).output(0);
  const Tensor more = Repeat(2, {step, {once, y}}).output(0);
  const Tensor last =
      If(Sum(x) < 0, {step, {x, y}}, {step, {more, y * y}}).output(0);
  const Tensor loss = Sum(Square(last));
  const Tensor dx = Grad(loss, x);
  return dx * Grad(loss, y);
}

// x, with elements that are zero but have a gradient: none in the first row,
// one in the second and two in the third.
Tensor WithZeros(Builder& b, Pair x) {
  const Tensor mask = b.Constant(
      Array::FromValues<double>({3, 4}, {0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 1}));
  std::mt19937 random(1);  // As CheckGradients starts x.
  return x - mask * b.Constant(Uniform(x.shape(), random));
}

void AddSlidingRows(std::vector<GradientRow>& rows) {
  auto conv = [&](const Shape& x, const Shape& w, const ConvOptions& options) {
    rows.push_back(
        {absl::StrCat("Conv of ", ShapeToString(x)), x, w,
         [=](Builder&, Pair x, Pair y) { return Conv(x, y, options); }});
  };
  conv({2, 2, 4, 5}, {3, 2, 3, 3}, {.padding = {1}});
  conv({1, 4, 6}, {2, 2, 2},
       {.padding = {4}, .padding_high = {0}, .dilations = {2}, .groups = 2});
  conv({2, 2, 4, 5}, {2, 1, 3, 3}, {.padding = {1}, .groups = 2});
  conv({1, 2, 7, 6}, {4, 1, 3, 2},
       {.strides = {2, 3},
        .padding = {3, 0},
        .padding_high = {1},
        .dilations = {1, 2},
        .groups = 2});
  conv({1, 2, 6, 5}, {2, 2, 1, 1}, {.strides = {2}});
  conv({1, 1, 3, 5, 4}, {2, 1, 2, 3, 2},
       {.strides = {1, 2, 3}, .padding = {1}});
  for (Combiner combiner :
       {Combiner::kSum, Combiner::kProduct, Combiner::kMin, Combiner::kMax}) {
    const std::string name(NameOf(combiner));
    rows.push_back({"Pool by " + name,
                    {1, 2, 5, 7},
                    {1, 2, 7},
                    [=](Builder& b, Pair x, Pair y) {
                      const prim::Pool tiles = {
                          combiner, {2, 3}, {{2, 3}, {0, 0}, {0, 0}, {1, 1}}};
                      const prim::Pool overlaps = {
                          combiner, {3}, {{2}, {1}, {0}, {2}}};
                      const Tensor first = b.Apply(tiles, x).output(0);
                      return first * b.Apply(overlaps, y).output(0);
                    }});
    rows.push_back(
        {"Scan by " + name, {2, 5}, {5, 2}, [=](Builder& b, Pair x, Pair y) {
           const Tensor first =
               b.Apply(prim::Scan{combiner, 1, false}, x).output(0);
           const Tensor second =
               b.Apply(prim::Scan{combiner, 0, true}, y).output(0);
           return MatMul(first, second);
         }});
    rows.push_back(
        {"Scatter by " + name, {4, 3}, {5, 2}, [=](Builder& b, Pair x, Pair y) {
           return Scatter(x, IndexList(b, {5, 1}, {1, -1, 1, 9, -9}), y, 0,
                          combiner);
         }});
  }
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
         return Max(x, 1) * Min(y) + Product(WithZeros(b, x), 1) * Sum(x);
       }},
      {"MatMul",
       {2, 1, 3, 4},
       {3, 4, 2},
       [](Builder&, Pair x, Pair y) {
         return MatMul(x, y) + MatMul(x, Sum(y, 0));
       }},
      {"Dequantize",
       {3, 2},
       {4, 8},
       [](Builder& b, Pair x, Pair y) {
         const Tensor codes = Cast(b.Iota({kI32, {12}}) * 77, kU8);
         const Tensor matrix = Dequantize(
             Reshape(codes, {3, 2, 2}), x,
             {.zeros = Cast(b.Iota({kI32, {3, 2}}), kU8), .dtype = kF64});
         return MatMul(y, SwapAxes(matrix, 0, 1));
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
      {"ProductsWithZeros",
       {3, 4},
       {3, 2},
       [](Builder& b, Pair x, Pair y) {
         const Tensor z = WithZeros(b, x);
         return CumProduct(z, 1) + CumProduct(z, 1, {.reverse = true}) +
                Sum(Scatter(y, IndexList(b, {1, 4}, {0, 1, 0, 1}), z, 1,
                            Combiner::kProduct));
       }},
      {"Slices",
       {6, 4},
       {4},
       [](Builder&, Pair x, Pair y) {
         const std::vector<Tensor> parts = Split(x, 2);
         return parts[0] * parts[2] * Slice(x, 0, {1, 3}) * y +
                Sum(Square(Slice(x, 1, {1, 2})));
       }},
      {"OneMatrixForABatch",
       {1, 3, 4},
       {2, 4, 3},
       [](Builder&, Pair x, Pair y) { return MatMul(MatMul(x, y), x); }},
      {"MoreLayers",
       {2, 3, 4},
       {4},
       [](Builder&, Pair x, Pair y) {
         const Tensor wider = LayerNorm(y, {.scale = x});
         return LogSoftmax(GeluTanh(RmsNorm(x, {.scale = y})), {0, 2}) +
                Silu(wider) + Softplus(LayerNorm(x, {.axes = {0, 1}}));
       }},
      {"NamedLayers",
       {2, 3, 4},
       {2, 4},
       [](Builder&, Pair x, Pair y) {
         auto [i, j] = Dims("i", "j");
         const Tensor h = LayerNorm(x[{i, j}], {.scale = y[i]});
         return Softmax(Gelu(RmsNorm(h, {.scale = Sum(y, 0), .axes = j})), i)
             .Order({j, i});
       }},
      {"Attention",
       {4, 3, 2},
       {2, 5, 2},
       [](Builder&, Pair x, Pair y) {
         return Attention(
             x, y, Sin(y),
             {.bias = Sum(y, {0, 2}), .softcap = 0.5, .causal = true});
       }},
      {"AttentionInALoopTwice",
       {3, 2},
       {3, 2},
       [](Builder& b, Pair x, Pair y) {
         const Subgraph layer = b.Subgraph(
             "layer",
             [](Pair q, Pair k) {
               return Attention(q, k, k * q, {.window = 2});
             },
             x, y);
         return Grad(Sum(Square(Repeat(2, {layer, {x, y}}).output(0))), y);
       }},
      {"CrossEntropy",
       {3, 4},
       {3, 4},
       [](Builder& b, Pair x, Pair y) {
         const Tensor labels = IndexList(b, {3}, {2, -1, 0});
         const Dim i("i");
         const Tensor named = CrossEntropy(y[i], labels[i]).Order({i});
         return CrossEntropy(x, labels) + named;
       }},
      {"ControlFlow", {2}, {2}, ThroughControlFlow},
      {"PartsInLoops", {4, 3}, {3, 3}, ThroughPartsInLoops},
      {"Sorts",
       {3, 4},
       {4},
       [](Builder&, Pair x, Pair y) {
         const Tensor sorted = Sort(x, 0);
         return sorted * TopK(y, 1).values;
       }},
      {"Fourier",
       {40, 2},
       {40, 1},
       [](Builder&, Pair x, Pair y) {
         const Tensor spectrum = Fft(x);
         return spectrum * InverseFft(y);
       }},
      {"WhileAndSwitch", {2}, {2}, ThroughWhileAndSwitch},
      {"NestedLoops", {2, 2}, {2, 2}, ThroughNestedLoops},
      {"Updates", {2}, {2}, ThroughUpdates},
      {"GradientOfGradient", {4}, {4}, GradientOfGradient},
  };
  AddSlidingRows(rows);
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

void CheckGradients(const GradientRow& row) {
  SCOPED_TRACE(row.name);
  std::mt19937 random(1);
  const std::vector<NamedArray> inputs = {{"x", Uniform(row.x, random)},
                                          {"y", Uniform(row.y, random)}};
  Builder b;
  const Tensor x = b.Input("x", {kF64, row.x});
  const Tensor y = b.Input("y", {kF64, row.y});
  const Tensor result = row.function(b, x, y);
  const Tensor loss = Sum(result * b.Constant(Uniform(result.shape(), random)));
  b.Output("loss", loss);
  const std::vector<Tensor> gradients = Grad(loss, {x, y});
  b.Output("dx", gradients[0]);
  b.Output("dy", gradients[1]);
  const absl::StatusOr<Program> program = b.Build();
  ASSERT_TRUE(program.ok()) << program.status();

  Session session = Session::Create(*program, {.threads = 1}).value();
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
}

TEST(Gradients, AgreeWithFiniteDifferences) {
  for (const GradientRow& row : GradientRows()) CheckGradients(row);
}

// The primitives and float scalar functions that no row uses. A new one needs a
// row above, or, if it has no derivative, its name in the list below.
std::set<std::string> Uncovered(const std::vector<GradientRow>& rows) {
  std::set<std::string> names;
  for (std::string_view name : prim::AllNames()) names.emplace(name);
  for (int i = 0; i < kScalarFunctionCount; ++i) {
    const ScalarFunctionInfo& info = InfoOf(static_cast<ScalarFunction>(i));
    if (Contains(info.domain, kF64) && !info.returns_bool) {
      names.emplace(info.name);
    }
  }
  for (const char* without_derivative : {
           "Collective",  // tests/backends/replicas has its rows.
           "Iota",
           "ReplicaIndex",
           "Receive",  // They have no operand.
           "Send",     // It has no result.
           "Launch",   // It is refused.
       }) {
    names.erase(without_derivative);
  }
  for (const GradientRow& row : rows) {
    Builder b;
    const Tensor x = b.Input("x", {kF64, row.x});
    row.function(b, x, b.Input("y", {kF64, row.y}));
    for (const Graph& graph : b.program().graphs) {
      for (const Op& op : graph.ops) {
        names.erase(std::string(op.primitive.name()));
        names.erase(std::string(op.primitive.label()));
      }
    }
  }
  return names;
}

TEST(Gradients, EveryPrimitiveAndScalarFunctionHasARow) {
  std::vector<GradientRow> rows = GradientRows();
  EXPECT_EQ(Uncovered(rows), std::set<std::string>());
  std::erase_if(rows, [](const GradientRow& row) {
    return row.name == "Assign" || row.name == "Atan2";
  });
  EXPECT_TRUE(Uncovered(rows).contains("Assign"));
  EXPECT_TRUE(Uncovered(rows).contains("Atan2"));
}

}  // namespace
}  // namespace sluice

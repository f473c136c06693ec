// Ops on named tensors, against the same ops on plain ones.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Not;
using List = const std::vector<Tensor>&;

class NamedOpsTest : public BuilderFixture {
 protected:
  // Notes a pair to compare when the test ends, all in one program.
  void Same(const Tensor& named, const Tensor& plain) {
    EXPECT_EQ(named.type(), plain.type()) << "pair " << pairs_.size() / 2;
    pairs_.insert(pairs_.end(), {named, plain});
  }

  void TearDown() override {
    if (pairs_.empty()) return;
    const std::vector<Values> results = Evaluate(pairs_);
    for (int n = 0; n < results.size(); n += 2) {
      EXPECT_TRUE(Near(results[n], results[n + 1])) << "pair " << n / 2;
    }
  }

  // For each choice of which operands have the Dim i, `op` must give what it
  // gives on each of their slices. One more case gives the operands two Dims
  // in opposite orders.
  void ExpectBatching(const std::vector<TensorType>& types,
                      const std::function<Tensor(List)>& op) {
    std::vector<Tensor> stacks;
    for (const TensorType& type : types) {
      Shape shape = {2, 2};
      shape.insert(shape.end(), type.shape.begin(), type.shape.end());
      stacks.push_back(Cast(Noise(shape) * 2, type.dtype));
    }
    const int count = static_cast<int>(types.size());
    auto apply = [&](const std::function<Tensor(int)>& operand) {
      std::vector<Tensor> operands(count);
      for (int n = 0; n < count; ++n) operands[n] = operand(n);
      return op(operands);
    };
    auto at = [&](int n, int p, int q) { return Take(Take(stacks[n], p), q); };

    for (int named = 1; named < 1 << count; ++named) {
      auto slice = [&](int q) {
        return apply([&](int n) { return at(n, 0, named >> n & 1 ? q : 0); });
      };
      const Tensor batched = apply([&](int n) {
        return named >> n & 1 ? Take(stacks[n], 0)[i] : at(n, 0, 0);
      });
      Same(batched.Order({i}), Stack({slice(0), slice(1)}));
    }

    auto slice = [&](int p, int q) {
      return apply([&](int n) { return n == 0 ? at(n, p, q) : at(n, q, p); });
    };
    const Tensor batched = apply(
        [&](int n) { return n == 0 ? stacks[n][{i, j}] : stacks[n][{j, i}]; });
    Same(batched.Order({{i, j}}),
         Stack({slice(0, 0), slice(0, 1), slice(1, 0), slice(1, 1)}));
  }

  const Dim i = Dim("i");
  const Dim j = Dim("j");
  const Dim k = Dim("k");

 private:
  std::vector<Tensor> pairs_;
};

TEST_F(NamedOpsTest, ElementwiseOpsLineUpByDim) {
  const Tensor x = Noise({2, 3});
  const Tensor y = Noise({3, 2});
  const Tensor z = Noise({4, 5});
  Same((x[{i, j}] - y[{j, i}]).Order({i, j}), x - SwapAxes(y, 0, 1));
  const Tensor outer = x[{i, j}] + z[k];
  EXPECT_THAT(outer.dims(), ElementsAre(i, j, k));
  Same(outer.Order({i, j, k}), Reshape(x, {2, 3, 1, 1}) + z);
  EXPECT_EQ((x[Dim("same")] + x[Dim("same")]).dims().size(), 2);
}

TEST_F(NamedOpsTest, ReductionsAndLayersTakeADim) {
  const Tensor x = Noise({2, 3, 4});
  const Tensor scale = Noise({2});
  const Tensor named = x[{i, j}];
  Same(Sum(named).Order({i, j}), Sum(x, 2));
  Same(Max(named, i).Order({j}), Max(x, 0));
  Same(Mean(named, {j, -1}, {.keep_dims = true}).Order({i}),
       ExpandDims(Mean(x, {1, 2}), 1));
  Same(ArgMin(named, i).Order({j}), ArgMin(x, 0));
  Same(CumSum(named, j).Order({i, j}), CumSum(x, 1));
  Same(Softmax(named, i).Order({i, j}), Softmax(x, 0));
  Same(LogSoftmax(named).Order({i, j}), LogSoftmax(x));
  Same(LayerNorm(named, {.scale = scale[i], .axes = i}).Order({i, j}),
       LayerNorm(x, {.scale = Reshape(scale, {2, 1, 1}), .axes = 0}));
}

TEST_F(NamedOpsTest, MovementBatches) {
  const TensorType matrix = {kF32, {2, 3}};
  ExpectBatching({matrix}, [](List x) {
    const Tensor moved = Reverse(SwapAxes(Reshape(x[0], {3, 2}), 0, 1), 1);
    return Broadcast(Split(moved, 2, 1)[0], {3, 2, 2});
  });
  ExpectBatching({matrix, {kF32, {}}}, [](List x) {
    return Pad(x[0], {1, 0}, {0, 2}, x[1], {0, 1});
  });
  ExpectBatching({matrix, {kF32, {2, 1}}}, [](List x) { return Concat(x, 1); });
  ExpectBatching({{kBool, {3}}, matrix, {kF32, {}}},
                 [](List x) { return Select(x[0], x[1], x[2]); });
}

TEST_F(NamedOpsTest, IndexingBatches) {
  const TensorType table = {kF32, {4, 3}};
  ExpectBatching({table, {kI32, {2}}}, [](List x) { return Take(x[0], x[1]); });
  ExpectBatching({table, {kI32, {2, 1}}, {kF32, {2, 3}}}, [](List x) {
    return Scatter(x[0], x[1], x[2], 0, Combiner::kSum);
  });
  ExpectBatching({table, {kI8, {}}, {kU64, {1}}}, [](List x) {
    return DynamicSlice(x[0], {0, 1}, {x[1], x[2]}, {2, 1});
  });
  ExpectBatching({table, {kF32, {2, 2}}, {kI32, {}}}, [](List x) {
    return DynamicUpdate(x[0], x[1], {0, 1}, {x[2], 1});
  });
}

TEST_F(NamedOpsTest, LayersBatch) {
  const TensorType signal = {kF32, {2, 4, 5}};
  ExpectBatching({signal, {kF32, {5}}},
                 [](List x) { return MatMul(x[0], x[1]); });
  ExpectBatching({signal, {kF32, {6, 2, 3}}, {kF32, {6}}}, [](List x) {
    return Conv(x[0], x[1], {.bias = x[2], .padding = {1}, .groups = 2});
  });
  ExpectBatching({signal}, [](List x) {
    return AveragePool(x[0], {2}, {.padding = {1}});
  });
}

TEST_F(NamedOpsTest, UpdatesThroughANamedHandleReachTheTensor) {
  const Tensor x = b.Zeros({kI32, {2, 3}});
  const Tensor places = Data({kI32, {2}}, {2, 0});
  const Tensor before = x[i].Order({i});
  Assign(x[i], places[i]);
  x[{i, j}] += Counting({kI32, {3}})[j];
  DynamicUpdateInPlace(x[i], Data({kI32, {1}}, {9}), 0, places[i]);
  ScatterInPlace(x[i], Data({kI32, {1}}, {1}), 10, 0, Combiner::kProduct);
  Same(x, Data(x.type(), {2, 30, 9, 9, 10, 2}));
  Same(before, b.Zeros(x.type()));
}

TEST_F(NamedOpsTest, ProductSummedOverADimIsExactlyAMatMul) {
  const Tensor x = Noise({2, 3});
  const Tensor y = Noise({3, 4});
  const Tensor product = Sum(x[{i, k}] * y[{k, j}], k);
  EXPECT_THAT(Labels(), ElementsAre("MatMul"));
  Same(product.Order({i, j}), MatMul(x, y));
}

TEST_F(NamedOpsTest, ContractionNeedsNoMoreMemoryThanMatMul) {
  // The full product would be above the limit for a tensor.
  constexpr int64_t kSize = 1 << 15;
  auto arena = [&](bool named) {
    b = Builder();
    const Tensor x = b.Input("x", {kF32, {kSize, kSize}});
    b.Output("y", named ? Sum(x[{i, k}] * x[{k, j}], k).Order({i, j})
                        : MatMul(x, x));
    return Session::PlanMemory(b.Build().value()).value().arena_bytes;
  };
  EXPECT_EQ(arena(true), arena(false));
}

TEST_F(NamedOpsTest, ContractionsAgreeWithTheFullProduct) {
  const Dim l("l", 2);
  const Dim batch("batch", 3);
  auto expect = [&](const Tensor& x, const Tensor& y, const Axes& axes,
                    ReduceOptions options = {}) {
    const size_t first = graph().ops.size();
    const Tensor contracted = Sum(x * y, axes, options);
    const Strings labels = Labels();
    const Strings added(labels.begin() + static_cast<int>(first), labels.end());
    EXPECT_THAT(added, Contains("MatMul"));
    EXPECT_THAT(added, Not(Contains("Mul")));
    const Tensor full = Sum(Copy(x * y), axes, options);
    EXPECT_EQ(contracted.dims(), full.dims());
    const std::vector<DimList> order(full.dims().begin(), full.dims().end());
    Same(contracted.Order(order), full.Order(order));
  };
  const Tensor ki = Noise({4, 2})[{k, i}];
  const Tensor jk = Noise({5, 4})[{j, k}];
  expect(ki, jk, k);
  expect(ki, jk, {j, k});
  expect(ki, Noise({4})[k], k);
  expect(Counting({kI32, {4}})[k], Counting({kI32, {5, 4}})[{j, k}], k);
  const Tensor x = Noise({2, 4, 3, 2, 6})[{i, k, batch, l}];
  const Tensor y = Noise({2, 5, 3, 4, 2, 1})[{l, j, batch, k}];
  expect(x, y, k);
  expect(x, y, {l, k});
  expect(y, x, {k, i, -1}, {.keep_dims = true});
  const Dim none("none");
  expect(Noise({2, 0})[{i, none}], Noise({0, 5})[{none, j}], none);
}

TEST_F(NamedOpsTest, DeferredProductMeansItsFactorsAsTheyWere) {
  const Tensor x = Noise({2, 3});
  const Tensor y = Noise({3, 4});
  const Tensor old_x = Copy(x);
  const Tensor old_y = Copy(y);
  const Tensor product = x[{i, k}] * y[{k, j}];
  x += 1;
  Call(b.Subgraph(
           "clear", [](const Tensor& y) { Assign(y, 0); }, ByRef(y)),
       {y});
  Same(Sum(product, k).Order({i, j}), MatMul(old_x, old_y));
  EXPECT_THAT(Labels(), Not(Contains("Mul")));

  product *= 2;
  Same(product.Order({i, k, j}), ExpandDims(old_x, 2) * old_y * 2);
  Same(Sum(product, k).Order({i, j}), MatMul(old_x, old_y) * 2);
}

TEST_F(NamedOpsTest, DeferredProductKeepsItsContext) {
  const Tensor x = Data({kF32, {1, 1}}, {3});
  Tensor product;
  {
    const InContext once(ExecutionContext::kLoadWeights);
    product = x[{i, k}] * x[{k, j}];
  }
  x += 1;
  b.Output("y", Sum(product, k).Order({i, j}));
  Session session = Session::Create(b.Build().value()).value();
  for (int run = 0; run < 2; ++run) {
    EXPECT_THAT(ValuesOf(session.Run({}).value()[0]), ElementsAre(9));
  }
}

TEST_F(NamedOpsTest, SubgraphBodiesMayUseDims) {
  const Tensor x = Noise({2, 3});
  const Subgraph gram = b.Subgraph(
      "gram",
      [&](const Tensor& x) {
        return Sum(x[{i, k}] * x[{j, k}], k).Order({i, j});
      },
      x);
  Same(Call(gram, {x}).output(0), MatMul(x, SwapAxes(x, 0, 1)));
}

TEST_F(NamedOpsTest, MistakesAreNamed) {
  auto fails = [&](const char* words, const std::function<void()>& build) {
    EXPECT_TRUE(Fails(ErrorOf(build), words)) << words;
    EXPECT_THAT(Labels(), IsEmpty()) << words;
  };
  auto named = [&] { return Noise({2, 3})[i]; };
  const char* order_first = "make them positional with Order first";
  fails(order_first, [&] { b.Output("y", named()); });
  fails("Add(f32[i=2,3], f32[4]): shapes [3] and [4]",
        [&] { named() + Noise({4}); });
  fails("dtypes f32 and i32 differ",
        [&] { named()[j] * Counting({kI32, {2}})[i]; });
  fails("above the limit", [&] {
    const Tensor x = b.Input("x", {kU8, {int64_t{1} << 40, 1}});
    const auto [p, q, r] = Dims("p", "q", "r");
    (x[{p, q}] * x[{r, q}]).Order({{p, q, r}});
  });
  fails("has no Dim \"j\"", [&] { Sum(named(), j); });
  fails("takes positional axes, not Dim \"i\"", [&] { Reverse(named(), i); });
  fails("has Dim \"i\", so it cannot be stored",
        [&] { Noise({3}) += named(); });
  fails("cannot be stored in place", [&] { Noise({2})[i] += named(); });
}

}  // namespace
}  // namespace sluice

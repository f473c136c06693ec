// Layers, orders, selections, control flow, gradients and collectives.

#include <cmath>
#include <vector>

#include "tests/api2/parts.h"

namespace api {
namespace {

using Tensors = std::vector<Tensor>;

void Layers() {
  Trial t;
  const Tensor keys = t.Given({2, 1}, {0, 1});
  t.Expect(Attention(t.Given({2, 1}, {5, std::log(3)}), keys,
                     t.Given({2, 1}, {4, 8}),
                     AttentionOptions{.mask = std::nullopt,
                                      .bias = std::nullopt,
                                      .scale = 1,
                                      .softcap = 0,
                                      .causal = true,
                                      .window = 2,
                                      .length = std::nullopt}),
           {4, 7});
  t.Expect(Rotary(t.Given({2}, {1, 0}), 1,
                  RotaryOptions{.base = 100, .interleaved = true, .width = 2}),
           {std::cos(1), std::sin(1)});
  t.Expect(
      BatchNorm(t.Given({2, 1}, {3, 5}), t.Given({1}, {1}), t.Given({1}, {3}),
                BatchNormOptions{.scale = std::nullopt,
                                 .bias = std::nullopt,
                                 .training = false,
                                 .momentum = 0.1,
                                 .epsilon = 1,
                                 .axis = 1}),
      {1, 2});
  t.Expect(Dequantize(t.Given({1, 1, 1}, {0xf0}, kU8), t.Given({1, 1}, {2}),
                      DequantizeOptions{
                          .bits = 4, .zeros = std::nullopt, .dtype = kF32}),
           {-16, 14});
  const Tensor spectrum = Fft(t.Given({2, 1}, {1, 3}));
  t.Expect(spectrum, {4, 0, -2, 0});
  t.Expect(InverseFft(spectrum), {1, 0, 3, 0});
  t.Expect(Sample(t.Given({3}, {1, 9, 2}), 7,
                  SampleOptions{.temperature = 2.0, .top_k = 1, .top_p = 1}),
           {1});
  t.Run();
}

void Selections() {
  Trial t;
  const Tensor x = t.Given({4}, {2, 0, 7, 2});
  t.Expect(Sort(x, 0, SortOptions{.descending = true}), {7, 2, 2, 0});
  t.Expect(ArgSort(x), {1, 0, 3, 2});
  const TopKResult least = TopK(x, 2, -1, TopKOptions{.largest = false});
  t.Expect(least.values, {0, 2});
  t.Expect(least.indices, {1, 0});
  const PaddedTensor large = Compress(x, x > 2, 2, 0);
  t.Expect(large.values, {7, 0});
  t.Expect(large.count, {1});
  t.Expect(NonZero(x, 3).values, {0, 2, 3});
  const UniqueResult unique = Unique(x, 3, UniqueOptions{.sorted = false});
  t.Expect(unique.values, {2, 0, 7});
  t.Expect(unique.count, {3});
  t.Expect(unique.first_indices, {0, 1, 2});
  t.Expect(unique.occurrences, {2, 1, 1});
  t.Expect(unique.inverse, {0, 1, 2, 0});
  t.Expect(
      NonMaxSuppression(
          t.Given({2, 4}, {0, 0, 1, 1, 0, 0, 1, 1}), t.Given({2}, {1, 2}), 1,
          SuppressionOptions{.iou_threshold = 0.5, .score_threshold = 0.0})
          .values,
      {1});
  t.Run();
}

void ControlFlowAndGradients() {
  Trial t;
  const Tensor x = t.Given({3}, {1, 2, 3});
  const Subgraph twice =
      t.b.Subgraph("twice", [](const Tensor& v) { return v * 2; }, x);
  const Subgraph square =
      t.b.Subgraph("square", [](const Tensor& v) { return v * v; }, x);
  const CallSite site = Switch(t.Given({}, {5}, kI32),
                               {{twice, {x}}, {twice, {x}}, {square, {x}}});
  t.Expect(site.output(0), {1, 4, 9});
  Require(site.SlotOfInput(0, BranchAt(2)).value() == 3);

  const TensorType one = {kF32, {}};
  const Subgraph add = t.b.Subgraph(
      "add",
      [](const Tensor& sum, const Tensor& v) { return Tensors{sum + v, sum}; },
      one, one);
  const Scanned scanned =
      ScanLoop(add, {0}, {x}, {}, ScanLoopOptions{.axis = 0, .reverse = true});
  t.Expect(scanned.carried[0], {6});
  t.Expect(scanned.stacked[0], {5, 3, 0});

  t.Expect(Jvp(x * x, x, x), {2, 8, 18});
  t.Expect(Jvp(Tensors{x * 3}, Tensors{x}, Tensors{x})[0], {3, 6, 9});

  const auto negate = [](Builder&, const Tensors& in) {
    return Tensors{-in[0]};
  };
  const CustomOp op = {.name = "api.Negate",
                       .attributes = {{"level", int64_t{1}}},
                       .body = negate,
                       .gradient =
                           [](const GradientContext& call) {
                             return Tensors{call.output_gradients[0] * 7};
                           },
                       .kernel = CustomOp::Body()};
  const Tensor y = Apply(op, {x}).output(0);
  t.Expect(y, {-1, -2, -3});
  t.Expect(Grad(Sum(y), x), {7, 7, 7});

  const Tensors weights = {t.b.Variable("w", MakeArray({1}, {1}, kBF16))};
  const Tensors masters = MasterWeights(weights, "master");
  SgdUpdate(weights, weights, {},
            {.learning_rate = 0.001, .master_weights = masters});
  t.Expect(masters[0], {0.999});
  Require(AdamWOptions().master_weights.empty() && t.b.warnings().empty());
  t.Run();
}

void CollectivesOfOne() {
  Trial t;
  const Tensor x = t.Given({2}, {1, 2});
  const ReplicaGroups groups = {.size = 1, .stride = 1};
  for (const ReduceOp op : {ReduceOp::kSum, ReduceOp::kMean, ReduceOp::kProduct,
                            ReduceOp::kMin, ReduceOp::kMax}) {
    t.Expect(AllReduce(x, op, groups), {1, 2});
    t.Expect(ReduceScatter(x, groups, 0, op), {1, 2});
  }
  t.Expect(AllGather(x, groups, 0), {1, 2});
  t.Expect(AllToAll(x, groups, 0, 0), {1, 2});
  t.Expect(BroadcastFrom(x, 0, groups), {1, 2});
  t.Expect(RingShift(x, 1, groups), {1, 2});
  t.Expect(t.b.ReplicaIndex(groups), {0});
  const GradOptions options = {.data_parallel = true};
  t.Expect(Grad(Sum(x * x), x, options), {2, 4});
  t.Expect(Grad(Sum(x), Tensors{x}, options)[0], {1, 1});
  Require(NameOf(ReduceOp::kMean) == "mean" && kMaxReplicas >= 1 << 20);
  t.Run();
}

}  // namespace

void UseNewOps() {
  Layers();
  Selections();
  ControlFlowAndGradients();
  CollectivesOfOne();
}

}  // namespace api

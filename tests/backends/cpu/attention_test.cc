// Attention and its gradient at sizes that take many tiles, against the
// interpreter, which runs the ordinary ops.

#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/backends/cpu/example.h"
#include "sluice/tests/backends/cpu/instruction_sets.h"

namespace sluice {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

struct AttentionExample : Example {
  Tensor Thirds(const Shape& shape, DType dtype = kF32) {
    return Input({dtype, shape}) / 3;
  }

  Tensor Given(const std::vector<int32_t>& values) {
    const Array array =
        Array::FromValues<int32_t>({std::ssize(values)}, values).value();
    inputs.push_back({absl::StrCat("x", inputs.size()), array});
    return b.Input(inputs.back().name, array.type());
  }

  void OutputWithGradients(const Tensor& y, const std::vector<Tensor>& x) {
    Output(y);
    const Tensor seed = Thirds(y.shape(), y.dtype());
    for (const Tensor& gradient : Grad(Sum(y * seed), x)) Output(gradient);
  }

  // Two heads share one of the keys.
  void Attend(int64_t queries, int64_t keys, int64_t width,
              const AttentionOptions& options, DType dtype = kF32) {
    const std::vector<Tensor> x = {Thirds({2, queries, width}, dtype),
                                   Thirds({1, keys, width}, dtype),
                                   Thirds({1, keys, width + 1}, dtype)};
    OutputWithGradients(Attention(x[0], x[1], x[2], options), x);
  }

  // On each instruction set, since the interpreter takes most of the time.
  void ExpectCloseResults() const {
    const std::vector<Array> expected = Expected();
    const int64_t supported = hwy::SupportedTargets();
    for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_SSE2}) {
      if ((supported & target) == 0) continue;
      SCOPED_TRACE(hwy::TargetName(target));
      hwy::SetSupportedTargetsForTest(target);
      const Outputs alone = SessionOf(b, {.threads = 1}).Run(inputs).value();
      const Outputs shared = SessionOf(b, {.threads = 4}).Run(inputs).value();
      for (int i = 0; i < alone.size(); ++i) {
        const double ulps = ByteSize(alone[i].dtype()) == 2 ? 1 : 64;
        EXPECT_THAT(reference::Compare(alone[i], expected[i], {ulps, 1, true}),
                    Succeeds())
            << "output " << i;
        EXPECT_TRUE(alone[i] == shared[i]) << "output " << i;
      }
    }
    hwy::SetSupportedTargetsForTest(0);
  }
};

TEST(AttentionKernels, CoverTheEdgesOfBlocksAndTiles) {
  AttentionExample e;
  e.Attend(49, 257, 3, {});
  e.Attend(1, 530, 31, {});
  e.Attend(3, 33, 32, {}, kF64);
  e.Attend(5, 260, 7, {.softcap = 0.5}, kF64);
  e.Attend(2, 260, 16, {.scale = 2, .softcap = 4}, kF16);
  e.Attend(50, 17, 2, {}, kBF16);
  e.Attend(1, 1, 1, {.causal = true});
  e.ExpectCloseResults();
}

TEST(AttentionKernels, SkipWhatPositionsHide) {
  AttentionExample e;
  e.Attend(100, 300, 2, {.causal = true});
  e.Attend(50, 600, 1, {.causal = true, .window = 290});
  e.Attend(60, 120, 2, {.window = 20});
  // The first queries lie before all keys.
  e.Attend(100, 40, 2, {.causal = true});
  e.ExpectCloseResults();
}

TEST(AttentionKernels, FollowMasksThatAreInMemory) {
  AttentionExample e;
  const Tensor place = e.b.Iota({kI32, {600}});
  const Tensor is_outside = Abs(place - 300) > e.Given({140});
  e.Attend(9, 600, 2, {.mask = is_outside});
  e.Attend(1, 600, 2, {.mask = Not(is_outside)});
  e.Attend(50, 270, 2, {.mask = e.Input({kF32, {2, 50, 270}}) > 1});
  e.Attend(9, 270, 2, {.bias = SwapAxes(e.Thirds({270, 9}), 0, 1)});
  const Tensor band =
      Cast(Abs(place - 330) < 40, kI32) + e.b.Iota({kI32, {4, 1}});
  e.Attend(4, 600, 2,
           {.mask = CumSum(band, 0) > CumSum(e.b.Iota({kI32, {4, 1}}), 0)});
  e.ExpectCloseResults();
}

TEST(AttentionKernels, IgnoreWhatHiddenKeysAndValuesHold) {
  AttentionExample e;
  const Tensor length = e.Given({0, 37, 256, 299});
  const Tensor place = e.b.Iota({kI32, {300, 1}});
  const Tensor is_hole = Equal(place, 20);
  const auto cache = [&](int64_t width) {
    const Tensor is_used = place < Reshape(length, {4, 1, 1});
    return Select(is_used & Not(is_hole), e.Thirds({4, 300, width}),
                  std::numeric_limits<double>::quiet_NaN());
  };
  for (const int64_t queries : {1, 8}) {
    const std::vector<Tensor> x = {e.Thirds({4, queries, 2}), cache(2),
                                   cache(queries == 1 ? 32 : 2)};
    e.OutputWithGradients(
        Attention(x[0], x[1], x[2],
                  {.mask = Reshape(Not(is_hole), {300}), .length = length}),
        x);
  }
  e.ExpectCloseResults();
}

TEST(AttentionKernels, GiveQueriesThatSeeNothingWhatThePlainOpsDo) {
  using Mask = std::function<Tensor(const Tensor&, const Tensor&)>;
  constexpr double kLowest = std::numeric_limits<float>::lowest();
  const std::vector<Mask> masks = {
      [](auto& seen, auto& s) { return s + Select(seen, 0.0, kLowest); },
      [](auto& seen, auto& s) { return Select(seen, s, kLowest); },
      [](auto& seen, auto& s) { return s + Select(seen, 0.0, kMinusInfinity); },
      [](auto& seen, auto& s) { return Select(seen, s, kMinusInfinity); }};
  AttentionExample e;
  const Tensor key = e.b.Iota({kI32, {260}});
  const Tensor is_past = key <= e.b.Iota({kI32, {52, 1}}) * 5;
  const Tensor seen = is_past & (key >= e.Given({31}));
  for (const Mask& mask : masks) {
    const std::vector<Tensor> x = {e.Thirds({52, 2}), e.Thirds({260, 2}),
                                   e.Thirds({260, 2})};
    const Tensor scores = MatMul(x[0], SwapAxes(x[1], 0, 1));
    e.OutputWithGradients(MatMul(Softmax(mask(seen, scores)), x[2]), x);
  }
  e.ExpectCloseResults();
}

// A bound that is too tight would skip keys that count.
TEST(AttentionKernels, BoundAnyFormulaOfPositionsSoundly) {
  AttentionExample e;
  const Tensor query = e.b.Iota({kI32, {17, 1}}) * e.Given({16});
  const Tensor key = e.b.Iota({kI32, {290}});
  const Tensor distance = query - key;
  const Tensor block = key / 64;
  const Tensor is_early = key < 40;
  const Tensor real = Cast(distance, kF32);
  const std::vector<Tensor> masks = {
      Equal(query / 64, block),
      NotEqual(Minimum(distance, 0), 0) | is_early,
      Not(Maximum(-distance, 3) >= 70),
      Cast(key, kI8) < 0,  // These two wrap.
      distance * 30'000'000 > 0,
      Floor(real / -32) * real <= -200,
      Cast(block - 2, kBool),
      Sqrt(real) < 9};
  const Tensor q = e.Thirds({17, 1});
  const Tensor k = e.Thirds({290, 1});
  for (const Tensor& mask : masks) e.Output(Attention(q, k, k, {.mask = mask}));
  e.Output(Attention(q, k, k, {.bias = -Abs(real) / 16}));
  e.ExpectCloseResults();
}

TEST(AttentionKernels, ReadMasksThroughViews) {
  AttentionExample e;
  const Tensor place = e.b.Iota({kI32, {80, 1}}) + e.Given({0});
  const Tensor distance = place - e.b.Iota({kI32, {80}});
  const Tensor triangle = distance >= 0;
  const Tensor q = e.Thirds({2, 3, 10, 2});
  const Tensor k = e.Thirds({2, 3, 20, 2});
  const Tensor padding = e.Input({kF32, {6, 1, 20}}) > -2;
  const Tensor corner = Slice(triangle, {{15, 25}, {0, 20}});
  const std::vector<Tensor> masks = {
      corner,
      SwapAxes(Slice(triangle, {{0, 60, 3}, {40, 20, -2}}), 0, 1),
      Reshape(corner & padding, {2, 3, 10, 20}),
      Reshape(Not(Reshape(corner, {200})), {10, 20}),
      Reshape(Slice(triangle, {{0, 20}, {0, 10}}), {10, 20}),
      Slice(triangle, {{7, 8}, {0, 20}})};
  for (const Tensor& mask : masks) e.Output(Attention(q, k, k, {.mask = mask}));
  e.ExpectCloseResults();
}

}  // namespace
}  // namespace sluice

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <set>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

class RandomNumbers : public BuilderFixture {
 protected:
  std::vector<uint64_t> Words(const Tensor& words) {
    b.Output(std::to_string(graph().outputs.size()), Cast(words, kU64));
    const Outputs outputs =
        Session::Create(b.Build().value()).value().Run({}).value();
    const auto values = outputs[outputs.size() - 1].values<uint64_t>();
    return {values.begin(), values.end()};
  }

  // Kolmogorov and Smirnov's statistic, which exceeds 1.95 once in 1,000.
  static double Misfit(Values samples, auto distribution) {
    std::ranges::sort(samples);
    const auto count = static_cast<double>(samples.size());
    double worst = 0;
    for (int i = 0; i < samples.size(); ++i) {
      worst = std::max(worst, std::abs(distribution(samples[i]) - i / count));
    }
    return worst * std::sqrt(count);
  }
};

// Random123's known answers for Threefry-2x32 with 20 rounds.
TEST_F(RandomNumbers, GiveThePublishedAnswers) {
  auto data = [&](const char* name, const std::vector<uint64_t>& values) {
    return b.Variable(name, Array::FromValues<uint64_t>({3}, values));
  };
  const Tensor keys = data("keys", {0, ~uint64_t{0}, 0x13198a2e03707344});
  const Tensor counters = data("at", {0, ~uint64_t{0}, 0x243f6a8885a308d3});
  EXPECT_EQ(Words(FoldIn(keys, counters)),
            (std::vector<uint64_t>{0x6b20015999ba4efe, 0x1cb996fcbb002be7,
                                   0xc4923a9c483df7a0}));
  EXPECT_EQ(Words(FoldIn(-1, Int(-1)))[0], 0x1cb996fcbb002be7);
  EXPECT_EQ(Words(RandomBits(Int(0), {kU32, {}}))[0], 0x6b200159 ^ 0x99ba4efe);
}

TEST_F(RandomNumbers, CountInRowMajorOrder) {
  const Tensor key = Int(7);
  const Tensor bits = RandomBits(key, {kU64, {3, 50}});
  EXPECT_EQ(Words(bits), Words(FoldIn(key, b.Iota({kI32, {150}}))));
}

TEST_F(RandomNumbers, UniformIsUniformAndBelowOne) {
  for (const DType dtype : {kBF16, kF16, kF32, kF64}) {
    b = Builder();
    const Values samples = Evaluate(RandomUniform(Int(1), {dtype, {4096}}));
    EXPECT_GE(std::ranges::min(samples), 0) << NameOf(dtype);
    EXPECT_LT(std::ranges::max(samples), 1) << NameOf(dtype);
    EXPECT_LT(Misfit(samples, [](double x) { return x; }), 1.95);
  }
}

TEST_F(RandomNumbers, NormalIsBoxMullerOfTheBits) {
  const Tensor key = Int(2);
  const Shape shape = {4096};
  Values expected;
  for (const uint64_t word : Words(RandomBits(key, {kU64, shape}))) {
    const double u = static_cast<double>((word >> 32) + 1) * 0x1p-32;
    const double turn = (static_cast<int32_t>(word) + 0.5) * 0x1p-32;
    expected.push_back(std::sqrt(-2 * std::log(u)) *
                       std::sin(std::numbers::pi * turn));
  }
  const auto samples = Evaluate(
      {RandomNormal(key, {kF64, shape}), RandomNormal(key, {kF32, shape})});
  EXPECT_TRUE(Near(samples[0], expected, 1e-8));
  EXPECT_TRUE(Near(samples[1], expected, 1e-5));
  EXPECT_LT(
      Misfit(samples[1],
             [](double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }),
      1.95);
}

TEST_F(RandomNumbers, DropoutScalesWhatItKeepsAndSoDoesItsGradient) {
  const Tensor x = Data({kF32, {64, 64}}, Values(4096, 3));
  const Tensor y = Dropout(x, 0.25, 5);
  const auto results = Evaluate(
      {y, Grad(Sum(y), x) * 3, Dropout(x, 0, 5), Dropout(x, 1, Int(5))});
  const auto dropped = std::ranges::count(results[0], 0);
  EXPECT_NEAR(dropped, 1024, 4 * std::sqrt(4096 * 0.25 * 0.75));
  EXPECT_EQ(std::ranges::count(results[0], 4), 4096 - dropped);
  EXPECT_EQ(results[1], results[0]);
  EXPECT_EQ(results[2], Values(4096, 3));
  EXPECT_EQ(results[3], Values(4096, 0));
}

TEST_F(RandomNumbers, DropoutMasksEveryNamedRowAndEveryPassAnew) {
  const Tensor masks = b.Zeros({kF32, {4, 2, 64}});
  auto pass = [&](const Tensor& step, const Tensor& masks) {
    const Dim row("row");
    const Tensor ones = b.Full({kF32, {2, 64}}, 1);
    const Tensor mask = Dropout(ones[row], 0.5, FoldIn(9, step)).Order({row});
    DynamicUpdateInPlace(masks, ExpandDims(mask, 0), 0, step);
    return step + 1;
  };
  Repeat(4, {b.Subgraph("pass", pass, TensorType{kI64, {}}, ByRef(masks)),
             {0, masks}});
  const Values all = Evaluate(masks);
  std::set<Values> rows;
  for (auto at = all.begin(); at != all.end(); at += 64) {
    rows.emplace(at, at + 64);
  }
  EXPECT_EQ(rows.size(), 8);
}

TEST_F(RandomNumbers, RefuseMistakes) {
  EXPECT_TRUE(Fails(ErrorOf([&] { RandomBits(Int(1), {kF32, {2}}); }),
                    "needs an integer dtype, not f32"));
  EXPECT_TRUE(Fails(ErrorOf([&] { RandomNormal(Int(1), {kI32, {2}}); }),
                    "needs a float dtype, not i32"));
  EXPECT_TRUE(Fails(ErrorOf([&] { RandomUniform(Noise({}), {kF32, {2}}); }),
                    "the key must have an integer dtype"));
  EXPECT_TRUE(
      Fails(ErrorOf([&] { Dropout(Noise({2}), 0.5, Counting({kI32, {2}})); }),
            "the key must be one integer, not i32[2]"));
  EXPECT_TRUE(Fails(ErrorOf([&] { Dropout(Noise({2}), 1.5, 1); }),
                    "the rate must be from 0 to 1"));
}

}  // namespace
}  // namespace sluice

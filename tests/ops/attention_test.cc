// The builder's Attention, against loops over the keys that each query sees.

#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ir/listing.h"
#include "sluice/ir/verifier.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

class AttentionOp : public BuilderFixture {
 protected:
  // For each of 3 queries, which of 5 keys it sees, as the bits of a number.
  // All scores are equal, and the values are the rows of the identity.
  Values KeysSeen(const AttentionOptions& options, int64_t batch = 1) {
    const Tensor place = b.Iota({kI32, {batch, 5, 1}}, 1);
    const Tensor identity = Cast(Equal(place, b.Iota({kI32, {5}})), kF32);
    const Tensor weights =
        Attention(Data({kF32, {batch, 3, 1}}, Values(3 * batch)),
                  Noise({batch, 5, 1}), identity, options);
    return Evaluate(
        Sum(Select(weights > 0, Data({kF32, {5}}, {16, 8, 4, 2, 1}), 0), -1));
  }
};

TEST_F(AttentionOp, AQuerySeesEveryKeyByDefault) {
  EXPECT_EQ(KeysSeen({}), (Values{0b11111, 0b11111, 0b11111}));
}

TEST_F(AttentionOp, ACausalQuerySeesUpToItself) {
  EXPECT_EQ(KeysSeen({.causal = true}), (Values{0b11100, 0b11110, 0b11111}));
}

TEST_F(AttentionOp, AWindowReachesBothWays) {
  EXPECT_EQ(KeysSeen({.window = 2}), (Values{0b01110, 0b00111, 0b00011}));
}

TEST_F(AttentionOp, EachEntryHasItsOwnLength) {
  const Tensor length = Data({kI64, {4}}, {4, 2, -1, 9});
  EXPECT_EQ(KeysSeen({.causal = true, .window = 2, .length = length}, 4),
            (Values{0b11000, 0b01100, 0b00110, 0, 0b10000, 0b11000,  //
                    0, 0, 0, 0b01100, 0b00110, 0b00011}));
}

TEST_F(AttentionOp, AMaskAndALengthBothApply) {
  const Tensor mask = Data({kBool, {5}}, {1, 0, 1, 1, 1});
  EXPECT_EQ(KeysSeen({.mask = mask, .length = Int(4)}),
            (Values{0b10110, 0b10110, 0b10110}));
}

TEST_F(AttentionOp, CapsScalesAndBiasesTheScoresOfGroupedHeads) {
  const Tensor q = Noise({4, 1, 4}), k = Noise({2, 3, 4}), v = Noise({2, 3, 1});
  const Tensor bias = Noise({3});
  const auto x = Evaluate(
      {q, k, v, bias, Attention(q, k, v, {.bias = bias, .softcap = 2})});
  Values expected;
  for (int head = 0; head < 4; ++head) {
    double sum = 0, total = 0;
    for (int j = 0; j < 3; ++j) {
      const int key = head / 2 * 3 + j;
      double dot = 0;
      for (int i = 0; i < 4; ++i) dot += x[0][head * 4 + i] * x[1][key * 4 + i];
      const double weight = std::exp(2 * std::tanh(dot / 2 / 2) + x[3][j]);
      sum += weight;
      total += weight * x[2][key];
    }
    expected.push_back(total / sum);
  }
  EXPECT_TRUE(Near(x[4], expected));
}

TEST_F(AttentionOp, NoKeysGiveZeros) {
  EXPECT_EQ(Evaluate(Attention(Noise({2, 3}), Noise({0, 3}), Noise({0, 1}),
                               {.causal = true})),
            (Values{0, 0}));
}

TEST_F(AttentionOp, DecodesFromACache) {
  const Tensor query = Noise({1, 8, 1, 16});
  const Tensor key = Noise({1, 2, 1, 16}), value = Noise({1, 2, 1, 16});
  const Tensor keys = Data({kF32, {1, 2, 64, 16}}, Values(2048, NAN));
  const Tensor values = Data({kF32, {1, 2, 64, 16}}, Values(2048, NAN));
  const Tensor position = Int(0);
  // [cache]
  // The caches are [1, 2, capacity, 16], and the query is [1, 8, 1, 16].
  DynamicUpdateInPlace(keys, key, 2, position);
  DynamicUpdateInPlace(values, value, 2, position);
  Tensor y = Attention(query, keys, values, {.length = position + 1});
  // [/cache]
  const auto results = Evaluate({y, Broadcast(value, {1, 2, 4, 16})});
  EXPECT_EQ(results[0], results[1]);
}

TEST_F(AttentionOp, IsACallOfANamedComposite) {
  Attention(Noise({2, 4}), Noise({2, 4}), Noise({2, 4}));
  EXPECT_EQ(Labels(), Strings{"Call"});
  Program program = b.Build().value();
  EXPECT_THAT(
      Listing(program),
      testing::HasSubstr("composite \"sluice.Attention\", scale=0.5, cap=0\n"));
  Composite& composite = program.graphs[1].composite.value();
  composite.attributes[1].name = "scale";
  EXPECT_TRUE(Fails(Verify(program), "attribute \"scale\" is given twice"));
  composite.name = "";
  EXPECT_TRUE(Fails(Verify(program), "its composite: it needs a name"));
  program.graphs[0].composite = composite;
  EXPECT_TRUE(Fails(Verify(program), "only a subgraph can have one"));
}

TEST_F(AttentionOp, RefusesWhatDoesNotFit) {
  const auto error = [&](const Shape& key, const Shape& value) {
    return ErrorOf(
        [&] { Attention(Noise({4, 2, 3}), Noise(key), Noise(value)); });
  };
  EXPECT_TRUE(Fails(error({5, 3}, {5, 3}), "one rank"));
  EXPECT_TRUE(
      Fails(error({4, 5, 2}, {4, 5, 3}), "3 elements each, but the keys 2"));
  EXPECT_TRUE(Fails(error({4, 5, 3}, {4, 6, 3}), "only in the last axis"));
  EXPECT_TRUE(
      Fails(error({3, 5, 3}, {3, 5, 3}), "extent of 3 does not divide"));
  EXPECT_TRUE(Fails(ErrorOf([&] {
                      const Tensor x = Noise({4, 2, 3})[{Dim("head")}];
                      Attention(x, x, x);
                    }),
                    "has named axes"));
}

TEST_F(AttentionOp, RefusesBadOptions) {
  const auto error = [&](const std::function<AttentionOptions()>& options) {
    return ErrorOf([&] {
      const Tensor x = Noise({4, 2, 3});
      Attention(x, x, x, options());
    });
  };
  using Options = AttentionOptions;
  EXPECT_TRUE(Fails(error([&] { return Options{.mask = Noise({2})}; }),
                    "must be of bool"));
  EXPECT_TRUE(Fails(error([&] { return Options{.bias = Noise({3})}; }),
                    "does not broadcast to the scores' shape [4,2,2]"));
  EXPECT_TRUE(Fails(error([&] { return Options{.bias = Int(1)}; }),
                    "the bias must be of f32"));
  EXPECT_TRUE(Fails(error([&] { return Options{.scale = NAN}; }), "finite"));
  EXPECT_TRUE(
      Fails(error([&] { return Options{.softcap = -1}; }), "not negative"));
  EXPECT_TRUE(Fails(error([&] { return Options{.window = 0}; }), "at least 1"));
  EXPECT_TRUE(
      Fails(error([&] { return Options{.length = Counting({kI32, {3}})}; }),
            "the length must be"));
}

}  // namespace
}  // namespace sluice

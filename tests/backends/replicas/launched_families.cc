// Replicas of a family whose collectives and updates change with its size.

#include <cstdint>
#include <vector>

#include "gmock/gmock.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/replicas/launched.h"
#include "sluice/tests/backends/testing.h"

namespace sluice::replicas {
namespace {

// From `least` rows on, the update of "scaled" is multiplied by the sum of the
// replica's batch, or else by that of a variable of its own.
ProgramFamily ScaledFrom(int64_t least, bool by_batch = true) {
  return ProgramFamily({{"x", {"rows"}}}, [=](const Sizes& sizes) {
    const TensorType type = {kF32, {2048}};
    Builder b;
    const Tensor x = b.Input("x", {kF32, {sizes.at("rows")}});
    const Tensor own = b.Variable("own", Array::Zeros(type));
    const Tensor sum = AllReduce(Broadcast(Sum(x), type.shape));
    b.Variable("sound", Array::Zeros(type)) += sum;
    const Tensor w = b.Variable("scaled", Array::Zeros(type));
    w += sizes.at("rows") >= least ? sum * Sum(by_batch ? x : own) : sum;
    b.Output("y", CumSum(w, 0));  // This reads it whole.
    return b.Build();
  });
}

TEST_P(LaunchedTest, AFamilyKeepsApartWhatItsBatchSteers) {
  if (on_gpu()) return;  // The choice is the same for every device.
  const Array x = Floats({static_cast<float>(index_), 1, 0});
  const int step = count_ * (count_ + 1) / 2 * (index_ + 1);
  for (const Sharding sharding : {Sharding::kNone, Sharding::kWeights}) {
    // With bounds, the choice is made at the largest size.
    for (const bool is_bounded : {false, true}) {
      SessionOptions options = {.threads = 1, .sharding = sharding};
      if (is_bounded) options.bounds = {{"rows", {1, 4}}};
      Session session =
          Session::Create(ScaledFrom(is_bounded ? 3 : 1), options).value();
      ASSERT_THAT(session.Run({{"x", x}}), Succeeds());
      ASSERT_THAT(session.SaveCheckpoint(PathOf("scaled")), Succeeds());
      ASSERT_THAT(session.LoadCheckpoint(PathOf("scaled")), Succeeds());
      ASSERT_THAT(session.Run({{"x", x}}), Succeeds());
      EXPECT_EQ(session.ReadVariable("scaled").value(),
                Floats(std::vector(2048, static_cast<float>(2 * step))));
    }
  }
}

TEST_P(LaunchedTest, AFamilyRefusesASizeThatWouldTrainReplicasApart) {
  if (on_gpu()) return;
  for (const Sharding sharding :
       {Sharding::kNone, Sharding::kState, Sharding::kWeights}) {
    for (const bool by_batch : {false, true}) {
      Session session = Session::Create(ScaledFrom(3, by_batch),
                                        {.threads = 1, .sharding = sharding})
                            .value();
      EXPECT_THAT(session.Run({{"x", Floats({1, 2, 3})}}),
                  IsRefused("may differ between replicas"));
      EXPECT_THAT(session.Run({{"x", Floats({1, 2})}}), Succeeds());
    }
  }
}

TEST_P(LaunchedTest, AFamilyMayMixTheElementsOfWhatAllReplicasShare) {
  if (on_gpu()) return;
  constexpr int64_t kRows = 2048;
  const ProgramFamily family({{"x", {"rows"}}}, [](const Sizes& sizes) {
    Builder b;
    const int64_t rows = sizes.at("rows");
    const Tensor sum = AllReduce(b.Input("x", {kF32, {rows}}));
    b.Variable("w", Array::Zeros({kF32, {kRows}})) +=
        rows == kRows ? sum : Pad(sum, {kRows - rows}, {0});
    return b.Build();
  });
  std::vector<float> expected(kRows, static_cast<float>(count_));
  expected.back() *= 3;
  for (const Sharding sharding : {Sharding::kNone, Sharding::kWeights}) {
    Session session = Session::Create(family, {.threads = 1,
                                               .bounds = {{"rows", {1, kRows}}},
                                               .sharding = sharding})
                          .value();
    ASSERT_THAT(session.Run({{"x", Floats({2})}}), Succeeds());
    ASSERT_THAT(session.Run({{"x", Floats(std::vector(kRows, 1.0f))}}),
                Succeeds());
    EXPECT_EQ(session.ReadVariable("w").value(), Floats(expected));
  }
}

// A batch of one element is not a scalar that all replicas share.
TEST_P(LaunchedTest, AFamilyRefusesAnUpdateFromABatchOfOneElement) {
  if (on_gpu()) return;
  constexpr int64_t kRows = 2048;
  for (const bool is_streamed : {false, true}) {
    const ProgramFamily family({{"x", {"rows"}}}, [=](const Sizes& sizes) {
      Builder b;
      const TensorType type = {kF32, {sizes.at("rows")}};
      Tensor batch = b.Input("x", type);
      if (is_streamed) batch = b.Receive("batches", type);
      b.Variable("w", Array::Zeros({kF32, {kRows}})) +=
          sizes.at("rows") == 1 ? Pad(batch, {kRows - 1}, {0})
                                : AllReduce(Broadcast(Sum(batch), {kRows}));
      return b.Build();
    });
    for (const Sharding sharding : {Sharding::kNone, Sharding::kWeights}) {
      Session session = Session::Create(family, {.threads = 1,
                                                 .bounds = {{"rows", {1, 4}}},
                                                 .sharding = sharding})
                            .value();
      EXPECT_THAT(session.Run({{"x", Floats({1})}}),
                  IsRefused("may differ between replicas"));
    }
  }
}

TEST_P(LaunchedTest, AFamilyKeepsApartWhatABatchOfOneElementSteers) {
  if (on_gpu()) return;
  const ProgramFamily family({{"x", {"rows"}}}, [](const Sizes& sizes) {
    const TensorType type = {kF32, {2048}};
    Builder b;
    const Tensor total = Sum(b.Input("x", {kF32, {sizes.at("rows")}}));
    Tensor sum = Broadcast(total, type.shape);
    if (sizes.at("rows") == 1) sum = AllReduce(sum);
    b.Variable("w", Array::Zeros(type)) += sum * total;
    return b.Build();
  });
  EXPECT_THAT(Session::Create(family, {.sharding = Sharding::kWeights}),
              IsRefused("nothing to shard"));
  Session session = Session::Create(family, {.threads = 1}).value();
  const auto own = static_cast<float>(index_ + 1);
  ASSERT_THAT(session.Run({{"x", Floats({own})}}), Succeeds());
  ASSERT_THAT(session.Run({{"x", Floats({own, 0})}}), Succeeds());
  const int sum = count_ * (count_ + 1) / 2;
  EXPECT_EQ(session.ReadVariable("w").value(),
            Floats(std::vector(2048, (static_cast<float>(sum) + own) * own)));
}

// The sum of the rows, which is all-reduced if there are several.
absl::StatusOr<Program> ReducingSeveral(const Sizes& sizes) {
  Builder b;
  const Tensor sum = Sum(b.Input("x", {kF32, {sizes.at("rows")}}));
  b.Output("y", sizes.at("rows") > 1 ? AllReduce(sum) : sum);
  return b.Build();
}

TEST_P(LaunchedTest, AFamilyRefusesCollectivesThatItsFirstSizesLacked) {
  if (on_gpu()) return;
  const ProgramFamily family({{"x", {"rows"}}}, ReducingSeveral);
  const std::vector<NamedArray> inputs = {{"x", Floats({1, 2})}};
  EXPECT_THAT(Session::Create(family).value().Run(inputs),
              Says("has collectives that it lacks"));
  EXPECT_EQ(
      Session::Create(family, {.replicas = 1}).value().Run(inputs).value()[0],
      Array::Scalar(3.0f));

  // Here only an entry point has collectives from the start.
  const ProgramFamily mixed(
      {{"x", {"rows"}}}, [](const Sizes& sizes) -> absl::StatusOr<Program> {
        Program program = ReducingSeveral(sizes).value();
        Builder b;
        b.Output("count", AllReduce(b.Constant(Array::Scalar(1))));
        program.entry_points["count"] = b.Build().value();
        return program;
      });
  EXPECT_THAT(Session::Create(mixed).value().Run(inputs),
              Says("has collectives that it lacks"));
}

TEST_P(LaunchedTest, AFamilyMayHaveCollectivesOnlyAtASizeOfOne) {
  if (on_gpu()) return;
  const ProgramFamily family({{"x", {"rows"}}}, [](const Sizes& sizes) {
    Builder b;
    const Tensor sum = Sum(b.Input("x", {kF32, {sizes.at("rows")}}));
    b.Output("y", sizes.at("rows") == 1 ? AllReduce(sum) : sum);
    return b.Build();
  });
  Session session = Session::Create(family, {.threads = 1}).value();
  EXPECT_EQ(session.Run({{"x", Floats({1})}}).value()[0],
            Array::Scalar(static_cast<float>(count_)));
}

TEST_P(LaunchedTest, ReplicasMeetAtASizeWithoutCollectives) {
  if (on_gpu()) return;
  Session session =
      Session::Create(ProgramFamily({{"x", {"rows"}}}, ReducingSeveral),
                      {.threads = 1, .bounds = {{"rows", {1, 2}}}})
          .value();
  const Array one = Floats({1});
  const Array two = Floats({1, 2});
  EXPECT_EQ(session.Run({{"x", one}}).value()[0], Array::Scalar(1.0f));
  EXPECT_THAT(session.Run({{"x", is_last() ? one : two}}),
              Says("planned different collectives"));
  EXPECT_EQ(session.Run({{"x", two}}).value()[0],
            Array::Scalar(3.0f * static_cast<float>(count_)));
}

}  // namespace
}  // namespace sluice::replicas

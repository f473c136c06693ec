// SessionOptions::watch and ::check, in every place.

#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/kernel/places.h"

namespace sluice {
namespace {

class ProbesTest : public PlaceTest {
 protected:
  // Of a checked run of y = function(x), inside a loop and a scope.
  absl::Status CheckedRun(
      const std::vector<float>& x,
      const std::function<Tensor(const Tensor&)>& function) {
    Builder b;
    const Tensor input = b.Input("x", Floats(x).type());
    const Subgraph pass = b.Subgraph(
        "pass",
        [&](const Tensor& t) {
          const NameScope scope("layer");
          return function(t);
        },
        input);
    b.Output("y", Repeat(2, {pass, {input}}).output(0));
    Session session = CreateWith(b.Build().value(), {.check = true}).value();
    return session.Run({{"x", Floats(x)}}).status();
  }

  static auto Stops(const std::string& text) {
    return FailsWith(absl::StatusCode::kFailedPrecondition, text);
  }
};
INSTANTIATE_TEST_SUITE_P(, ProbesTest,
                         ::testing::Values("Cpu", "SimulatedGraph",
                                           "SimulatedStream", "Gpu"),
                         PlaceName);

TEST_P(ProbesTest, WatchesEachPassOfABody) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {1}});
  const Subgraph pass = b.Subgraph(
      "pass",
      [](const Tensor& t) {
        const Tensor doubled = [&] {
          const NameScope scope("doubled");
          return t * 2;
        }();
        return doubled += 1;
      },
      x);
  b.Output("y", Repeat(3, {pass, {x}}).output(0));
  const Program program = b.Build().value();
  Session session =
      CreateWith(program, {.watch = {"doubled", "pass:Add#1", "x", "y"}})
          .value();
  EXPECT_THAT(session.output_streams(), testing::IsEmpty());
  ASSERT_THAT(session.Run({{"x", Floats({9})}}), Succeeds());
  EXPECT_EQ(session.Run({{"x", Floats({1})}}).value()[0], Floats({15}));
  EXPECT_THAT(session.Watched("doubled").value(),
              testing::ElementsAre(Floats({2}), Floats({6}), Floats({14})));
  EXPECT_EQ(session.Watched("pass:Add#1").value().back(), Floats({15}));
  EXPECT_THAT(session.Watched("x").value(), testing::ElementsAre(Floats({1})));
  EXPECT_THAT(session.Watched("y").value(), testing::ElementsAre(Floats({15})));
  EXPECT_THAT(session.Watched("z"), IsRefused("\"z\""));
  EXPECT_THAT(CreateWith(program, {.watch = {"tripled"}}),
              IsRefused("no tensor \"tripled\" to watch"));
}

TEST_P(ProbesTest, StopsAtTheFirstFaultAndNamesIt) {
  using T = const Tensor&;
  EXPECT_THAT(CheckedRun({9, 20}, [](T x) { return Exp(Log(x)); }), Succeeds());
  // The second pass takes the root of a negative number.
  EXPECT_THAT(CheckedRun({4, 1}, [](T x) { return Sqrt(x) - 2; }),
              Stops("graph \"pass\", layer/Sqrt#0: it made a NaN"));
  EXPECT_THAT(CheckedRun({1, 0}, [](T x) { return Sqrt(-(1 / x)); }),
              Stops("layer/Div#0: it made an infinity"));
  const auto lookup = [](T x) { return Take(x, Cast(x, kI32)); };
  EXPECT_THAT(CheckedRun({1, -2}, lookup), Succeeds());
  EXPECT_THAT(CheckedRun({1, 2}, lookup),
              Stops("layer/Gather#1: it got an index that is out of range"));
}

TEST_P(ProbesTest, AMaskIsNoFaultUnlessItHidesAll) {
  const auto masked = [](const Tensor& x) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return Softmax(x + Select(x > 0, x * 0, -kInfinity));
  };
  EXPECT_THAT(CheckedRun({1, -1}, masked), Succeeds());
  const auto scaled = [](const Tensor& x) { return Exp(x * 2); };
  EXPECT_THAT(CheckedRun({-1, -3e38}, scaled), Succeeds());
  const auto narrowed = [](const Tensor& x) {
    return Cast(Cast(x, kF16), kF32);
  };
  EXPECT_THAT(CheckedRun({-1e9, -65530}, narrowed), Succeeds());
  EXPECT_THAT(CheckedRun({1, -8e4}, narrowed), Stops("made an infinity"));
  EXPECT_THAT(CheckedRun({-1, -1}, masked), Stops("a NaN from an infinity"));
}

}  // namespace
}  // namespace sluice

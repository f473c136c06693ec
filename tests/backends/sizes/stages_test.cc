// Imported models whose sizes depend on data, and those that draw random
// numbers.

#include <cmath>
#include <memory>
#include <numeric>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/backends/sizes/cases.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/proto/onnx/model_text.h"

namespace sluice::sizes {
namespace {

namespace text = onnx::text;
using text::In;

class Stages : public text::ModelTest {
 protected:
  Session Open(const std::string& graph, const std::string& functions = "",
               const OnnxOptions& options = {}) {
    return SessionFactory::Create(
               ImportOnnxFamily(Save(graph, functions), options).value(), {},
               backend_)
        .value();
  }

  std::shared_ptr<WatchedBackend> backend_ = std::make_shared<WatchedBackend>();
};

TEST_F(Stages, GiveOutputsAtTheirTrueSizeAndAreCached) {
  Session session = Open(DetectorText());
  for (int seed = 0; seed < 12; ++seed) CheckDetector(session, seed);
  const int plans = backend_->plans();
  CheckDetector(session, 11);
  EXPECT_EQ(backend_->plans(), plans);
  EXPECT_TRUE(session.Prepare({{"n", 3}}).value().memory.may_grow);
  EXPECT_THAT(Import(DetectorText(), {.dims = {{"n", 3}}}).status().message(),
              testing::HasSubstr("ImportOnnxFamily"));

  Session small =
      Session::Create(ImportOnnxFamily(Save(DetectorText())).value(),
                      {.max_cached_plans = 1})
          .value();
  for (int seed = 3; seed < 6; ++seed) CheckDetector(small, seed);
}

TEST_F(Stages, TakeRunTimeArguments) {
  using text::I64;
  using text::Op;
  Session session = Open(
      In("x", "6") + In("n", "1", text::kInt64) + text::Longs("one", "", "1") +
      text::Longs("rest", "1", "-1") + Op("m", "Abs", "n") +
      Op("front", "Slice", "x m rest") + Op("scalar", "Squeeze", "m") +
      Op("range", "Range", "one scalar one") +
      Op("shape", "Concat", "m rest", text::IntAttr("axis", 0)) +
      Op("rows", "Reshape", "x shape") + Op("top at", "TopK", "x n") +
      text::Out("front") + text::Out("range") + text::Out("rows") +
      text::Out("top"));
  const Array x = Floats({4, 1, 6, 2, 5, 3});
  Trace trace;
  ExpectClose(session.Run({{"x", x}, {"n", I64({1}, {2})}}),
              {Floats({6, 2, 5}), I64({1}, {1}), x.Reshape({2, 3}).value(),
               Floats({6, 5})});
  ExpectClose(session.Run({{"x", x}, {"n", I64({1}, {3})}}, {.trace = &trace}),
              {Floats({2, 5}), I64({2}, {1, 2}), x.Reshape({3, 2}).value(),
               Floats({6, 5, 4})});
  EXPECT_THAT(trace.events.front().name + trace.events.back().name,
              testing::HasSubstr("Abs"));
  EXPECT_THAT(session.Run({{"x", x}, {"n", I64({1}, {4})}}),
              IsRefused(R"(Reshape "rows")"));
  EXPECT_THAT(session.Run({{"x", x}, {"n", I64({1}, {1})}}), Succeeds());
}

TEST_F(Stages, EndInsideBranchesAndFunctions) {
  using text::Op;
  const std::string keep =
      "functions { name: 'Keep' domain: 'my' input: 'a' output: 'r' " +
      Op("flags", "Cast", "a", text::IntAttr("to", text::kBoolean)) +
      Op("some", "Compress", "a flags") + Op("r", "Neg", "some") + "}";
  const std::string branches =
      text::GraphAttr("then_branch", Op("some", "Keep", "x", "domain: 'my'") +
                                         text::Out("some")) +
      text::GraphAttr("else_branch",
                      Op("some", "Unique", "x") + text::Out("some"));
  Session session = Open(
      In("x", "n") + In("p", "", text::kBoolean) + Op("q", "Not", "p") +
          Op("a", "If", "p", branches) + Op("b", "If", "q", branches) +
          Op("y", "Concat", "a b", text::IntAttr("axis", 0)) + text::Out("y"),
      keep);
  const Array x = Floats({3, 0, 1, 3});
  ExpectClose(session.Run({{"x", x}, {"p", Array::Scalar(true)}}),
              {Floats({-3, -1, -3, 0, 1, 3})});
  ExpectClose(session.Run({{"x", x}, {"p", Array::Scalar(false)}}),
              {Floats({0, 1, 3, -3, -1, -3})});
}

TEST_F(Stages, AxesOfOneNameMayDifferAndARankMayBeOpen) {
  using text::Op;
  Session session =
      Open(In("a", "n") + In("b", "n") +
           "input { name: 'c' type { tensor_type { elem_type: 1 }}} " +
           Op("y", "Concat", "a b", text::IntAttr("axis", 0)) +
           Op("z", "Neg", "c") + text::Out("y") + text::Out("z"));
  ExpectClose(session.Run({{"a", Floats({1})},
                           {"b", Floats({2, 3})},
                           {"c", Array::Scalar(1.0F)}}),
              {Floats({1, 2, 3}), Array::Scalar(-1.0F)});
  ExpectClose(
      session.Run(
          {{"a", Floats({1})}, {"b", Floats({2})}, {"c", Floats({1, 2})}}),
      {Floats({1, 2}), Floats({-1, -2})});
}

std::pair<double, double> MeanAndDeviation(const Array& array) {
  const Array wide = array.Cast(kF64).value();
  const absl::Span<const double> x = wide.values<double>();
  const auto count = static_cast<double>(x.size());
  const double mean = std::accumulate(x.begin(), x.end(), 0.0) / count;
  return {
      mean,
      std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / count -
                mean * mean)};
}

TEST_F(Stages, RandomOpsFollowTheirDistributionsAndTheSeed) {
  using text::Attr;
  using text::Op;
  const auto number = [](const char* name, double value) {
    return Attr(name, absl::StrCat("type: FLOAT f: ", value));
  };
  const std::string shape = Attr("shape", "type: INTS ints: [4000]");
  std::string graph =
      In("p", "4000") + In("training", "", text::kBoolean) +
      text::Floats("logits", "1, 3", "0, -100, 1.0986123") +
      text::Floats("ratio", "", "0.75") +
      Op("a", "RandomNormal", "",
         shape + number("mean", 2) + number("scale", 3)) +
      Op("b", "RandomNormalLike", "p") +
      Op("c", "RandomUniform", "",
         shape + number("low", -1) + number("high", 3)) +
      Op("d", "RandomUniformLike", "p") + Op("e", "Bernoulli", "p") +
      Op("f", "Multinomial", "logits", text::IntAttr("sample_size", 4000)) +
      Op("g", "Dropout", "p ratio training");
  for (const char* name : {"a", "b", "c", "d", "e", "f", "g"})
    graph += text::Out(name);
  const Array p = Floats(std::vector<float>(4000, 0.25));
  const auto draw = [&](Session& session, bool training = true) {
    return session.Run({{"p", p}, {"training", Array::Scalar(training)}})
        .value();
  };
  Session session = Open(graph);
  const Outputs first = draw(session);
  const double third = std::sqrt(3.0);
  const std::pair<double, double> moments[] = {{2, 3},
                                               {0, 1},
                                               {1, 2 / third},
                                               {0.5, 0.5 / third},
                                               {0.25, third / 4},
                                               {1.5, third / 2},
                                               {0.25, third / 4}};
  for (int i = 0; i < first.size(); ++i) {
    const auto [mean, deviation] = MeanAndDeviation(first[i]);
    EXPECT_NEAR(mean, moments[i].first, 0.06 * moments[i].second) << i;
    EXPECT_NEAR(deviation, moments[i].second, 0.06 * moments[i].second) << i;
  }
  const Outputs second = draw(session, false);
  EXPECT_NE(second[0], first[0]);
  EXPECT_EQ(second[6], p);
  Session same = Session::Create(Import(graph).value()).value();
  EXPECT_EQ(draw(same)[0], first[0]);
  Session other = Open(graph, "", {.seed = 1});
  EXPECT_NE(draw(other)[0], first[0]);
}

TEST_F(Stages, EachPassOfALoopDrawsAnew) {
  using text::Op;
  const std::string draw = Op("r", "RandomUniform", "",
                              text::Attr("shape", "type: INTS ints: [1]")) +
                           text::Out("r");
  const std::string body = In("i", "", text::kInt64) +
                           In("go", "", text::kBoolean) +
                           Op("picked", "If", "p",
                              text::GraphAttr("then_branch", draw) +
                                  text::GraphAttr("else_branch", draw)) +
                           text::Out("go") + text::Out("picked");
  Session session =
      Open(In("p", "", text::kBoolean) + text::Longs("three", "", "3") +
           Op("y", "Loop", "three _", text::GraphAttr("body", body)) +
           text::Out("y"));
  std::set<float> seen;
  for (const bool p : {true, false}) {
    const Array y = session.Run({{"p", Array::Scalar(p)}}).value()[0];
    seen.insert(y.values<float>().begin(), y.values<float>().end());
  }
  EXPECT_EQ(seen.size(), 6);
}

}  // namespace
}  // namespace sluice::sizes

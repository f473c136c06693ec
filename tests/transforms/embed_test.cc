// Programs as subgraphs of others.

#include <cstdint>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/sluice.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/conformance/sanitized.h"
#include "sluice/tests/reference/interpreter.h"

namespace sluice {
namespace {

using testing::ElementsAre;
using testing::Key;

// A program that only calls `inner`.
absl::StatusOr<Program> Wrapped(const Program& inner,
                                const EmbedOptions& options = {}) {
  Builder b;
  const Embedded embedded = Embed(b, inner, options);
  const Graph& main = inner.main();
  std::vector<Tensor> inputs;
  inputs.reserve(main.inputs.size());
  for (const Graph::Input& input : main.inputs)
    inputs.push_back(b.Input(input.name, main.type(input.value)));
  const CallSite site = Call(embedded.graph, {inputs, embedded.state});
  for (int i = 0; i < main.outputs.size(); ++i)
    b.Output(main.outputs[i].name, site.output(i));
  return b.Build();
}

Program Reloaded(const Program& program) {
  const std::string path = testing::TempDir() + "embedded.sluice";
  EXPECT_THAT(SaveProgram(program, path), Succeeds());
  return LoadProgram(path).value();
}

TEST(EmbedTest, RandomProgramsKeepTheirResults) {
  for (const uint64_t seed : conformance::Seeds(conformance::Affordable(31))) {
    conformance::Case test = conformance::RandomCase(seed);
    for (int depth = 0; depth < 2; ++depth) {
      const absl::StatusOr<Program> outer = Wrapped(test.program);
      ASSERT_THAT(outer, Succeeds()) << test.name;
      test.program = Reloaded(*outer);
      reference::Interpreter interpreter(test.program);
      ASSERT_EQ(Check(test, interpreter), absl::OkStatus());
      ASSERT_EQ(Check(test, Session::Create(test.program)), absl::OkStatus());
    }
  }
}

// x * gain^2 * scale + offset. The gain lies in the body of a loop.
Program WeightedModel() {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {1}});
  const Subgraph pass = b.Subgraph(
      "pass",
      [&](const Tensor& t) { return t * b.Constant(Floats({3}), "gain"); }, x);
  b.Variable("runs", Array::Scalar(0)) += 1;
  b.Output("y",
           Repeat(2, {pass, {x}}).output(0) * b.Constant(Floats({2}), "scale") +
               b.Variable("offset", Floats({1})));
  return b.Build().value();
}

TEST(EmbedTest, TrainsTheChosenWeightsAndSavesThemByName) {
  const Program model = Reloaded(WeightedModel());
  EXPECT_THAT(WeightsOf(model).value(),
              ElementsAre(Key("gain"), Key("offset"), Key("scale")));
  Builder b;
  const Embedded embedded =
      Embed(b, model, {.trainable = [](const std::string& name, const Array&) {
              return name != "scale";
            }});
  const Tensor x = b.Constant(Floats({1}));
  const Tensor loss = Sum(Call(embedded.graph, {x, embedded.state}).output(0));
  b.Output("loss", loss);
  SgdUpdate(embedded.weights, Grad(loss, embedded.weights), {},
            {.learning_rate = 0.25});
  Session session = SessionOf(b);
  EXPECT_EQ(session.Run({}).value()[0], Array::Scalar(19.0F));
  EXPECT_EQ(session.ReadVariable("runs").value(), Array::Scalar(1));

  const std::string path = testing::TempDir() + "trained.safetensors";
  ASSERT_THAT(session.SavePartialCheckpoint(path, embedded.weight_names),
              Succeeds());
  EXPECT_THAT(LoadSafetensors(path).value(),
              ElementsAre(testing::Pair("gain", Floats({0})),
                          testing::Pair("offset", Floats({0.75}))));
  EXPECT_THAT(session.SavePartialCheckpoint(path, {"scale"}),
              testing::Not(Succeeds()));
}

TEST(EmbedTest, TwoCopiesNeedPrefixes) {
  Builder b;
  Embed(b, WeightedModel());
  Embed(b, WeightedModel(), {.prefix = "second."});
  EXPECT_EQ(b.program().main().variables.back().name, "second.offset");
  EXPECT_THAT(Listing(b.program()), testing::HasSubstr("\"second.scale\""));
  EXPECT_THAT(Embed(b, WeightedModel()).graph.status(), IsRefused("\"runs\""));
  Builder other;
  Program broken = WeightedModel();
  broken.graphs.pop_back();
  EXPECT_THAT(Embed(other, broken).graph.status(), IsRefused("does not exist"));
}

TEST(EmbedTest, KeepsStreamsEdgesAndGivenGradients) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {1}});
  const Tensor item = b.Receive("in", x.type());
  const Tensor first = x * StopGradient(x);
  const Subgraph through = WithGradient(
      b.Subgraph(
          "round", [](const Tensor& t) { return Round(t); }, x),
      [](const GradientContext& call) { return call.output_gradients; });
  const Tensor second = Call(through, {x}).output(0) * item;
  b.AddEdge(second.producer(), first.producer());
  b.Send("out", item + 1);
  b.Output("y", Sum(first + second));

  Builder outer;
  const Embedded embedded = Embed(outer, Reloaded(b.Build().value()));
  EXPECT_EQ(outer.program().graph(embedded.graph.id()).edges.size(), 1);
  const Tensor at = outer.Variable("at", Floats({3}));
  outer.Output("slope", Grad(Call(embedded.graph, {at}).output(0), at));
  std::vector<Array> sent;
  const auto give = [](Array& next) {
    next = Floats({10});
    return absl::OkStatus();
  };
  const auto take = [&](const Array& next) {
    sent.push_back(next);
    return absl::OkStatus();
  };
  EXPECT_EQ(
      SessionOf(outer).Run({}, {{{"in", give}}, {{"out", take}}}).value()[0],
      Floats({13}));
  EXPECT_THAT(sent, ElementsAre(Floats({11})));
}

}  // namespace
}  // namespace sluice

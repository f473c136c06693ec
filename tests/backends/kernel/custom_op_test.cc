// Users' ops, in every place.

#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/kernel/launch.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/program_file.h"
#include "sluice/tests/backends/kernel/places.h"
#include "tests/backends/kernel/sample_kernels.h"

namespace sluice {
namespace {

using CustomOpTest = PlaceTest;
INSTANTIATE_TEST_SUITE_P(, CustomOpTest,
                         ::testing::Values("Cpu", "SimulatedGraph", "Gpu"),
                         PlaceName);

// Its body, kernel and gradient disagree, so that results tell which ran.
CustomOp Scaling() {
  using Tensors = std::vector<Tensor>;
  return {
      .name = "test.Scale",
      .attributes = {NumberAttribute("factor", 0.1), {"mode", "fast"}},
      .body = [](Builder&, const Tensors& in) { return Tensors{in[0] * 2}; },
      .gradient =
          [](const GradientContext& call) {
            return Tensors{call.output_gradients[0] * 5};
          },
      .kernel =
          [](Builder& b, const Tensors& in) {
            const Tensor y = b.Zeros(in[0].type());
            Launch(samples::AxpyKernel(), y.shape(), {3, in[0], y});
            return Tensors{y};
          }};
}

TEST_P(CustomOpTest, RunsItsKernelOrElseItsBodyAfterSaving) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {2}});
  const Subgraph pass = b.Subgraph(
      "pass", [](const Tensor& t) { return Apply(Scaling(), {t}).output(0); },
      x);
  const Tensor y = Repeat(2, {pass, {x}}).output(0);
  b.Output("y", y);
  b.Output("slope", Grad(Sum(y), x));
  const std::string path = testing::TempDir() + "custom.txtpb";
  ASSERT_THAT(SaveProgram(b.Build().value(), path), Succeeds());
  const Program program = LoadProgram(path).value();
  EXPECT_TRUE(program == b.Build().value());

  const std::vector<NamedArray> inputs = {{"x", Floats({1, 2})}};
  const Outputs with = Create(program).value().Run(inputs).value();
  const Outputs without = Create(program, {}).value().Run(inputs).value();
  EXPECT_EQ(with[0], Floats({9, 18}));
  EXPECT_EQ(without[0], Floats({4, 8}));
  EXPECT_EQ(with[1], Floats({25, 25}));
  EXPECT_EQ(without[1], Floats({25, 25}));
}

TEST_P(CustomOpTest, RunsItsBodyOverNamedAxes) {
  Builder b;
  const Dim row("row");
  const Tensor x = b.Input("x", {kF32, {2, 1}});
  b.Output("y",
           Reshape(Apply(Scaling(), {x[row]}).output(0).Order({row}), {2}));
  const Array rows = Array::FromValues<float>({2, 1}, {1, 2}).value();
  // A launch cannot be batched.
  EXPECT_EQ(SessionOf(b).Run({{"x", rows}}).value()[0], Floats({2, 4}));
}

TEST(CustomOpErrorsTest, NameWhatIsWrong) {
  const auto error = [](const CustomOp& op) {
    Builder b;
    Apply(op, {b.Input("x", {kF32, {2}})});
    return b.status();
  };
  CustomOp op = Scaling();
  op.name = "sluice.Attention";
  EXPECT_THAT(error(op), IsRefused("does not start with \"sluice.\""));
  EXPECT_THAT(error({.name = "test.Empty"}), IsRefused("needs a body"));
  op = Scaling();
  op.kernel = [](Builder&, const auto& in) { return std::vector{Sum(in[0])}; };
  EXPECT_THAT(error(op), IsRefused("differ in their outputs"));

  op.kernel = [](Builder& b, const auto& in) {
    return std::vector{b.Receive("s", in[0].type())};
  };
  Builder b;
  Apply(op, {b.Input("x", {kF32, {2}})});
  EXPECT_THAT(b.Build(), IsRefused("may use a stream"));
}

}  // namespace
}  // namespace sluice

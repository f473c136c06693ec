// Gradients through users' kernels, and of a small net, in every place.

#include <cmath>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/kernel/launch.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/kernel/places.h"
#include "tests/backends/kernel/sample_kernels.h"

namespace sluice {
namespace {

using samples::AxpyKernel;

using GradientTest = PlaceTest;
INSTANTIATE_TEST_SUITE_P(, GradientTest,
                         ::testing::Values("Cpu", "SimulatedGraph", "Gpu"),
                         PlaceName);

TEST_P(GradientTest, AKernelHasTheGradientThatItIsGiven) {
  Builder b;
  const Tensor a = b.Variable("a", Array::Scalar(2.0f));
  const Tensor x = b.Variable("x", Array::FromValues<float>({3}, {1, 2, 3}));
  // [kernel]
  auto scale = [&](const Tensor& a, const Tensor& x) {
    const Tensor y = b.Zeros(x.type());
    Launch(AxpyKernel(), x.shape(), {a, x, y});  // y += a * x
    return y;
  };
  const Subgraph scaled = WithGradient(
      b.Subgraph("scale", scale, a, x), [&](const GradientContext& call) {
        const Tensor& dy = call.output_gradients[0];
        return std::vector{Sum(dy * call.inputs[1]), scale(call.inputs[0], dy)};
      });
  const Tensor y = Call(scaled, {a, x}).output(0);
  const std::vector<Tensor> gradients = Grad(Sum(y * y), {a, x});
  // [/kernel]
  b.Output("da", gradients[0]);
  b.Output("dx", gradients[1]);
  const Outputs outputs = SessionOf(b).Run({}).value();
  EXPECT_EQ(outputs[0], Array::Scalar(56.0f));
  EXPECT_EQ(outputs[1], Array::FromValues<float>({3}, {8, 16, 24}).value());

  EXPECT_THAT(Grad(Sum(scale(a, x)), x).status(),
              IsRefused("kernel \"sluice::samples::Axpy\" has no derivative"));
}

// The CPU's gradients are checked against finite differences in tests/ops.
TEST_P(GradientTest, ANetHasTheSameGradientsAsOnOneThread) {
  Builder b;
  std::vector<Tensor> weights;
  auto weight = [&](const char* name, const Shape& shape) {
    Array array = Array::Zeros({kF32, shape}).value();
    float phase = 0;
    for (float& value : array.mutable_values<float>()) {
      value = std::sin(phase += 1.3f) / 2;
    }
    return weights.emplace_back(b.Variable(name, array));
  };
  const Tensor images = weight("images", {2, 2, 8, 8});
  Tensor h = Conv(images, weight("first", {4, 2, 3, 3}), {.padding = {1}});
  h = Conv(MaxPool(h, {2}), weight("second", {4, 4, 2, 2}), {.strides = {2}});
  h = Take(Reshape(h, {8, 4}), b.Iota({kI32, {6}}) % 4);
  const Tensor w = weight("w", {4, 4});
  const Subgraph layer = b.Subgraph(
      "layer",
      [](const Tensor& x, const Tensor& w) {
        return x + Gelu(MatMul(LayerNorm(x), w));
      },
      h, w);
  h = Repeat(2, {layer, {h, w}}).output(0);
  h = If(Max(h) > 0, {layer, {h, w}}, {layer, {h, -w}}).output(0);
  const std::vector<Tensor> gradients = Grad(Sum(LogSoftmax(h)), weights);
  for (int i = 0; i < gradients.size(); ++i) {
    b.Output(std::to_string(i), gradients[i]);
  }

  const Outputs actual = SessionOf(b).Run({}).value();
  const Outputs expected =
      Session::Create(b.Build().value(), {.threads = 1})->Run({}).value();
  for (int i = 0; i < gradients.size(); ++i) {
    EXPECT_THAT(actual[i].values<float>(),
                testing::Pointwise(testing::FloatNear(1e-3),
                                   expected[i].values<float>()));
    EXPECT_THAT(expected[i].values<float>(),
                testing::Contains(testing::Gt(1e-2)));
  }
}

}  // namespace
}  // namespace sluice

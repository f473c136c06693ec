// Lesson 5: know a program's memory before it runs, and make it fit in less.
//
//   tools/bazel run //examples/tutorial:5_budget

#include <cmath>
#include <cstdint>
#include <iostream>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "sluice/sluice.h"

using namespace sluice;  // NOLINT(google-build-using-namespace)

namespace {

constexpr int kLayers = 16;
constexpr int kRows = 512;
constexpr int kWidth = 8;
constexpr float kInput = 0.5;
constexpr float kWeight = 0.125;

Array Filled(const Shape& shape, float value) {
  Array array = Array::Zeros({kF32, shape}).value();
  array.Fill(value);
  return array;
}

// All inputs are equal and so are all weights, so one number stands for a whole
// layer, and the weights share the derivative of the sum equally.
double ExpectedGradient() {
  double value = kInput;
  double slope = 0;
  for (int layer = 0; layer < kLayers; ++layer) {
    const double next = std::tanh(kWidth * kWeight * value);
    slope = (1 - next * next) * kWidth * (value + kWeight * slope);
    value = next;
  }
  return slope * (kRows * kWidth) / (kWidth * kWidth);
}

}  // namespace

int main() {
  // The gradient needs the result of every layer, so no order of the ops can
  // free those early.
  // [build]
  Builder b;
  Tensor w = b.Variable("w", Filled({kWidth, kWidth}, kWeight));
  Tensor x = b.Input("x", {kF32, {kRows, kWidth}});
  for (int layer = 0; layer < kLayers; ++layer) x = Tanh(MatMul(x, w));
  b.Output("gradient", Grad(Sum(x), w));
  Program program = b.Build().value();
  // [/build]

  // All temporary tensors lie in one arena. To fit a smaller one, a session
  // drops some of them and computes them again when they are needed.
  // [budget]
  int64_t bytes = Session::PlanMemory(program).value().arena_bytes;
  Session small =
      Session::Create(program, {.memory_budget = bytes / 2}).value();
  // [/budget]
  std::cout << "Arena: " << bytes << " bytes, or " << small.memory().arena_bytes
            << " with " << small.memory().recomputed.size()
            << " tensors recomputed\n";
  CHECK_LE(small.memory().arena_bytes, bytes / 2);

  // The results have the same bits with and without the budget.
  Array input = Filled({kRows, kWidth}, kInput);
  Array gradient = small.Run({{"x", input}}).value()[0];
  Session plain = Session::Create(program).value();
  CHECK_EQ(gradient, plain.Run({{"x", input}}).value()[0]);
  for (float value : gradient.values<float>()) {
    CHECK_LT(std::abs(value / ExpectedGradient() - 1), 1e-4);
  }

  // A budget that cannot be met is refused, with the smallest arena found.
  // [refused]
  absl::Status status =
      Session::Create(program, {.memory_budget = 1024}).status();
  // [/refused]
  std::cout << status.message() << "\n";
  CHECK(absl::IsResourceExhausted(status));
}

// Lesson 6: run a program on a GPU, or on the CPU where there is none.
//
//   tools/bazel run //examples/tutorial:6_gpu
//
// The CUDA backend has been compiled and simulated, but not yet run on a GPU.

#include <cmath>
#include <iostream>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "sluice/sluice.h"

using namespace sluice;  // NOLINT(google-build-using-namespace)

int main() {
  // Square roots by Newton's method. Nothing in a program names a device.
  Builder b;
  Tensor x = b.Input("x", {kF32, {3}});
  auto body = [](Tensor guess, Tensor x) { return (guess + x / guess) / 2; };
  Subgraph improve = b.Subgraph("improve", body, x, x);
  b.Output("roots", Repeat(10, {improve, {x, x}}).output(0));
  Program program = b.Build().value();

  // On a GPU the whole run, with its loop, is one launch of a CUDA Graph. Run
  // copies the arrays to the device and back.
  // [device]
  Device device = Device::Default();  // A GPU if one is usable, or the CPU.
  Session session = Session::Create(program, {.device = device}).value();
  Array input = Array::FromValues<float>({3}, {4, 9, 144}).value();
  Array roots = session.Run({{"x", input}}).value()[0];
  // [/device]
  std::cout << "On " << device.ToString() << ": " << roots.ToString() << "\n";

  // Devices may differ in the last bits, so allow for rounding.
  const float expected[] = {2, 3, 12};
  for (int i = 0; i < 3; ++i) {
    CHECK_LT(std::abs(roots.values<float>()[i] - expected[i]), 1e-5);
  }

  // Asking for a GPU by name never falls back to the CPU. It says what is
  // missing.
  if (device == Device::Cpu()) {
    // [missing]
    absl::Status status =
        Session::Create(program, {.device = Device::Cuda()}).status();
    // [/missing]
    CHECK(!status.ok());
    std::cout << "No GPU is usable, so this lesson ran on the CPU: "
              << status.message() << "\n";
  }
}

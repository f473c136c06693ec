// Lesson 1: build a graph, make a session of it, and run it.
//
//   tools/bazel run //examples/tutorial:1_first_graph

#include <iostream>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "sluice/sluice.h"

using namespace sluice;  // NOLINT(google-build-using-namespace)

int main() {
  // [first]
  // Describe the computation. Nothing is computed yet.
  Builder b;
  Tensor x = b.Input("x", {kF32, {3}});
  b.Output("y", x * 2 + 1);
  Program program = b.Build().value();

  // Schedule it, compile it and allocate its memory, once.
  Session session = Session::Create(program).value();

  // Run it as often as you like.
  Array input = Array::FromValues<float>({3}, {1, 2, 3}).value();
  Array y = session.Run({{"x", input}}).value()[0];
  std::cout << y.ToString() << "\n";  // f32[3] {3, 5, 7}
  // [/first]
  CHECK_EQ(y.ToString(), "f32[3] {3, 5, 7}");

  // A program is plain data, which you can print.
  std::cout << Listing(program);

  // Sluice returns its errors, and value() above ends the process on one.
  // Shapes are fixed when the graph is built, so this input is refused.
  // [error]
  Array too_short = Array::FromValues<float>({2}, {1, 2}).value();
  absl::Status status = session.Run({{"x", too_short}}).status();
  std::cout << status.message() << "\n";
  // [/error]
  CHECK(!status.ok());
}

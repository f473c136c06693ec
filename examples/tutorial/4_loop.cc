// Lesson 4: loops, and variables that last from run to run.
//
//   tools/bazel run //examples/tutorial:4_loop

#include <iostream>
#include <vector>

#include "absl/log/check.h"
#include "sluice/sluice.h"

using namespace sluice;  // NOLINT(google-build-using-namespace)

int main() {
  Builder b;
  Tensor x = b.Input("x", {kI32, {}});

  // Repeat makes a fixed number of passes. What one pass returns is the input
  // of the next.
  // [repeat]
  Subgraph twice = b.Subgraph("twice", [](Tensor x) { return x * 2; }, x);
  b.Output("times 1024", Repeat(10, {twice, {x}}).output(0));
  // [/repeat]

  // While goes on as long as a condition holds. Its body returns the next
  // condition, and then the values for the next pass.
  // [while]
  Tensor passes = b.Variable("passes", Array::Scalar(0));
  auto body = [](Tensor x, Tensor passes) {
    passes += 1;  // Reaches the variable, which is passed by reference.
    Tensor next = x * 3;
    return std::vector{next < 100, next};
  };
  Subgraph triple = b.Subgraph("triple", body, x, ByRef(passes));
  b.Output("at least 100", While(x < 100, {triple, {x, passes}}).output(0));
  // [/while]

  // 5, 15, 45, 135: three passes.
  Session session = Session::Create(b.Build().value()).value();
  Outputs outputs = session.Run({{"x", Array::Scalar(5)}}).value();
  for (const auto& [name, array] : outputs) {
    std::cout << name << ": " << array.ToString() << "\n";
  }
  CHECK_EQ(outputs[0], Array::Scalar(5 * 1024));
  CHECK_EQ(outputs[1], Array::Scalar(135));
  CHECK_EQ(session.ReadVariable("passes").value(), Array::Scalar(3));

  // 50, 150: one more pass, which the variable adds to the three before.
  outputs = session.Run({{"x", Array::Scalar(50)}}).value();
  CHECK_EQ(outputs[1], Array::Scalar(150));
  CHECK_EQ(session.ReadVariable("passes").value(), Array::Scalar(4));
}

// Lesson 3: subgraphs, and running them with Call and If.
//
//   tools/bazel run //examples/tutorial:3_call_and_if

#include <iostream>

#include "absl/log/check.h"
#include "sluice/sluice.h"

using namespace sluice;  // NOLINT(google-build-using-namespace)

int main() {
  // One move of the Collatz sequence halves an even number, and turns an odd
  // one into 3n + 1. This program makes two moves.
  // [subgraphs]
  Builder b;
  Tensor n = b.Input("n", {kI32, {}});  // The shape {} is a scalar.

  // Each lambda runs once, now, to record its ops. The last argument gives the
  // type of the subgraph's input.
  Subgraph halve = b.Subgraph("halve", [](Tensor n) { return n / 2; }, n);
  Subgraph grow = b.Subgraph("grow", [](Tensor n) { return n * 3 + 1; }, n);
  // [/subgraphs]

  // A C++ `if` would choose while the graph is built. If chooses in each run.
  // [if]
  auto choose = [&](Tensor n) {
    return If(Equal(n % 2, 0), {halve, {n}}, {grow, {n}}).output(0);
  };
  Subgraph move = b.Subgraph("move", choose, n);
  // [/if]

  // One subgraph may be called from any number of places.
  // [call]
  Tensor once = Call(move, {n}).output(0);
  Tensor twice = Call(move, {once}).output(0);
  // [/call]
  b.Output("once", once);
  b.Output("twice", twice);

  Session session = Session::Create(b.Build().value()).value();
  Outputs from_six = session.Run({{"n", Array::Scalar(6)}}).value();
  CHECK_EQ(from_six[0], Array::Scalar(3));
  CHECK_EQ(from_six[1], Array::Scalar(10));

  // The same session takes the other branches for another input.
  Outputs from_seven = session.Run({{"n", Array::Scalar(7)}}).value();
  CHECK_EQ(from_seven[0], Array::Scalar(22));
  CHECK_EQ(from_seven[1], Array::Scalar(11));

  std::cout << "Two moves from 6: " << from_six[1].ToString() << "\n"
            << "Two moves from 7: " << from_seven[1].ToString() << "\n";
}

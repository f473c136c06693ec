// Runs a graph with an If, once through each branch.

#include <iostream>
#include <utility>

#include "sluice/sluice.h"

int main() {
  using sluice::Tensor;
  sluice::Builder b;
  const Tensor x = b.Input("x", {sluice::kF32, {2}});
  const auto halve = b.Subgraph("halve", [](Tensor x) { return x / 2; }, x);
  const auto negate = b.Subgraph("negate", [](Tensor x) { return -x; }, x);
  b.Output("y", If(Sum(x) > 0, {halve, {x}}, {negate, {x}}).output(0));

  auto session = sluice::Session::Create(std::move(b).Build().value()).value();
  for (float first : {4, -4}) {
    auto input = sluice::Array::FromValues<float>({2}, {first, 2}).value();
    std::cout << session.Run({{"x", input}}).value()[0].ToString() << "\n";
  }
}

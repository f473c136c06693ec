// Runs a kernel of our own in one branch of an If.

#include <iostream>
#include <utility>

#include "kernels.h"
#include "sluice/sluice.h"

int main() {
  using sluice::Tensor;
  sluice::Builder b;
  const Tensor x = b.Input("x", {sluice::kF32, {2}});
  const auto triple = b.Subgraph(
      "triple",
      [](Tensor x) {
        Launch(TripleKernel(), x.shape(), {x});
        return x;
      },
      x);
  const auto negate = b.Subgraph("negate", [](Tensor x) { return -x; }, x);
  b.Output("y", If(Sum(x) > 0, {triple, {x}}, {negate, {x}}).output(0));

  auto session = sluice::Session::Create(std::move(b).Build().value(),
                                         {.kernels = {TripleKernel()}})
                     .value();
  for (float first : {4, -4}) {
    auto input = sluice::Array::FromValues<float>({2}, {first, 2}).value();
    std::cout << session.Run({{"x", input}}).value()[0].ToString() << "\n";
  }
}

// Programs to draw.

#ifndef SLUICE_TESTS_TOOLS_VIEW_PROGRAMS_H_
#define SLUICE_TESTS_TOOLS_VIEW_PROGRAMS_H_

#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/sluice.h"

namespace sluice {

// Scopes, each kind of call site, an update and an ordering edge. As created,
// the results of both large products are live at once.
inline Program Tour() {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {128, 64}});
  const Tensor w = b.Variable("w", Array::Zeros({kF32, {64, 64}}).value());
  const Tensor total = b.Variable("total", Array::Zeros({kF32, {64}}).value());
  Tensor wide;
  Tensor tall;
  {
    const NameScope encoder("encoder");
    wide = MatMul(x, Transpose(x, {1, 0}));
    const NameScope inner("inner");
    tall = MatMul(Tanh(Exp(x)), w);
  }
  const Subgraph layer = b.Subgraph(
      "layer", [](Tensor x, Tensor w) { return Sin(MatMul(x, w)); }, x, w);
  const Tensor deep =
      Call(layer, {Call(layer, {tall, w}).output(0), w}).output(0);
  const Tensor most = Max(wide);
  const Subgraph keep = b.Subgraph(
      "keep",
      [](Tensor x) { return MatMul(x, MatMul(Transpose(x, {1, 0}), Abs(x))); },
      x);
  const Tensor y =
      Sum(If(most > 1, {keep, {x}}, {layer, {deep, w}}).output(0), 0);
  const Subgraph add_to = b.Subgraph(
      "add_to", [](Tensor sum, Tensor y) { sum += y; }, ByRef(total), y);
  Repeat(4, {add_to, {total, y}});
  const Subgraph grow = b.Subgraph(
      "grow", [](Tensor x) { return std::vector{x < 50, x * 2}; }, most);
  const Tensor grown = While(true, {grow, {most}}, /*max_trips=*/9).output(0);
  b.AddEdge(y.producer(), grown.producer());
  b.Output("grown", grown);
  return b.Build().value();
}

// Each op reads two of the few before it. With `scopes`, it is in one of
// these at random, so that they depend on each other in cycles.
inline Program Tangle(int ops, int scopes) {
  Builder b;
  std::minstd_rand random(7);
  std::vector<Tensor> tensors(6, b.Input("x", {kF32, {4}}));
  for (int i = 0; i < ops; ++i) {
    const NameScope scope(
        scopes > 0 ? absl::StrCat("s", random() % scopes, "/t", i % 2)
                   : "flat");
    const Tensor other = tensors[tensors.size() - 1 - random() % 6];
    tensors.push_back(tensors.back() + other);
    if (i % 9 == 8) {
      b.AddEdge(tensors[tensors.size() - 7].producer(),
                tensors.back().producer());
    }
  }
  b.Output("y", tensors.back());
  return b.Build().value();
}

}  // namespace sluice

#endif  // SLUICE_TESTS_TOOLS_VIEW_PROGRAMS_H_

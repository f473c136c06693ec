// Adds an op, puts it into a program with a pass, and joins two saved programs.
// It writes three small files into the current folder.

#include <cstdlib>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "sluice/sluice.h"
#include "softsign_kernels.h"

namespace {

using namespace sluice;  // NOLINT(google-build-using-namespace)
using Tensors = std::vector<Tensor>;

// [op]
// x / (knee + |x|)
Tensor Softsign(const Tensor& x, double knee) {
  const CustomOp op = {
      .name = "acme.Softsign",
      .attributes = {NumberAttribute("knee", knee)},
      .body =
          [=](Builder&, const Tensors& in) {
            return Tensors{in[0] / (knee + Abs(in[0]))};
          },
      .gradient =
          [=](const GradientContext& call) {
            const Tensor slope = knee / Square(knee + Abs(call.inputs[0]));
            return Tensors{call.output_gradients[0] * slope};
          },
      .kernel =
          [=](Builder& b, const Tensors& in) {
            const Tensor flat = Reshape(in[0], {-1});
            const Tensor y = b.Zeros(flat.type());
            Launch(acme::SoftsignKernel(), flat.shape(), {knee, flat, y});
            return Tensors{Reshape(y, in[0].shape())};
          }};
  return Apply(op, {x}).output(0);
}
// [/op]

// [pass]
void UseSoftsign(transforms::Rewriter& r) {
  using enum ScalarFunction;
  ValueId x;
  for (const Op& op : r.graph().ops) {
    if (r.Match(op, {kDiv, {&x, {kAdd, {1, {kAbs, {&x}}}}}}))
      r.Replace(op.results[0], Softsign(r.Read(x), 1));
  }
}
// [/pass]

void Save(const Program& program, const std::string& path) {
  const absl::Status status = SaveProgram(program, path);
  if (status.ok()) return;
  std::cerr << status.message() << "\n";
  std::exit(1);
}

void SaveTwoPrograms() {
  Builder encoder;
  const Tensor h =
      encoder.Input("x", {kF32, {2}}) *
      encoder.Constant(Array::FromValues<float>({2}, {1, 3}), "scale");
  encoder.Output("code", h / (Abs(h) + 1));
  Save(encoder.Build().value(), "encoder.sluice");

  Builder scorer;
  scorer.Output("score", Sum(scorer.Input("code", {kF32, {2}})) * 16);
  Save(scorer.Build().value(), "scorer.sluice");
}

Program Joined() {
  // [join]
  const Program encoder =
      transforms::Rewrite(LoadProgram("encoder.sluice").value(), UseSoftsign)
          .value();
  Builder b;
  const Embedded first = Embed(b, encoder, {.name = "encoder"});
  const Embedded second =
      Embed(b, LoadProgram("scorer.sluice").value(), {.name = "scorer"});
  const Tensor x = b.Input("x", {kF32, {2}});
  const Tensor code = Call(first.graph, {x, first.state}).output(0);
  const Tensor score = Call(second.graph, {code, second.state}).output(0);
  b.Output("score", score);
  b.Output("slope", Grad(score, x));
  // [/join]
  return std::move(b).Build().value();
}

}  // namespace

int main() {
  SaveTwoPrograms();
  Save(Joined(), "joined.sluice");
  const Program program = LoadProgram("joined.sluice").value();
  bool is_right = Listing(program).find("acme.Softsign") != std::string::npos;

  // With the kernel, and then with the op's body.
  const Array x = Array::FromValues<float>({2}, {1, 1}).value();
  for (const auto& kernels : {std::vector{acme::SoftsignKernel()}, {}}) {
    Session session = Session::Create(program, {.device = Device::Default(),
                                                .kernels = kernels})
                          .value();
    const Outputs y = session.Run({{"x", x}}).value();
    std::cout << y[0].ToString() << ", " << y[1].ToString() << "\n";
    // 16 (1/2 + 3/4), and 16 {1/4, 3/16}.
    is_right &= y[0] == Array::Scalar(20.0F) &&
                y[1] == Array::FromValues<float>({2}, {4, 3}).value();
  }
  return is_right ? 0 : 1;
}

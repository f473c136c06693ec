// The samples of docs/sizes.md.

#include <cstdint>
#include <utility>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/sluice.h"

namespace sluice {
namespace {

TEST(SizesSamples, Family) {
  const Array weights = Array::Zeros({kF32, {64, 10}}).value();
  // [family]
  ProgramFamily family({{"x", {"batch", 64}}}, [=](const Sizes& sizes) {
    Builder b;
    Tensor x = b.Input("x", {kF32, {sizes.at("batch"), 64}});
    b.Output("y", Softmax(MatMul(x, b.Constant(weights))));
    return std::move(b).Build();
  });
  Session session =
      Session::Create(family, {.bounds = {{"batch", {1, 32}}}}).value();
  Array x = Array::Zeros({kF32, {5, 64}}).value();
  Array y = session.Run({{"x", x}}).value()[0];  // f32[5,10]
  // [/family]
  EXPECT_EQ(y.shape(), Shape({5, 10}));
  EXPECT_FALSE(session.memory().may_grow);
}

Program Counting(bool counts) {
  Builder b;
  const Tensor steps = b.Variable("steps", Array::Scalar(0.0f));
  if (counts) steps += 1;
  b.Output("y", b.Input("x", {kF32, {}}) + steps);
  return std::move(b).Build().value();
}

TEST(SizesSamples, EntryPoints) {
  const Program training_step = Counting(true);
  const Program evaluation = Counting(false);
  const Array x = Array::Scalar(10.0f);
  // [entry_points]
  Program program = training_step;
  program.entry_points["evaluate"] = evaluation;
  Session session = Session::Create(program).value();
  Outputs loss = session.Run({{"x", x}}).value();
  Outputs score = session.Run({{"x", x}}, {.entry_point = "evaluate"}).value();
  // [/entry_points]
  EXPECT_EQ(loss[0], Array::Scalar(11.0f));
  EXPECT_EQ(score[0], Array::Scalar(11.0f));
}

}  // namespace
}  // namespace sluice

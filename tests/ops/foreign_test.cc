// What comes into a builder from elsewhere: primitives and exceptions.

#include <stdexcept>
#include <string_view>
#include <vector>

#include "gtest/gtest.h"
#include "sluice/ops/primitives/catalog.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using Foreign = BuilderFixture;

struct Homemade {
  static constexpr std::string_view kName = "Homemade";
  static void Fields(auto& /*self*/, auto /*field*/) {}
  static absl::StatusOr<TensorType> Infer(TypeSpan operands) {
    return operands[0];
  }
};

struct Impostor : Homemade {
  static constexpr std::string_view kName = "Transpose";
};

TEST_F(Foreign, AnUnknownPrimitiveCanBeBuiltButNeitherRunNorDifferentiated) {
  const Tensor x = b.Input("x", {kF32, {}});
  const Tensor y = b.Apply(Homemade(), x).output(0);
  b.Output("y", y);
  EXPECT_TRUE(Fails(Session::Create(b.Build().value()).status(),
                    "unknown primitive \"Homemade\""));
  EXPECT_TRUE(Fails(Grad(y, x).status(), "unknown primitive"));
}

TEST_F(Foreign, AStructThatOnlyHasAKnownNameIsRefused) {
  EXPECT_TRUE(Fails(b.Apply(Impostor(), b.Input("x", {kF32, {2}})).status(),
                    "\"permutation\" is missing"));
}

TEST_F(Foreign, ACallRunsOnlyTheGraphThatItWasMadeFor) {
  const TensorType type = {kF32, {}};
  const auto scale_in = [&](Builder& builder, int factor) {
    return builder.Subgraph(
        "scale", [=](const Tensor& x) { return x * factor; }, type);
  };
  Builder other;
  Call(scale_in(other, 2), {other.Input("x", type)});
  const Primitive call = other.Build().value().main().ops[0].primitive;

  scale_in(b, 2);
  EXPECT_EQ(Evaluate(b.Apply(call, Data(type, {3})).output(0)), Values{6});
  Builder unlike;
  scale_in(unlike, 3);
  EXPECT_TRUE(Fails(unlike.Apply(call, unlike.Input("x", type)).status(),
                    "comes from another program"));
}

TEST_F(Foreign, AnExceptionFromABodyEndsItsBuilderAndSparesOthers) {
  Builder failing;
  const auto body = [](const Tensor& /*x*/) -> Tensor {
    throw std::range_error("");
  };
  EXPECT_THROW(failing.Subgraph("layer", body, TensorType{kF32, {}}),
               std::range_error);
  EXPECT_TRUE(Fails(failing.Build().status(), "subgraph \"layer\"",
                    absl::StatusCode::kAborted));
  // The thread is no longer inside that body.
  EXPECT_TRUE(Fails(Add(1, 2).status(), "no current graph", kWrongState));
  EXPECT_EQ(Evaluate(Int(1) + 2), Values{3});
}

}  // namespace
}  // namespace sluice

// Subgraphs, binding, and the results of Call, If, Repeat and While.

#include <array>
#include <type_traits>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ir/limits.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class ControlFlowTest : public BuilderFixture {
 protected:
  Subgraph Identity(DType dtype = kI32) {
    return b.Subgraph(
        "identity", [](const Tensor& x) { return x; }, TensorType{dtype});
  }
  Subgraph AddDeclaredInput() {
    return b.Subgraph(
        "add_w", [&](const Tensor& x) { return b.Input("w", x.type()) + x; },
        scalar);
  }
  Subgraph OneAndTwoMore() {
    return b.Subgraph(
        "more", [](const Tensor& a) { return std::array{a + 1, a + 2}; },
        scalar);
  }
  Subgraph Accumulator(bool by_ref) {
    return b.Subgraph("accumulate", Accumulate, Parameter{scalar, by_ref},
                      scalar);
  }

  static std::vector<bool> Modified(const CallSite& site) {
    std::vector<bool> slots(site.inputs().size());
    for (int i = 0; i < slots.size(); ++i) slots[i] = site.Modifies(i).value();
    return slots;
  }

  const TensorType scalar = {kI32, {}};
};

// Runs with the condition true and with it false.
class BranchTest : public ControlFlowTest,
                   public testing::WithParamInterface<bool> {
 protected:
  const bool taken = GetParam();
  const Tensor cond = Bool(taken);
};
INSTANTIATE_TEST_SUITE_P(, BranchTest, testing::Bool(),
                         testing::PrintToStringParamName());

TEST_P(BranchTest, If1RunsOneBranch) {
  const Tensor x = Data({kF32, {}}, {1});
  const Tensor y = Data({kF32, {}}, {2});
  const Subgraph next =
      b.Subgraph("next", [](const Tensor& y) { return y + 1; }, y);
  const CallSite site = If(cond, {Identity(kF32), {x}}, {next, {y}});
  EXPECT_EQ(graph().values.size(), 4);
  EXPECT_EQ(graph().variables.size(), 3);
  EXPECT_THAT(Labels(), ElementsAre("If"));
  EXPECT_THAT(Scalars(site.outputs()), ElementsAre(taken ? 1 : 3));
}

TEST_F(ControlFlowTest, If2UnboundInputIsListed) {
  const Subgraph body = AddDeclaredInput();
  const Tensor x = Int(1);
  If(Bool(true), {body, {x}}, {body, {x}});
  EXPECT_TRUE(Fails(b.status(), R"("add_w" has unbound inputs: 1 "w")"));
}

TEST_F(ControlFlowTest, If3InputBoundByPositionAndByMapIsRefused) {
  const Subgraph body = Identity();
  const Tensor a = Int(1);
  const Invocation twice = {body, {a}, {{body.input(0), a}}};
  If(Bool(true), twice, twice);
  EXPECT_TRUE(Fails(b.status(), "bound twice: by position and by map"));
}

template <typename T>
constexpr bool kCanBeArgument = requires(Subgraph graph, T argument) {
  If(true, {graph, {argument}}, {graph, {argument}});
};

TEST_F(ControlFlowTest, If4TextAndMissingArgumentsAreRefused) {
  static_assert(kCanBeArgument<Tensor> && kCanBeArgument<int>);
  static_assert(!kCanBeArgument<const char*> && !kCanBeArgument<std::string>);
  const Subgraph body = Identity();
  If(Bool(true), {body}, {body});
  EXPECT_TRUE(Fails(b.status(), "has unbound inputs: 0"));
}

TEST_P(BranchTest, If5OnlyByRefUpdatesReachTheCaller) {
  const Subgraph foo = Accumulator(true);
  const Subgraph bar = Accumulator(false);
  const Tensor v1 = Int(1);
  const Tensor v2 = Int(2);
  const CallSite site = If(cond, {foo, {v1, v2}}, {bar, {v1, v2}});
  auto by_ref = [&](const Subgraph& graph) {
    return std::ranges::count(b.program().graph(graph.id()).inputs, true,
                              &Graph::Input::by_ref);
  };
  EXPECT_EQ(by_ref(foo), 1);
  EXPECT_EQ(by_ref(bar), 0);
  EXPECT_THAT(Modified(site), ElementsAre(false, true, false, false, false));
  EXPECT_THAT(Scalars({site.output(0), v1, v2}),
              ElementsAre(3, taken ? 3 : 1, 2));
}

TEST_P(BranchTest, If6BothBranchesMayUpdateOneTensor) {
  const Subgraph foo = Accumulator(true);
  const Tensor v1 = Int(1);
  const Tensor v2 = Int(2);
  const CallSite site = If(cond, {foo, {v1, v2}}, {foo, {v1, v2}});
  EXPECT_THAT(Modified(site), ElementsAre(false, true, false, true, false));
  EXPECT_THAT(Scalars({site.output(0), v1}), ElementsAre(3, 3));
}

TEST_P(BranchTest, If7ListsBecomeOneInputPerElement) {
  const Tensor a = Int(1);
  const std::vector<Tensor> list = {a, a, a};
  const Subgraph body = b.Subgraph(
      "body",
      [](const Tensor& a, const std::vector<Tensor>& terms, const Tensor& c) {
        Tensor x = a + c;
        for (const Tensor& term : terms) x += term;
        return x;
      },
      a, list, a);
  EXPECT_EQ(body.inputs().size(), 5);
  EXPECT_EQ(body.outputs().size(), 1);
  const CallSite site =
      If(cond, {body, {a, list, a}}, {body, {a, {a, a, a}, a}});
  EXPECT_THAT(Scalars(site.outputs()), ElementsAre(5));
}

TEST_P(BranchTest, If8HasSeveralOutputs) {
  const Invocation branch = {OneAndTwoMore(), {Int(1)}};
  EXPECT_THAT(Scalars(If(cond, branch, branch).outputs()), ElementsAre(2, 3));
}

TEST_P(BranchTest, If9NeedsNoInputsOrOutputs) {
  const Subgraph empty = b.Subgraph("empty", [] {});
  const CallSite site = If(cond, {empty}, {empty});
  EXPECT_TRUE(site.ok());
  EXPECT_THAT(site.outputs(), IsEmpty());
  EXPECT_THAT(Scalars({cond}), ElementsAre(taken));
}

TEST_F(ControlFlowTest, If10BranchesMustAgreeInOutputCount) {
  const Tensor a = Int(1);
  const Subgraph one =
      b.Subgraph("one", [](const Tensor& a) { return a + 1; }, a);
  If(Bool(true), {one, {a}}, {OneAndTwoMore(), {a}});
  EXPECT_TRUE(Fails(b.status(), "then has 1 and else has 2"));
}

TEST_F(ControlFlowTest, If24CallBindsByPositionAndByMap) {
  const Subgraph body = AddDeclaredInput();
  const CallSite site = Call(body, {Int(1)}, {{body.input(1), Int(5)}});
  EXPECT_THAT(Scalars(site.outputs()), ElementsAre(6));
}

TEST_F(ControlFlowTest, If25RepeatCarriesItsOutputs) {
  const Invocation body = {AddDeclaredInput(), {Int(1), Int(5)}};
  EXPECT_THAT(Scalars({Repeat(8, body).output(0), Repeat(0, body).output(0)}),
              ElementsAre(41, 1));
  EXPECT_TRUE(Fails(Repeat(-1, body).status(), "the count is negative"));
  EXPECT_TRUE(Fails(ErrorOf([&] { Repeat(1, {OneAndTwoMore(), {Int(1)}}); }),
                    "more outputs to carry (2) than inputs (1)"));
}

TEST_F(ControlFlowTest, If26ByRefUpdatesBuildUpOverPasses) {
  auto add = [](Tensor& x, const Tensor& y) { Accumulate(x, y); };
  const Tensor by_ref = Int(1);
  const Tensor by_value = Int(1);
  const Tensor y = Int(2);
  Repeat(4, {b.Subgraph("by_ref", add, ByRef(by_ref), y), {by_ref, y}});
  Repeat(4, {b.Subgraph("by_value", add, by_value, y), {by_value, y}});
  EXPECT_THAT(Scalars({by_ref, by_value}), ElementsAre(9, 1));
}

TEST_F(ControlFlowTest, WhileStopsAtItsConditionOrItsLimit) {
  auto twice = [](const Tensor& x) {
    const Tensor next = x * 2;
    return std::vector{next < 100, next};
  };
  const Invocation body = {b.Subgraph("twice", twice, scalar), {Int(1)}};
  EXPECT_THAT(Scalars({While(Bool(true), body).output(0),
                       While(Bool(true), body, 3).output(0),
                       While(true, body, 0).output(0),
                       While(Bool(false), body).output(0)}),
              ElementsAre(128, 8, 1, 1));
  EXPECT_TRUE(Fails(While(true, body, -1).status(), "trip limit is negative"));
}

TEST_F(ControlFlowTest, OutputsNeverAliasArguments) {
  const Tensor x = Int(1);
  const Tensor y = Call(Identity(), {x}).output(0);
  y += 10;
  EXPECT_THAT(Scalars({x, y}), ElementsAre(1, 11));
}

TEST_F(ControlFlowTest, LiteralTakesTheDTypeOfItsInput) {
  const Tensor y = Call(Identity(kF64), {0.1}).output(0);
  EXPECT_EQ(y.dtype(), kF64);
  EXPECT_THAT(Evaluate(y), ElementsAre(0.1));
}

TEST_F(ControlFlowTest, CalleesBuiltInsideABodyPrecedeIt) {
  Subgraph inner;
  const Subgraph outer = b.DynamicSubgraph("outer", [&] {
    const Tensor x = b.Input("x", ByRef(scalar));
    inner = Accumulator(true);
    return Call(inner, {x, 5}).outputs();
  });
  EXPECT_LT(inner.id(), outer.id());
  const Tensor x = Int(1);
  Call(outer, {x});
  Call(outer, {x});
  EXPECT_THAT(graph().Callees(), ElementsAre(outer.id()));
  EXPECT_THAT(Evaluate(x), ElementsAre(11));
}

TEST_F(ControlFlowTest, NestedListsAndBuildTimeValuesReachTheBody) {
  const Tensor x = Int(1);
  const Tensor y = Int(2);
  const std::vector<std::vector<Tensor>> rows = {{x}, {x, y}};
  int runs = 0;
  const Subgraph body = b.Subgraph(
      "body",
      [](const auto& rows, const auto& sums, const std::vector<int>& factors,
         int& runs) {
        ++runs;
        sums[0] += rows[1][1] * factors[1];
      },
      rows, ByRef(rows[0]), std::vector{3, 4}, runs);
  Call(body, {rows, x});
  EXPECT_EQ(runs, 1);
  EXPECT_THAT(Evaluate(x), ElementsAre(9));
}

TEST_F(ControlFlowTest, BindingMistakesAreNamed) {
  auto fails = [&](const char* words, const std::function<void()>& build) {
    EXPECT_TRUE(Fails(ErrorOf(build), words)) << words;
  };
  fails("too many arguments", [&] { Call(Identity(), {1, 2}); });
  fails("is i32[], but is given bool[]",
        [&] { Call(Identity(), {Bool(true)}); });
  fails("is i32[], but is given i32[2]",
        [&] { Call(Identity(), {Counting({kI32, {2}})}); });
  fails("i32 cannot hold the literal 0.5", [&] { Call(Identity(), {0.5}); });
  fails("is not an input of", [&] { Call(Identity(), {}, {{Int(1), 1}}); });
  fails("is not an input of",
        [&] { Call(Identity(), {}, {{Identity().input(0), 1}}); });
  fails("not to the current graph \"main\"", [&] {
    const Subgraph body = Identity();
    Call(body, {body.input(0)});
  });
  fails("given by reference twice", [&] {
    const Tensor x = Int(1);
    Call(b.Subgraph("two", Accumulate, ByRef(x), ByRef(x)), {x, x});
  });
  fails("operand 0 is a constant", [&] { Call(Accumulator(true), {1, 2}); });
  fails("cannot call itself", [&] {
    Subgraph self;
    self = b.Subgraph("self", [&] { Call(self); });
  });
  fails("belongs to another builder", [&] {
    Builder other;
    Call(other.Subgraph("g", Neg, scalar), {Int(1)});
  });
  fails("one-element bool, not i32[]",
        [&] { If(Int(1), {Identity(), {1}}, {Identity(), {1}}); });
  fails("output 0 is i32[] in then and f32[] in else",
        [&] { If(true, {Identity(), {1}}, {Identity(kF32), {1}}); });
  fails("enters as i32[] but leaves as bool[]",
        [&] { Repeat(2, {b.Subgraph("g", IsNan, scalar), {1}}); });
}

TEST_F(ControlFlowTest, BodyCanNeitherCaptureNorMakeVariables) {
  EXPECT_TRUE(
      Fails(ErrorOf([&] {
              const Tensor outer = Int(1);
              b.Subgraph("g", [&] { return outer + 1; });
            }),
            R"(belongs to graph "main", not to the current graph "g")"));
  EXPECT_TRUE(Fails(ErrorOf([&] {
                      Tensor outer = Int(1);
                      b.Subgraph("g", [&] { return outer; });
                    }),
                    R"(belongs to graph "main")"));
  EXPECT_TRUE(Fails(ErrorOf([&] { b.Subgraph("g", [&] { Int(1); }); }),
                    "only the main graph has variables"));
  EXPECT_EQ(b.program().graphs.size(), 1);
}

TEST_F(ControlFlowTest, RefusedSiteAddsNothingAndKeepsItsOutputCount) {
  const Subgraph body = OneAndTwoMore();
  const Program before = b.program();
  const CallSite site = Repeat(-1, {body, {7}});
  EXPECT_TRUE(b.program() == before);
  EXPECT_EQ(site.outputs().size(), 2);
  EXPECT_EQ(Call(OneAndTwoMore(), {1}).outputs().size(), 2);
  EXPECT_EQ(site.SlotOfInput(0).status(), b.status());
}

TEST_F(ControlFlowTest, LimitsAreRefusedAtTheCall) {
  auto nest = [&](int depth, int calls) {
    Subgraph graph = b.Subgraph("leaf", [] {});
    for (int i = 0; i < depth; ++i) {
      graph = b.Subgraph("level", [&] {
        for (int call = 0; call < calls; ++call) Call(graph);
      });
    }
  };
  EXPECT_TRUE(ErrorOf([&] { nest(kMaxNestingDepth, 1); }).ok());
  EXPECT_TRUE(Fails(ErrorOf([&] { nest(kMaxNestingDepth + 1, 1); }),
                    "Call: calls are nested deeper"));
  EXPECT_TRUE(Fails(ErrorOf([&] { nest(30, 2); }), "ops after inlining"));
}

}  // namespace
}  // namespace sluice

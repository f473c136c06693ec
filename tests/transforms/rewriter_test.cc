// Users' passes.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/sluice.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/conformance/sanitized.h"
#include "sluice/tests/reference/interpreter.h"

namespace sluice {
namespace {

using enum ScalarFunction;
using testing::ElementsAre;
using testing::HasSubstr;
using transforms::Pattern;
using transforms::Rewrite;
using transforms::Rewriter;

std::vector<std::string> OpNames(const Graph& graph) {
  std::vector<std::string> names;
  names.reserve(graph.ops.size());
  for (const Op& op : graph.ops)
    names.push_back(op.scope + ":" + std::string(op.primitive.label()));
  return names;
}

// [pass]
// log(1 + x) becomes log1p(x), which is accurate near zero.
void UseLog1p(transforms::Rewriter& r) {
  ValueId x;
  for (const Op& op : r.graph().ops) {
    if (r.Match(op, {kLog, {{kAdd, {1, &x}}}}))
      r.Replace(op.results[0], Log1p(r.Read(x)));
  }
}
// [/pass]

TEST(RewriterTest, ReplacesInBodiesAndKeepsScopesEdgesAndSites) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {2}});
  const Subgraph body = b.Subgraph(
      "body",
      [&](const Tensor& t) {
        const Tensor logarithm = [&] {
          const NameScope scope("norm");
          return Log(t + 1);
        }();
        const Tensor negated = -t;
        b.AddEdge(negated.producer(), logarithm.producer());
        return logarithm + negated * 0;
      },
      x);
  b.Output("y", Repeat(2, {body, {x}}).output(0));
  const Program before = b.Build().value();
  // [rewrite]
  const absl::StatusOr<Program> after = transforms::Rewrite(before, UseLog1p);
  // [/rewrite]
  ASSERT_THAT(after, Succeeds());
  EXPECT_EQ(OpNames(after->main()), OpNames(before.main()));
  const Graph& changed = after->graphs[1];
  EXPECT_THAT(OpNames(changed),
              ElementsAre("norm:Log1p", ":Neg", ":Mul", ":Add"));
  EXPECT_THAT(changed.edges, testing::Contains(OrderingEdge{OpId(1), OpId(0)}));
  EXPECT_THAT(Session::Create(*after)
                  ->Run({{"x", Floats({1e-20, 1})}})
                  .value()[0]
                  .values<float>(),
              testing::Pointwise(testing::FloatEq(),
                                 {1e-20F, std::log1p(std::log(2.F))}));
}

TEST(RewriterTest, MatchesAttributesNumbersAndRepeatedValues) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {2, 3}});
  const Tensor y = b.Input("y", {kF32, {2, 3}});
  b.Output("a", Transpose(0.1 * x - y, {1, 0}));
  ASSERT_THAT(
      Rewrite(b.Build().value(),
              [&](Rewriter& r) {
                const Op& root = r.graph().ops.back();
                ValueId p, q, inner;
                const Pattern difference = {kSub, {{kMul, {&p, 0.1}}, &q}};
                prim::Transpose found;
                EXPECT_FALSE(r.Match(root, {prim::Transpose{{0, 1}}, {&p}}));
                EXPECT_FALSE(r.Match(root, {&found, {{kSub, {&p, &p}}}}));
                EXPECT_FALSE(
                    r.Match(root, {&found, {{kSub, {&q, {kMul, {&p, 0.1}}}}}}));
                EXPECT_FALSE(
                    r.Match(root, {&found, {{kSub, {{kMul, {&p, 0.2}}, &q}}}}));
                EXPECT_FALSE(p.valid() || q.valid());
                ASSERT_TRUE(r.Match(root, {&found, {difference.Bind(&inner)}}));
                EXPECT_THAT(found.permutation, ElementsAre(1, 0));
                EXPECT_EQ(r.NameOf(p), "x");
                EXPECT_EQ(r.NameOf(q), "y");
                EXPECT_THAT(r.Users(inner), ElementsAre(r.IdOf(root)));
                EXPECT_THAT(r.Users(q), ElementsAre(r.Producer(inner)));
              }),
      Succeeds());
}

TEST(RewriterTest, ACompositeMatchesByItsFirstResultUnlessThatIsBound) {
  Builder b;
  const CallSite both = Apply({.name = "test.Both",
                               .body =
                                   [](Builder&, const auto& in) {
                                     return std::vector{in[0] + 1, in[0] - 1};
                                   }},
                              {b.Input("x", {kF32, {}})});
  b.Output("first", Exp(both.output(0)));
  b.Output("second", Exp(both.output(1)));
  std::vector<bool> matches;
  const auto pass = [&](Rewriter& r) {
    ValueId x, result;
    const Pattern call = {"test.Both", {&x}};
    for (const Op& op : r.graph().ops) {
      matches.push_back(r.Match(op, {kExp, {call}}));
      matches.push_back(r.Match(op, {kExp, {call.Bind(&result)}}));
    }
  };
  ASSERT_THAT(Rewrite(b.Build().value(), pass), Succeeds());
  EXPECT_THAT(matches, ElementsAre(false, false, true, true, false, true));
}

TEST(RewriterTest, AVariableOfAPassReachesTheBodiesThatReadIt) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {1}});
  const Subgraph inner =
      b.Subgraph("inner", [](const Tensor& t) { return -t; }, x);
  const Subgraph outer = b.Subgraph(
      "outer",
      [&](const Tensor& t) {
        return If(Sum(t) > 0, {inner, {t}}, {inner, {t + t}}).output(0);
      },
      x);
  b.Output("y", Repeat(2, {outer, {x}}).output(0));
  const auto add_gain = [](Rewriter& r) {
    if (r.graph().name != "inner") return;
    const ValueId y = r.graph().outputs[0].value;
    r.Replace(y, r.Read(y) * r.builder().Variable("gain", Floats({3})));
  };
  Session session =
      Session::Create(Rewrite(b.Build().value(), add_gain).value()).value();
  EXPECT_EQ(session.Run({{"x", Floats({1})}}).value()[0], Floats({18}));
  ASSERT_THAT(session.WriteVariable("gain", Floats({1})), Succeeds());
  EXPECT_EQ(session.Run({{"x", Floats({1})}}).value()[0], Floats({2}));
}

TEST(RewriterTest, RefusesEditsThatWouldBreakTheProgram) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {2}});
  b.Output("y", Exp(Sin(x)));
  const Program program = b.Build().value();
  const ValueId sine = program.main().ops[0].results[0];
  const ValueId last = program.main().ops[1].results[0];
  EXPECT_THAT(Rewrite(program,
                      [&](Rewriter& r) { r.Replace(sine, Sum(r.Read(sine))); }),
              IsRefused("is f32[2], so it cannot be replaced by f32[]"));
  EXPECT_THAT(Rewrite(program, [&](Rewriter& r) { r.Replace(sine, x); }),
              IsRefused("does not come from this rewriter"));
  EXPECT_THAT(Rewrite(program, [&](Rewriter& r) { r.Read(ValueId(99)); }),
              IsRefused("does not exist"));
  EXPECT_THAT(Rewrite(program, [&](Rewriter& r) { r.Replace(sine, last); }),
              testing::Not(Succeeds()));
  EXPECT_THAT(
      Rewrite(program,
              [&](Rewriter& r) { r.builder().Send("s", r.Read(sine)); }),
      IsRefused("never inserted"));
  EXPECT_THAT(Rewrite(program,
                      [&](Rewriter& r) {
                        r.Replace(last, sine);
                        r.Replace(last, -r.Read(sine));
                      }),
              IsRefused("already been replaced"));
}

// Builds each op that makes a pure value again, or else copies its result.
void RebuildEverything(Rewriter& r) {
  for (const Op& op : r.graph().ops) {
    if (op.results.size() != 1 || !op.updates.empty()) continue;
    if (!op.primitive.callees().empty() || !r.IsPure(op.results[0])) {
      r.Replace(op.results[0], Copy(r.Read(op.results[0])));
      continue;
    }
    std::vector<Tensor> operands;
    operands.reserve(op.operands.size());
    for (const ValueId operand : op.operands)
      operands.push_back(r.Read(operand));
    r.Replace(op.results[0],
              r.builder().Apply(op.primitive, operands).output(0));
  }
}

TEST(RewriterTest, RandomProgramsKeepTheirResults) {
  for (const uint64_t seed : conformance::Seeds(conformance::Affordable(31))) {
    conformance::Case test = conformance::RandomCase(seed);
    const Program program = test.program;
    for (const auto pass : {+[](Rewriter&) {}, RebuildEverything}) {
      const absl::StatusOr<Program> changed = Rewrite(program, pass);
      ASSERT_THAT(changed, Succeeds()) << test.name;
      test.program = *changed;
      reference::Interpreter interpreter(test.program);
      ASSERT_EQ(Check(test, interpreter), absl::OkStatus());
      ASSERT_EQ(Check(test, Session::Create(test.program)), absl::OkStatus());
    }
  }
}

}  // namespace
}  // namespace sluice

// What the collectives of the builder mean, with threads for replicas.

#include "sluice/ops/ops.h"

#include <cstdint>
#include <functional>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/reference/interpreter.h"
#include "sluice/tests/reference/replicas.h"

namespace sluice::replicas {
namespace {

using Rows = std::vector<std::vector<double>>;  // By replica.
using Function = std::function<Tensor(Builder&, const Tensor&)>;

Rows Interpret(const Rows& inputs, const Shape& shape,
               const Function& function) {
  Builder b;
  b.Output("y", Cast(function(b, b.Input("x", {kF64, shape})), kF64));
  const Program program = b.Build().value();
  Rows outputs(inputs.size());
  reference::RunReplicas(
      static_cast<int>(inputs.size()), [&](const reference::Host& host) {
        const Array x =
            Array::FromValues<double>(shape, inputs[host.replica]).value();
        const Array y =
            reference::Interpreter(program, host).Run({x}).value()[0];
        outputs[host.replica].assign(y.values<double>().begin(),
                                     y.values<double>().end());
      });
  return outputs;
}

#define OF_X(...)                                                      \
  [&]([[maybe_unused]] Builder& b, [[maybe_unused]] const Tensor& x) { \
    return __VA_ARGS__;                                                \
  }

TEST(CollectivesTest, GiveWhatTheirCommentsSay) {
  const auto of_two = [](const Function& function) {
    return Interpret({{1, 2, 3, 4}, {5, 6, 7, 8}}, {2, 2}, function);
  };
  EXPECT_EQ(of_two(OF_X(AllReduce(x))), Rows(2, {6, 8, 10, 12}));
  EXPECT_EQ(of_two(OF_X(AllReduce(x, ReduceOp::kMean))), Rows(2, {3, 4, 5, 6}));
  EXPECT_EQ(of_two(OF_X(AllGather(x, {2}, 1))),
            Rows(2, {1, 2, 5, 6, 3, 4, 7, 8}));
  EXPECT_EQ(of_two(OF_X(ReduceScatter(x, {2}, 1))), (Rows{{6, 10}, {8, 12}}));
  EXPECT_EQ(of_two(OF_X(AllToAll(x, {2}, 1, 0))),
            (Rows{{1, 3, 5, 7}, {2, 4, 6, 8}}));
  EXPECT_EQ(of_two(OF_X(BroadcastFrom(x, 1))), Rows(2, {5, 6, 7, 8}));
}

TEST(CollectivesTest, GroupsHaveASizeAndAStride) {
  const auto of_four = [](const Function& function) {
    return Interpret({{1}, {2}, {4}, {8}}, {}, function);
  };
  EXPECT_EQ(of_four(OF_X(AllReduce(x, ReduceOp::kSum, {2}))),
            (Rows{{3}, {3}, {12}, {12}}));
  EXPECT_EQ(of_four(OF_X(AllReduce(x, ReduceOp::kSum, {2, 2}))),
            (Rows{{5}, {10}, {5}, {10}}));
  EXPECT_EQ(of_four(OF_X(RingShift(x))), (Rows{{8}, {1}, {2}, {4}}));
  EXPECT_EQ(of_four(OF_X(b.ReplicaIndex({.stride = 2}))),
            (Rows{{0}, {0}, {1}, {1}}));
}

TEST(CollectivesTest, WorkAtEachPositionOfANamedAxis) {
  const Rows inputs = {{1, 2, 3, 4}, {5, 6, 7, 8}};
  const Dim row("row");
  EXPECT_EQ(
      Interpret(inputs, {2, 2}, OF_X(AllGather(x[{row}], {2}).Order({row}))),
      Rows(2, {1, 2, 5, 6, 3, 4, 7, 8}));
  const auto through_a_call = [&](Builder& b, const Tensor& x) {
    const Tensor rows = x[{row}];
    const Subgraph scatter = b.Subgraph(
        "scatter", [](const Tensor& v) { return ReduceScatter(v, {2}); }, rows);
    return Call(scatter, {rows}).output(0).Order({row});
  };
  EXPECT_EQ(Interpret(inputs, {2, 2}, through_a_call),
            (Rows{{6, 10}, {8, 12}}));
}

TEST(CollectivesTest, GradientsAreThoseOfTheSumOfAllLosses) {
  const Rows inputs = {{.3, -.8, .5}, {.7, .1, -.4}, {-.2, .9, .6}};
  const auto in_a_loop = [](Builder& b, const Tensor& x) {
    const auto pass = [](const Tensor& v) {
      return Sin(RingShift(v)) * AllReduce(v);
    };
    return Repeat(3, {b.Subgraph("pass", pass, x), {x}}).output(0);
  };
  const auto in_a_branch = [](Builder& b, const Tensor& x) {
    const Subgraph yes = b.Subgraph(
        "yes", [](const Tensor& v) { return AllToAll(v * v, {3}); }, x);
    const Subgraph no = b.Subgraph("no", [](const Tensor& v) { return v; }, x);
    return If(AllReduce(Sum(x)) > 0, {yes, {x}}, {no, {x}}).output(0);
  };
  const std::vector<Function> functions = {
      OF_X(AllReduce(x)),
      OF_X(AllReduce(x, ReduceOp::kMean)),
      OF_X(AllReduce(x, ReduceOp::kMax)),
      OF_X(AllReduce(x, ReduceOp::kProduct)),
      OF_X(ReduceScatter(x, {3})),
      OF_X(ReduceScatter(x, {3}, 0, ReduceOp::kMean)),
      OF_X(ReduceScatter(x, {3}, 0, ReduceOp::kMin)),
      OF_X(AllGather(x, {3})),
      OF_X(BroadcastFrom(x, 2)),
      OF_X(RingShift(x, 2)),
      in_a_loop,
      in_a_branch};
  for (const Function& function : functions) {
    SCOPED_TRACE(&function - functions.data());
    const auto loss = [&](Builder& b, const Tensor& x) {
      const Tensor y = function(b, x);
      return Sum(Sin(y + b.Iota(y.type())) *
                 (Cast(b.ReplicaIndex(), kF64) + 1));
    };
    const Rows gradients = Interpret(inputs, {3}, OF_X(Grad(loss(b, x), x)));
    for (int i = 0; i < 9; ++i) {
      const auto total = [&](double change) {
        Rows moved = inputs;
        moved[i / 3][i % 3] += change;
        const Rows losses = Interpret(moved, {3}, loss);
        return losses[0][0] + losses[1][0] + losses[2][0];
      };
      EXPECT_NEAR(gradients[i / 3][i % 3], (total(1e-6) - total(-1e-6)) / 2e-6,
                  1e-6);
    }
  }
}

TEST(CollectivesTest, RefuseWhatHasNoMeaning) {
  const auto status = [](const Function& function) {
    Builder b;
    b.Output("y", function(b, b.Input("x", {kI32, {6}})));
    const absl::StatusOr<Program> program = b.Build();
    return program.ok()
               ? Session::PlanMemory(*program, {.replicas = 6}).status()
               : program.status();
  };
  EXPECT_THAT(status(OF_X(AllGather(x, {3, 2}))), Succeeds());
  EXPECT_THAT(status(OF_X(AllReduce(x, ReduceOp::kMean))), IsRefused("i32"));
  EXPECT_THAT(status(OF_X(AllGather(x, {}))), IsRefused("size"));
  EXPECT_THAT(status(OF_X(AllGather(x, {2}, 1))), IsRefused("axis"));
  EXPECT_THAT(status(OF_X(ReduceScatter(x, {4}))), IsRefused("4"));
  EXPECT_THAT(status(OF_X(AllGather(x, {4}))), IsRefused("multiple of 4"));
  EXPECT_THAT(status(OF_X(RingShift(x, 1, {2, 0}))), IsRefused("stride"));
  EXPECT_THAT(status(OF_X(BroadcastFrom(x, 6))), IsRefused("6"));
}

#undef OF_X

}  // namespace
}  // namespace sluice::replicas

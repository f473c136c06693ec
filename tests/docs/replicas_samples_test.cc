// The code of docs/replicas.md.

#include <vector>

#include "gtest/gtest.h"
#include "sluice/sluice.h"

namespace sluice {
namespace {

TEST(ReplicasSamples, Step) {
  // [step]
  const Replicas replicas = JoinReplicas().value();
  Builder b;
  Tensor x = b.Input("x", {kF32, {64 / replicas.count, 512}});
  std::vector<Tensor> weights = {
      b.Variable("w", Array::Zeros({kF32, {512, 512}}))};
  Tensor loss = Mean(Abs(MatMul(x, weights[0]) - 1));
  AdamWUpdate(weights, Grad(loss, weights, {.data_parallel = true}),
              AdamWState(weights));
  b.Output("loss", AllReduce(loss, ReduceOp::kMean));
  Session session =
      Session::Create(b.Build().value(), {.sharding = Sharding::kWeights})
          .value();
  // [/step]
  const Array zeros = Array::Zeros(x.type()).value();
  EXPECT_EQ(session.Run({{"x", zeros}}).value()[0], Array::Scalar(1.F));
}

}  // namespace
}  // namespace sluice

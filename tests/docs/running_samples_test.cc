// The samples of docs/running.md and docs/recomputation.md.

#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/dlpack.h"
#include "sluice/sluice.h"

namespace sluice {
namespace {

// y = x + steps, where each run adds one to `steps`.
Program CountingProgram() {
  Builder b;
  const Tensor steps = b.Variable("steps", Array::Scalar(0.0f));
  steps += 1;
  b.Output("y", b.Input("x", {kF32, {3}}) + steps);
  return std::move(b).Build().value();
}

TEST(RunningSamples, Arrays) {
  const Program program = CountingProgram();
  // [arrays]
  Session session = Session::Create(program, {.threads = 2}).value();
  Array x = Array::FromValues<float>({3}, {1, 2, 3}).value();
  Outputs outputs = session.Run({{"x", x}}).value();
  Array y = outputs.Find("y").value();  // Or outputs[0].
  Array steps = session.ReadVariable("steps").value();
  // [/arrays]
  EXPECT_THAT(y.values<float>(), ::testing::ElementsAre(2, 3, 4));
  EXPECT_EQ(steps, Array::Scalar(1.0f));
}

TEST(RunningSamples, Buffers) {
  Session session = Session::Create(CountingProgram()).value();
  // [buffers]
  const float x[3] = {1, 2, 3};
  float y[3];
  absl::Status status = session.RunInto({BufferView(x, {kF32, {3}})},
                                        {BufferView(y, {kF32, {3}})});
  // [/buffers]
  EXPECT_EQ(status, absl::OkStatus());
  EXPECT_THAT(y, ::testing::ElementsAre(2, 3, 4));

  // [dlpack]
  DLManagedTensorVersioned* tensor = ToDLPack(BufferView(y, {kF32, {3}}));
  absl::StatusOr<BufferView> view = FromDLPack(*tensor);
  tensor->deleter(tensor);  // Frees the description, not `y`.
  // [/dlpack]
  EXPECT_EQ(view.value().data(), y);
}

TEST(RunningSamples, Arena) {
  const Program program = CountingProgram();
  // [arena]
  MemoryReport report = Session::PlanMemory(program).value();
  Array memory = Array::Zeros({kU8, {report.arena_bytes}}).value();
  absl::StatusOr<Session> session =
      Session::Create(program, {.arena = BufferView::Writing(memory)});
  // [/arena]
  EXPECT_EQ(session.value().memory().session_bytes(), report.session_bytes());
}

TEST(RunningSamples, Recompute) {
  Builder b;
  const Tensor weights = b.Variable("w", Array::Zeros({kF32, {8, 8}}));
  Tensor x = b.Input("x", {kF32, {512, 8}});
  for (int layer = 0; layer < 16; ++layer) x = Tanh(MatMul(x, weights));
  weights -= Grad(Sum(x), weights);
  const Program program = std::move(b).Build().value();
  // [recompute]
  const int64_t plain = Session::PlanMemory(program).value().arena_bytes;
  const SessionOptions options = {.memory_budget = plain / 2,
                                  .allow_splitting = false};
  Session session = Session::Create(program, options).value();
  const double extra_work = session.memory().recomputation_cost;
  // [/recompute]
  EXPECT_LE(session.memory().arena_bytes, plain / 2);
  EXPECT_GT(extra_work, 0);
}

}  // namespace
}  // namespace sluice

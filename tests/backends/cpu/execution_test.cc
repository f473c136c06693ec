// Whole programs on the CPU, large enough for threads and tiles.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/cpu/workers.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cpu/example.h"
#include "sluice/tests/backends/cpu/heap_watch.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/reference/compare.h"
#include "sluice/tests/reference/interpreter.h"

namespace sluice {
namespace {

TEST(Execution, ScansAndScattersAreSharedAmongThreads) {
  Example e;
  const Tensor x = e.Input({kI32, {3, 20, 300}});
  const Tensor indices = e.Input({kI64, {3, 20, 300}});
  e.Output(CumSum(x, 1, {.reverse = true}));
  e.Output(Scatter(x, indices, x, 1));
  e.Output(Scatter(x, indices, x, 2, Combiner::kSum));
  e.ExpectExactResults();
}

TEST(Execution, PoolsThatAreCutAtTheirPaddingMatchTheInterpreter) {
  Example e;
  const Tensor x = e.Input({kF64, {1, 4, 45, 46}});
  e.Output(MaxPool(x, {3, 3}, {.strides = {2, 2}, .padding = {1, 1}}));
  e.Output(MaxPool(
      x, {2, 3}, {.strides = {3, 4}, .padding = {1, 2}, .dilations = {3, 2}}));
  e.Output(AveragePool(
      x, {4, 2},
      {.strides = {3, 5}, .padding = {2, 1}, .count_padding = true}));
  e.ExpectExactResults();
}

TEST(Execution, LongSumsAreAccurate) {
  constexpr int64_t kCount = 1 << 22;
  Builder b;
  const Tensor x = b.Input("x", {kF32, {kCount}});
  b.Output("all", Sum(x));
  b.Output("columns", Sum(Reshape(x, {kCount / 16, 16}), 0));
  Array tenths = Array::Zeros(x.type()).value();
  tenths.Fill(0.1f);
  const Outputs sums = SessionOf(b).Run({{"x", tenths}}).value();
  // Adding one by one in f32 would be off by 4%.
  EXPECT_NEAR(sums[0].values<float>()[0] / (0.1f * kCount), 1, 1e-6);
  EXPECT_NEAR(sums[1].values<float>()[3] / (0.1f * kCount / 16), 1, 1e-6);
}

TEST(Execution, FusedResultsDoNotDependOnTheThreadCount) {
  Example e;
  const Tensor x = e.Input({kF32, {600, 500}}) * 0.37;
  e.Output(Sum(Tanh(x)));
  e.Output(Sum(x, 0));
  e.Output(LayerNorm(Softmax(x)));
  const Outputs one = SessionOf(e.b, {.threads = 1}).Run(e.inputs).value();
  const Outputs many = SessionOf(e.b, {.threads = 4}).Run(e.inputs).value();
  EXPECT_TRUE(std::ranges::equal(one, many));
}

// Long steps that no thread can help with, named "0/" and so on.
void AddLongScans(Example& e, int count) {
  const Tensor x = e.Input({kF32, {200'000}});
  for (int i = 0; i < count; ++i) {
    const NameScope scope(absl::StrCat(i));
    e.Output(CumSum(x, 0, {.reverse = i % 2 == 0}));
  }
}

std::set<int> ThreadsIn(const Trace& trace) {
  std::set<int> threads;
  for (const Trace::Event& event : trace.events) threads.insert(event.thread);
  return threads;
}

TEST(Execution, IndependentStepsRunSideBySide) {
  if (cpu::AvailableThreads() < 2) GTEST_SKIP() << "this machine has one core";
  Example e;
  AddLongScans(e, 2);
  Trace trace;
  ASSERT_THAT(SessionOf(e.b, {.threads = 1}).Run(e.inputs, {.trace = &trace}),
              Succeeds());
  EXPECT_EQ(ThreadsIn(trace), std::set{0});

  // On a busy machine the second thread may come too late for many runs.
  Session session = SessionOf(e.b, {.threads = 2});
  for (int i = 0; i < 2000 && ThreadsIn(trace).size() < 2; ++i) {
    ASSERT_THAT(session.Run(e.inputs, {.trace = &trace}), Succeeds());
  }
  EXPECT_EQ(ThreadsIn(trace), (std::set{0, 1}));
}

TEST(Execution, ATraceShowsThePartsOfASplitStep) {
  if (cpu::AvailableThreads() < 2) GTEST_SKIP() << "this machine has one core";
  Example e;
  e.Output(Exp(e.Input({kF32, {200'000}})));
  Session session = SessionOf(e.b, {.threads = 2});
  Trace trace;
  for (int i = 0; i < 2000 && trace.parts.empty(); ++i) {
    ASSERT_THAT(session.Run(e.inputs, {.trace = &trace}), Succeeds());
  }
  ASSERT_EQ(trace.events.size(), 1);
  ASSERT_FALSE(trace.parts.empty());
  const Trace::Event& step = trace.events[0];
  EXPECT_EQ(trace.parts[0].name, step.name);
  EXPECT_NE(trace.parts[0].thread, step.thread);
  EXPECT_GE(trace.parts[0].start_ns, step.start_ns);
  EXPECT_LE(trace.parts[0].end_ns, step.end_ns);
}

TEST(Execution, OrderedStepsNeverOverlap) {
  Example e;
  {
    const InSequence in_order;
    AddLongScans(e, 4);
  }
  Trace trace;
  ASSERT_THAT(SessionOf(e.b).Run(e.inputs, {.trace = &trace}), Succeeds());
  ASSERT_EQ(trace.events.size(), 4);
  int64_t previous_end_ns = 0;
  for (int i = 0; i < 4; ++i) {
    const Trace::Event& event = trace.events[i];
    EXPECT_THAT(event.name, ::testing::StartsWith(absl::StrCat(i, "/")));
    EXPECT_LE(previous_end_ns, event.start_ns);
    EXPECT_LT(event.start_ns, event.end_ns);
    previous_end_ns = event.end_ns;
  }
}

// Of a run on the caller's buffers, after the first.
size_t LargestAllocation(const Example& e, int threads) {
  Session session = SessionOf(e.b, {.threads = threads});
  std::vector<BufferView> inputs;
  inputs.reserve(e.inputs.size());
  for (const NamedArray& x : e.inputs) {
    inputs.push_back(BufferView::Reading(x.array));
  }
  Array result = Array::Zeros(session.outputs()[0].type).value();
  const std::vector outputs = {BufferView::Writing(result)};
  absl::Status status = session.RunInto(inputs, outputs);
  const size_t largest = LargestAllocationIn(
      [&] { status.Update(session.RunInto(inputs, outputs)); });
  EXPECT_THAT(status, Succeeds());
  return largest;
}

TEST(Execution, ARunAllocatesNoTensor) {
  EXPECT_GE(LargestAllocationIn([] { SmallIntegers({kF32, {5000}}); }), 20'000);

  Example fused;
  const Tensor x = fused.Input({kF32, {64, 512}});
  const Subgraph layer = fused.b.Subgraph(
      "layer", [](const Tensor& v) { return CumSum(Softmax(v), 0); }, x);
  fused.Output(Repeat(3, {layer, {x}}).output(0));
  EXPECT_EQ(LargestAllocation(fused, 1), 0);

  Example e;
  const Tensor image =
      Conv(e.Input({kF32, {1, 32, 32, 32}}), e.Input({kF32, {64, 32, 3, 3}}));
  const Tensor y =
      MatMul(Reshape(image, {64, 900}), e.Constant({kF32, {900, 256}}));
  e.Output(MatMul(SwapAxes(y, 0, 1), y));
  EXPECT_EQ(LargestAllocation(e, 1), 0);
  // oneTBB may allocate its tasks.
  EXPECT_LT(LargestAllocation(e, 2), 2048);
}

}  // namespace
}  // namespace sluice

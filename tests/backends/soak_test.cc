// Many runs, and many threads.

#include <malloc.h>

#include <cstddef>
#include <cstdint>
#include <latch>
#include <thread>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/testing.h"

// Null without AddressSanitizer, which keeps a heap of its own.
extern "C" [[gnu::weak]] size_t
__sanitizer_get_current_allocated_bytes();  // NOLINT

namespace sluice {
namespace {

int64_t HeapBytesInUse() {
  if (__sanitizer_get_current_allocated_bytes != nullptr) {
    return static_cast<int64_t>(__sanitizer_get_current_allocated_bytes());
  }
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

TEST(Soak, MemoryIsFlatOverAHundredThousandRuns) {
  constexpr int kRuns = 100'000;
  constexpr int kWarmUp = 1000;
  Builder b;
  const Tensor count = b.Variable("count", Array::Scalar(0));
  const auto pass = [&](const Tensor& n) {
    n += b.Receive("step", {kI32, {}});
  };
  Repeat(2, {b.Subgraph("pass", pass, ByRef(count)), {count}});
  b.Output("y", MatMul(b.Input("x", {kF32, {1, 2}}),
                       b.Constant(SmallIntegers({kF32, {2, 2}}))));
  Session session = SessionOf(b);

  // Every tenth run is stopped after its first pass.
  int left = 0;
  const auto give = [&](Array& step) {
    step.mutable_values<int32_t>()[0] = 1;
    return left-- > 0 ? absl::OkStatus() : absl::OutOfRangeError("no more");
  };
  const RunOptions options = {.input_streams = {{"step", give}}};
  const std::vector<NamedArray> inputs = {{"x", SmallIntegers({kF32, {1, 2}})}};
  int64_t before = 0;
  for (int run = 0; run < kRuns; ++run) {
    if (run == kWarmUp) before = HeapBytesInUse();
    const bool whole = run % 10 != 0;
    left = whole ? 2 : 1;
    ASSERT_EQ(session.Run(inputs, options).ok(), whole);
  }
  // The least that malloc gives, lost in every stopped run, would be 300 KiB.
  EXPECT_LT(HeapBytesInUse() - before, 32 << 10);
  EXPECT_EQ(session.ReadVariable("count").value(),
            Array::Scalar(2 * kRuns - kRuns / 10));

  const Array seen = Array::Zeros({kU8, {1 << 20}}).value();
  EXPECT_GT(HeapBytesInUse() - before, seen.element_count() / 2);
}

// The outputs of some runs, each of which also depends on all before it.
std::vector<Array> HistoryOf(Session& session, int seed) {
  constexpr int kRuns = 25;
  std::vector<Array> history;
  history.reserve(kRuns);
  for (int run = 0; run < kRuns; ++run) {
    const Array x =
        SmallIntegers(session.inputs()[0].type, 100 * seed + run + 1);
    history.push_back(session.Run({{"x", x}}).value()[0]);
  }
  return history;
}

TEST(Soak, EightThreadsThatShareWeightsAgreeWithOne) {
  constexpr int kThreads = 8;
  // Small integers, so that no order of a sum changes it.
  Builder b;
  const Tensor state = b.Variable("state", SmallIntegers({kF32, {32, 64}}));
  const Tensor image = Conv(b.Input("x", {kF32, {1, 4, 10, 10}}),
                            b.Constant(SmallIntegers({kF32, {32, 4, 3, 3}})));
  const Tensor weights = b.Constant(SmallIntegers({kF32, {64, 64}}, 2));
  const auto layer = [](const Tensor& v, const Tensor& w) {
    return Rem(MatMul(v, w), 5);
  };
  const Tensor start = Reshape(image, {32, 64}) + state;
  state +=
      Repeat(2, {b.Subgraph("layer", layer, start, weights), {start, weights}})
          .output(0);
  b.Output("y", state);

  Session parent = SessionOf(b);
  std::vector<std::vector<Array>> histories(kThreads);
  {
    std::latch ready(kThreads);
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int i = 0; i < kThreads; ++i) {
      threads.emplace_back([&, i] {
        Session fork = parent.Fork().value();
        ready.arrive_and_wait();
        histories[i] = HistoryOf(fork, i);
      });
    }
  }
  Session alone = SessionOf(b, {.threads = 1});
  for (int i = 0; i < kThreads; ++i) {
    Session fork = alone.Fork().value();
    EXPECT_EQ(histories[i], HistoryOf(fork, i)) << "thread " << i;
  }
  EXPECT_NE(histories[0], histories[1]);
}

}  // namespace
}  // namespace sluice

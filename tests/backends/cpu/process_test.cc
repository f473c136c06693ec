// A session in a process that does other things: it forks, changes how floats
// are computed, or throws.

#include <pmmintrin.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <stdexcept>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/cpu/workers.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/testing.h"

namespace sluice {
namespace {

TEST(Process, AChildThatIsForkedAfterARunRunsToo) {
  const Array x = SmallIntegers({kF32, {64, 64}});
  Builder b;
  const Tensor input = b.Input("x", x.type());
  // Steps that are split, and steps that run side by side.
  b.Output("y", Gelu(Broadcast(MatMul(input, input), {16, 64, 64})));
  for (const char* name : {"a", "b", "c", "d"})
    b.Output(name, CumSum(Reshape(Sin(input + *name), {-1}), 0));
  std::optional<Session> session =
      SessionOf(b, {.threads = 2, .memory_budget = 1 << 20});
  for (int i = 0; i < 60; ++i) {
    const Outputs expected = session->Run({{"x", x}}).value();
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      const auto agrees = [&](Session& in_child) {
        const Outputs outputs = in_child.Run({{"x", x}}).value();
        return outputs[0] == expected[0] && outputs[4] == expected[4];
      };
      Session fresh = i % 2 == 0 ? session->Fork().value() : SessionOf(b);
      const bool is_right = agrees(*session) && agrees(fresh);
      session.reset();
      _exit(is_right ? 0 : 1);
    }
    int status = 0;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0) << "child " << i;
  }
}

TEST(Process, TheCallersFloatModeChangesNoResultAndIsKept) {
  Array tiny = Array::Zeros({kF32, {1 << 19}}).value();
  tiny.Fill(0x1p-130);
  Array expected = tiny;
  expected.Fill(0x1p-131);
  Builder b;
  b.Output("y", b.Input("x", tiny.type()) * 0.5);
  const unsigned usual = _mm_getcsr();
  const unsigned flushing = usual | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON;
  for (const int threads : {1, 2}) {
    for (const unsigned first : {usual, flushing}) {
      Session session = SessionOf(b, {.threads = threads});
      for (const unsigned mode : {first, flushing, usual}) {
        _mm_setcsr(mode);
        const Array y = session.Run({{"x", tiny}}).value()[0];
        const unsigned after = _mm_getcsr();
        _mm_setcsr(usual);
        EXPECT_TRUE(y == expected);
        EXPECT_EQ(after & ~_MM_EXCEPT_MASK, mode & ~_MM_EXCEPT_MASK);
      }
    }
  }
}

TEST(Process, WorkersServeAgainAfterAnException) {
  cpu::Workers workers(cpu::AvailableThreads());
  std::atomic<int64_t> total = 0;
  const auto add = [&](int64_t begin, int64_t end) { total += end - begin; };
  const auto work = [&] {
    cpu::ParallelFor(100, 2, add);
    cpu::BalancedFor(100, [](int64_t, int64_t) { throw std::range_error(""); });
  };
  EXPECT_THROW(workers.Enter(work), std::range_error);
  for (int round = 0; round < 100; ++round) {
    const auto fail_one_part = [&](int64_t begin, int64_t /*end*/) {
      if (begin == round % 2) throw std::range_error("");
    };
    EXPECT_THROW(workers.Enter([&] { cpu::ParallelFor(2, 2, fail_one_part); }),
                 std::range_error);
  }
  workers.Enter([&] { cpu::ParallelFor(100, 2, add); });
  EXPECT_EQ(total, 200);
}

}  // namespace
}  // namespace sluice

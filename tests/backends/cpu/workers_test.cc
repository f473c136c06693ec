// Sharing out work, with helpers that are present, late or busy.

#include "sluice/backends/cpu/workers.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace sluice::cpu {
namespace {

// Each round reads what another thread wrote in the one before.
void ExpectRoundsInOrder(int threads, int rounds) {
  std::vector<int> counts(10);
  std::vector<int> next(10);
  for (int round = 0; round < rounds; ++round) {
    ParallelFor(10, threads, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) next[i] = counts[9 - i] + 1;
    });
    counts.swap(next);
  }
  EXPECT_EQ(std::ranges::count(counts, rounds), 10);
}

TEST(Workers, EveryPartRunsOnceWhateverComesBetween) {
  const auto use = [] {
    const int threads = std::min(AvailableThreads(), 4);
    Workers workers(threads);
    for (int run = 0; run < 5; ++run) {
      workers.Enter([&] {
        ExpectRoundsInOrder(threads, 2000);
        RunTasks({0, 1, 2},
                 [&](int32_t, Spawn) { ExpectRoundsInOrder(threads, 20); });
        ParallelFor(2, threads, [&](int64_t, int64_t) {
          ExpectRoundsInOrder(threads, 20);
        });
        // Long enough for the helpers to leave.
        std::this_thread::sleep_for(std::chrono::milliseconds(3));
        ExpectRoundsInOrder(threads + 1, 20);
        ExpectRoundsInOrder(threads, 20);
      });
    }
  };
  // Two sessions compete for the same threads.
  const std::jthread other(use);
  use();
}

TEST(Workers, AHelperTakesItsPartAndReturnsToTheTasksAfterwards) {
  if (AvailableThreads() < 2) GTEST_SKIP() << "this machine has one core";
  std::atomic<int> arrived = 0;
  // Both callers get here only if they are on different threads.
  const auto meet = [&] {
    const int pair = arrived++ / 2;
    const auto limit =
        std::chrono::steady_clock::now() + std::chrono::seconds(20);
    while (arrived < 2 * pair + 2) {
      ASSERT_TRUE(std::chrono::steady_clock::now() < limit);
      std::this_thread::yield();
    }
  };
  Workers(2).Enter([&] {
    ParallelFor(2, 2, [&](int64_t, int64_t) { meet(); });
    RunTasks({0, 1}, [&](int32_t, Spawn) { meet(); });
    ParallelFor(2, 2, [&](int64_t, int64_t) { meet(); });
  });
  EXPECT_EQ(arrived, 6);
}

}  // namespace
}  // namespace sluice::cpu

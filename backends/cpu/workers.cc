#include "sluice/backends/cpu/workers.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/debugging/leak_check.h"
#include "oneapi/tbb/blocked_range.h"
#include "oneapi/tbb/info.h"
#include "oneapi/tbb/parallel_for.h"
#include "oneapi/tbb/partitioner.h"
#include "oneapi/tbb/task_arena.h"
#include "oneapi/tbb/task_group.h"
#include "sluice/backends/cpu/spin_pool.h"
#include "sluice/backends/session/float_mode.h"

namespace sluice::cpu {
namespace {

thread_local const AroundPart* around_part = nullptr;

// Set in a child process if its parent had used oneTBB. The threads do not
// survive a fork, but the locks that they held do. So the child keeps clear of
// oneTBB, and does all work on the calling thread.
std::atomic<bool> lost_threads = false;

void WatchForForks() {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { lost_threads = true; });
}

// Sets a variable until the result goes out of scope.
template <typename T>
auto Setting(T& variable, std::type_identity_t<T> value) {
  return absl::Cleanup([&variable, outer = std::exchange(variable, value)] {
    variable = outer;
  });
}

struct Spawner {
  void operator()(int32_t id) const {
    group.run([this, id] { Run(id); });
  }
  void Run(int32_t id) const {
    const DefaultFloatMode mode;
    task(id, *this);
  }

  tbb::task_group& group;
  absl::FunctionRef<void(int32_t, Spawn)> task;
};

// Set on the thread that entered the workers, while it alone shares out work.
thread_local SpinPool* free_pool = nullptr;

// Calls `work`, which makes tasks of its own and needs the threads for them.
void WithTasks(absl::FunctionRef<void()> work) {
  if (free_pool != nullptr) free_pool->Dismiss();
  const auto restore = Setting(free_pool, nullptr);
  tbb::this_task_arena::isolate(work);
}

}  // namespace

int AvailableThreads() {
  return lost_threads ? 1 : tbb::info::default_concurrency();
}

struct Workers::Arena {
  explicit Arena(int threads) : tasks(threads), pool(threads - 1) {}

  tbb::task_arena tasks;
  SpinPool pool;
};

Workers::Workers(int threads)
    : arena_(lost_threads ? nullptr : std::make_unique<Arena>(threads)) {}

Workers::~Workers() {
  if (lost_threads) absl::IgnoreLeak(arena_.release());
}

void Workers::Enter(absl::FunctionRef<void()> work) {
  if (lost_threads) return work();
  WatchForForks();
  arena_->tasks.execute([&] {
    const DefaultFloatMode mode;  // The arena has brought its first caller's.
    const auto restore = Setting(free_pool, &arena_->pool);
    const absl::Cleanup dismiss = [&] { arena_->pool.Dismiss(); };
    work();
  });
}

int CurrentThread() {
  return std::max(tbb::this_task_arena::current_thread_index(), 0);
}

void WatchParts(absl::FunctionRef<void()> work, AroundPart around) {
  const auto restore = Setting(around_part, &around);
  work();
}

void ParallelFor(int64_t count, int threads,
                 absl::FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t parts = std::min<int64_t>(count, threads);
  if (parts <= 1) {
    body(0, count);
    return;
  }
  if (const AroundPart* const around = around_part) {
    const auto restore = Setting(around_part, nullptr);
    ParallelFor(count, threads, [&](int64_t begin, int64_t end) {
      (*around)([&] { body(begin, end); });
    });
    return;
  }
  const auto run_part = [&](int64_t part) {
    const auto start = [&](int64_t i) {
      return count / parts * i + std::min(i, count % parts);
    };
    const DefaultFloatMode mode;
    body(start(part), start(part + 1));
  };
  if (lost_threads) {
    for (int64_t part = 0; part < parts; ++part) run_part(part);
    return;
  }
  if (SpinPool* const pool = free_pool;
      pool != nullptr && parts <= pool->most_parts()) {
    const auto restore = Setting(free_pool, nullptr);
    pool->Run(parts, run_part);
    return;
  }
  WithTasks([&] {
    tbb::parallel_for(int64_t{0}, parts, run_part, tbb::static_partitioner());
  });
}

void BalancedFor(int64_t count,
                 absl::FunctionRef<void(int64_t, int64_t)> body) {
  if (lost_threads) return body(0, count);
  using Range = tbb::blocked_range<int64_t>;
  WithTasks([&] {
    tbb::parallel_for(Range(0, count), [&](const Range& range) {
      const DefaultFloatMode mode;
      body(range.begin(), range.end());
    });
  });
}

void RunTasks(absl::Span<const int32_t> roots,
              absl::FunctionRef<void(int32_t, Spawn)> task) {
  if (lost_threads) {
    std::vector<int32_t> ready(roots.begin(), roots.end());
    for (size_t i = 0; i < ready.size(); ++i)
      task(ready[i], [&](int32_t id) { ready.push_back(id); });
    return;
  }
  WithTasks([&] {
    tbb::task_group group;
    const Spawner spawn = {group, task};
    for (const int32_t root : roots.subspan(1)) spawn(root);
    group.run_and_wait([&] { spawn.Run(roots[0]); });
  });
}

}  // namespace sluice::cpu

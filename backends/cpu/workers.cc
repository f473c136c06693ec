#include "sluice/backends/cpu/workers.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include "oneapi/tbb/blocked_range.h"
#include "oneapi/tbb/info.h"
#include "oneapi/tbb/parallel_for.h"
#include "oneapi/tbb/partitioner.h"
#include "oneapi/tbb/task_arena.h"
#include "oneapi/tbb/task_group.h"
#include "sluice/backends/cpu/spin_pool.h"

namespace sluice::cpu {
namespace {

thread_local const AroundPart* around_part = nullptr;

struct Spawner {
  void operator()(int32_t id) const {
    group.run([this, id] { task(id, *this); });
  }

  tbb::task_group& group;
  absl::FunctionRef<void(int32_t, Spawn)> task;
};

// Set on the thread that entered the workers, while it alone shares out work.
thread_local SpinPool* free_pool = nullptr;

// Calls `work`, which makes tasks of its own and needs the threads for them.
void WithTasks(absl::FunctionRef<void()> work) {
  SpinPool* const pool = std::exchange(free_pool, nullptr);
  if (pool != nullptr) pool->Dismiss();
  tbb::this_task_arena::isolate(work);
  free_pool = pool;
}

}  // namespace

int AvailableThreads() { return tbb::info::default_concurrency(); }

struct Workers::Arena {
  explicit Arena(int threads) : tasks(threads), pool(threads - 1) {}

  tbb::task_arena tasks;
  SpinPool pool;
};

Workers::Workers(int threads) : arena_(std::make_unique<Arena>(threads)) {}
Workers::~Workers() = default;

void Workers::Enter(absl::FunctionRef<void()> work) {
  arena_->tasks.execute([&] {
    SpinPool* const outer = std::exchange(free_pool, &arena_->pool);
    work();
    arena_->pool.Dismiss();
    free_pool = outer;
  });
}

int CurrentThread() {
  return std::max(tbb::this_task_arena::current_thread_index(), 0);
}

void WatchParts(absl::FunctionRef<void()> work, AroundPart around) {
  const AroundPart* const outer = std::exchange(around_part, &around);
  work();
  around_part = outer;
}

void ParallelFor(int64_t count, int threads,
                 absl::FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t parts = std::min<int64_t>(count, threads);
  if (parts <= 1) {
    body(0, count);
    return;
  }
  if (const AroundPart* const around = std::exchange(around_part, nullptr)) {
    ParallelFor(count, threads, [&](int64_t begin, int64_t end) {
      (*around)([&] { body(begin, end); });
    });
    around_part = around;
    return;
  }
  const auto run_part = [&](int64_t part) {
    const auto start = [&](int64_t i) {
      return count / parts * i + std::min(i, count % parts);
    };
    body(start(part), start(part + 1));
  };
  if (SpinPool* const pool = free_pool;
      pool != nullptr && parts <= pool->most_parts()) {
    free_pool = nullptr;
    pool->Run(parts, run_part);
    free_pool = pool;
    return;
  }
  WithTasks([&] {
    tbb::parallel_for(int64_t{0}, parts, run_part, tbb::static_partitioner());
  });
}

void BalancedFor(int64_t count,
                 absl::FunctionRef<void(int64_t, int64_t)> body) {
  using Range = tbb::blocked_range<int64_t>;
  WithTasks([&] {
    tbb::parallel_for(Range(0, count), [&](const Range& range) {
      body(range.begin(), range.end());
    });
  });
}

void RunTasks(absl::Span<const int32_t> roots,
              absl::FunctionRef<void(int32_t, Spawn)> task) {
  WithTasks([&] {
    tbb::task_group group;
    const Spawner spawn = {group, task};
    for (const int32_t root : roots.subspan(1)) spawn(root);
    group.run_and_wait([&] { task(roots[0], spawn); });
  });
}

}  // namespace sluice::cpu

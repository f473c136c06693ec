#include "sluice/backends/cpu/workers.h"

#include <algorithm>
#include <cstdint>
#include <memory>

#include "oneapi/tbb/blocked_range.h"
#include "oneapi/tbb/info.h"
#include "oneapi/tbb/parallel_for.h"
#include "oneapi/tbb/partitioner.h"
#include "oneapi/tbb/task_arena.h"
#include "oneapi/tbb/task_group.h"

namespace sluice::cpu {
namespace {

struct Spawner {
  void operator()(int32_t id) const {
    group.run([this, id] { task(id, *this); });
  }

  tbb::task_group& group;
  absl::FunctionRef<void(int32_t, Spawn)> task;
};

}  // namespace

int AvailableThreads() { return tbb::info::default_concurrency(); }

struct Workers::Arena : tbb::task_arena {
  using task_arena::task_arena;
};

Workers::Workers(int threads) : arena_(std::make_unique<Arena>(threads)) {}
Workers::~Workers() = default;

void Workers::Enter(absl::FunctionRef<void()> work) { arena_->execute(work); }

int CurrentThread() {
  return std::max(tbb::this_task_arena::current_thread_index(), 0);
}

void ParallelFor(int64_t count, int threads,
                 absl::FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t parts = std::min<int64_t>(count, threads);
  if (parts <= 1) {
    body(0, count);
    return;
  }
  const auto run_part = [&](int64_t part) {
    const auto start = [&](int64_t i) {
      return count / parts * i + std::min(i, count % parts);
    };
    body(start(part), start(part + 1));
  };
  // The same thread gets the same part of each step, and finds it in its cache.
  tbb::this_task_arena::isolate([&] {
    tbb::parallel_for(int64_t{0}, parts, run_part, tbb::static_partitioner());
  });
}

void BalancedFor(int64_t count,
                 absl::FunctionRef<void(int64_t, int64_t)> body) {
  using Range = tbb::blocked_range<int64_t>;
  tbb::this_task_arena::isolate([&] {
    tbb::parallel_for(Range(0, count), [&](const Range& range) {
      body(range.begin(), range.end());
    });
  });
}

void RunTasks(absl::Span<const int32_t> roots,
              absl::FunctionRef<void(int32_t, Spawn)> task) {
  tbb::this_task_arena::isolate([&] {
    tbb::task_group group;
    const Spawner spawn = {group, task};
    for (const int32_t root : roots.subspan(1)) spawn(root);
    group.run_and_wait([&] { task(roots[0], spawn); });
  });
}

}  // namespace sluice::cpu

// All the threads of the CPU backend, which come from oneTBB.
//
// A thread that waits in one of these functions helps only with the work that
// it waits for, so no step is ever entered in the middle of another.

#ifndef SLUICE_BACKENDS_CPU_WORKERS_H_
#define SLUICE_BACKENDS_CPU_WORKERS_H_

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

namespace sluice::cpu {

// The cores that this process may use.
int AvailableThreads();

class Workers {
 public:
  // `threads` counts the caller of Enter(), and is at most AvailableThreads().
  explicit Workers(int threads);
  ~Workers();

  // Calls `work`, which may use the functions below to reach these threads.
  void Enter(absl::FunctionRef<void()> work);

 private:
  struct Arena;
  std::unique_ptr<Arena> arena_;
};

// From 0, among the workers that this thread has entered.
int CurrentThread();

// Covers [0, count) with calls of body(begin, end) on about `threads` threads.
// With one thread, that is one call on the caller's.
void ParallelFor(int64_t count, int threads,
                 absl::FunctionRef<void(int64_t, int64_t)> body);

// Calls `work`. Each part of a ParallelFor that this thread begins meanwhile is
// given to `around`, on the part's thread, which must call it.
using AroundPart = absl::FunctionRef<void(absl::FunctionRef<void()>)>;
void WatchParts(absl::FunctionRef<void()> work, AroundPart around);

// ParallelFor for work of unknown or uneven cost: idle threads take over parts
// of the range.
void BalancedFor(int64_t count, absl::FunctionRef<void(int64_t, int64_t)> body);

// Calls task(root, spawn) side by side for each root, and task(id, spawn) for
// each spawn(id) that a task makes. Returns when all have finished.
using Spawn = absl::FunctionRef<void(int32_t)>;
void RunTasks(absl::Span<const int32_t> roots,
              absl::FunctionRef<void(int32_t, Spawn)> task);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_WORKERS_H_

// Collects the events of one run from any number of threads.

#ifndef SLUICE_BACKENDS_CPU_TRACER_H_
#define SLUICE_BACKENDS_CPU_TRACER_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "sluice/backends/cpu/workers.h"
#include "sluice/backends/trace.h"

namespace sluice::cpu {

class Tracer {
 public:
  // Unless `on_workers`, the whole run is on one thread.
  Tracer(Trace& trace, bool on_workers)
      : trace_(trace), on_workers_(on_workers) {}

  int64_t Now() const {
    return std::chrono::nanoseconds(Clock::now() - start_).count();
  }

  // The step ends now, on this thread.
  void Record(const std::string& name, int64_t start_ns) {
    const int64_t end_ns = Now();
    const int thread = on_workers_ ? CurrentThread() : 0;
    const std::scoped_lock lock(mutex_);
    if (trace_.events.size() == Trace::kMaxEvents) {
      ++trace_.dropped_events;
    } else {
      trace_.events.push_back({name, start_ns, end_ns, thread});
    }
  }

  // Runs a step, and records it and the parts that other threads take of it.
  void Watch(const std::string& name, absl::FunctionRef<void()> step) {
    const int64_t start_ns = Now();
    const int owner = on_workers_ ? CurrentThread() : 0;
    WatchParts(step, [&](absl::FunctionRef<void()> part) {
      const int64_t part_start_ns = Now();
      part();
      if (CurrentThread() == owner) return;
      Trace::Event event = {name, part_start_ns, Now(), CurrentThread()};
      const std::scoped_lock lock(mutex_);
      if (trace_.parts.size() < Trace::kMaxEvents) {
        trace_.parts.push_back(std::move(event));
      }
    });
    Record(name, start_ns);
  }

  // For the thread that called the session.
  void BeginCollective(int32_t number, const std::string& name) {
    under_way_[number] = {name, Now()};
  }
  void EndCollective(int32_t number) {
    under_way_[number].end_ns = Now();
    if (trace_.collectives.size() < Trace::kMaxEvents)
      trace_.collectives.push_back(under_way_[number]);
  }

 private:
  using Clock = std::chrono::steady_clock;

  Trace& trace_;
  bool on_workers_;
  Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  std::map<int32_t, Trace::Event> under_way_;
};

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_TRACER_H_

#include "sluice/backends/cpu/spin_pool.h"

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>
#include <utility>

#include "hwy/cache_control.h"

namespace sluice::cpu {
namespace {

// Some tens of microseconds of spinning, then some hundreds of giving way to
// any other thread that wants the core.
constexpr int64_t kSpins = 1000;
constexpr int64_t kPatience = kSpins + 1000;

void Pause(int64_t times_before) {
  if (times_before < kSpins) {
    hwy::Pause();
  } else {
    std::this_thread::yield();
  }
}

}  // namespace

void SpinPool::Serve(Slot& slot, int64_t number) {
  for (int64_t waits = 0; waits < kPatience; ++waits) {
    State state = slot.state.load(std::memory_order_relaxed);
    if (state == State::kDismissed) break;
    if (state == State::kOffered &&
        slot.state.compare_exchange_strong(state, State::kTaken)) {
      (*slot.part)(number);
      slot.state.store(State::kIdle, std::memory_order_release);
      waits = 0;
    }
    Pause(waits);
  }
  slot.occupied = false;
}

void SpinPool::Run(int64_t parts, absl::FunctionRef<void(int64_t)> body) {
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure;
  const auto guarded = [&](int64_t i) {
    try {
      body(i);
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  };
  const absl::FunctionRef<void(int64_t)> part = guarded;
  for (int64_t i = 1; i < parts; ++i) {
    Slot& slot = slots_[i - 1];
    slot.part = &part;
    slot.state.store(State::kOffered, std::memory_order_release);
    if (slot.occupied.load(std::memory_order_relaxed)) continue;
    slot.occupied = has_called_ = true;
    helpers_.run([&slot, i] { Serve(slot, i); });
  }
  part(0);
  for (int64_t i = 1; i < parts; ++i) {
    std::atomic<State>& state = slots_[i - 1].state;
    State offered = State::kOffered;
    if (state == offered &&
        state.compare_exchange_strong(offered, State::kIdle)) {
      part(i);
    }
  }
  for (int64_t i = 1, waits = 0; i < parts; ++i) {
    while (slots_[i - 1].state == State::kTaken) Pause(waits++);
  }
  if (failure != nullptr) std::rethrow_exception(failure);
}

void SpinPool::Dismiss() {
  if (!std::exchange(has_called_, false)) return;
  for (Slot& slot : slots_) slot.state = State::kDismissed;
  helpers_.wait();
  for (Slot& slot : slots_) slot.state = State::kIdle;
}

}  // namespace sluice::cpu

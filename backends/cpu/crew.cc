#include "sluice/backends/cpu/crew.h"

#include <atomic>
#include <cstdint>
#include <thread>
#include <utility>

#include "hwy/cache_control.h"

namespace sluice::cpu {
namespace {

// Some tens of microseconds of spinning, then some hundreds of giving way to
// any other thread that wants the core.
constexpr int64_t kSpins = 1000;
constexpr int64_t kPatience = kSpins + 1000;

void Linger(int64_t times_before) {
  if (times_before < kSpins) {
    hwy::Pause();
  } else {
    std::this_thread::yield();
  }
}

}  // namespace

void Crew::Serve(Seat& seat, int64_t number) {
  for (int64_t waits = 0; waits < kPatience; ++waits) {
    State state = seat.state.load(std::memory_order_relaxed);
    if (state == State::kDismissed) break;
    if (state == State::kOffered &&
        seat.state.compare_exchange_strong(state, State::kTaken)) {
      (*seat.part)(number);
      seat.state.store(State::kIdle, std::memory_order_release);
      waits = 0;
    }
    Linger(waits);
  }
  seat.manned = false;
}

void Crew::Run(int64_t parts, absl::FunctionRef<void(int64_t)> part) {
  for (int64_t i = 1; i < parts; ++i) {
    Seat& seat = seats_[i - 1];
    seat.part = &part;
    seat.state.store(State::kOffered, std::memory_order_release);
    if (seat.manned.load(std::memory_order_relaxed)) continue;
    seat.manned = has_called_ = true;
    helpers_.run([&seat, i] { Serve(seat, i); });
  }
  part(0);
  for (int64_t i = 1; i < parts; ++i) {
    std::atomic<State>& state = seats_[i - 1].state;
    State offered = State::kOffered;
    if (state == offered &&
        state.compare_exchange_strong(offered, State::kIdle)) {
      part(i);
    }
  }
  for (int64_t i = 1, waits = 0; i < parts; ++i) {
    while (seats_[i - 1].state == State::kTaken) Linger(waits++);
  }
}

void Crew::Dismiss() {
  if (!std::exchange(has_called_, false)) return;
  for (Seat& seat : seats_) seat.state = State::kDismissed;
  helpers_.wait();
  for (Seat& seat : seats_) seat.state = State::kIdle;
}

}  // namespace sluice::cpu

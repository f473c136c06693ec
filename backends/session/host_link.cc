#include "sluice/backends/session/host_link.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <exception>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "sluice/backends/session/float_mode.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

// The coarse clock is several times cheaper to read. It lags the precise one by
// a few milliseconds, so a deadline is never seen early.
int64_t Nanoseconds(clockid_t clock = CLOCK_MONOTONIC_COARSE) {
  timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// From zero to a century, so that sums cannot overflow.
int64_t Nanoseconds(absl::Duration duration) {
  return absl::ToInt64Nanoseconds(
      std::clamp(duration, absl::ZeroDuration(), absl::Hours(24 * 36525)));
}

collectives::Ballot ConditionBallot(int choice, bool stops = false) {
  return {.occasion = collectives::Occasion::kCondition,
          .choice = choice,
          .subject = "a condition around a collective",
          .number = stops ? 1 : 0};
}

}  // namespace

absl::Status HostLink::Open(absl::Span<const HostStream> streams,
                            bool is_one_step) {
  is_one_step_ = is_one_step;
  channels_.reserve(streams.size());
  for (const HostStream& stream : streams) {
    absl::StatusOr<Array> item = Array::Zeros(stream.type);
    if (!item.ok()) {
      return Annotate(item.status(), "stream ", Quoted(stream.name));
    }
    positions_[stream.name] = static_cast<int>(channels_.size());
    channels_.push_back({stream, *std::move(item)});
  }
  return absl::OkStatus();
}

template <typename Stream>
absl::Status HostLink::Connect(const std::vector<Stream>& given,
                               const Stream* Channel::* end) {
  constexpr bool kIsInput = std::is_same_v<Stream, InputStream>;
  constexpr std::string_view kRole =
      kIsInput ? "input stream " : "output stream ";
  for (const Stream& stream : given) {
    const auto found = positions_.find(stream.name);
    if (found == positions_.end() ||
        channels_[found->second].stream.is_input != kIsInput) {
      return InvalidArgument("the program has no ", kRole, Quoted(stream.name));
    }
    if (std::exchange(channels_[found->second].*end, &stream) != nullptr) {
      return InvalidArgument(kRole, Quoted(stream.name), " is given twice");
    }
  }
  for (const Channel& channel : channels_) {
    if (channel.stream.is_input != kIsInput) continue;
    if (channel.*end == nullptr || !(channel.*end)->callback) {
      return InvalidArgument(kRole, Quoted(channel.stream.name), " (",
                             channel.stream.type, ") has no callback");
    }
  }
  return absl::OkStatus();
}

void HostLink::Disconnect() {
  for (Channel& channel : channels_) {
    channel.input = nullptr;
    channel.output = nullptr;
  }
}

absl::Status HostLink::Begin(const RunOptions& options) {
  Disconnect();
  SLUICE_RETURN_IF_ERROR(Connect(options.input_streams, &Channel::input));
  SLUICE_RETURN_IF_ERROR(Connect(options.output_streams, &Channel::output));
  cancel_ = options.cancel;
  was_cancelled_.store(cancel_ != nullptr && *cancel_,
                       std::memory_order_relaxed);
  if (was_cancelled_) return StopReason();
  deadline_ = kNever;
  if (options.deadline != absl::InfiniteFuture()) {
    const int64_t left = Nanoseconds(options.deadline - absl::Now());
    if (left == 0) return StopReason();
    deadline_ = Nanoseconds(CLOCK_MONOTONIC) + left;
  }
  is_watched_ = cancel_ != nullptr || deadline_ != kNever || !channels_.empty();
  grace_ = options.grace;
  trace_ = options.trace;
  stopped_at_.store(kNever, std::memory_order_relaxed);
  for (auto& stopped : stopped_)
    stopped.store(false, std::memory_order_relaxed);
  gave_zeros_ = follows_peers_ = false;
  peers_state_ = VariableState::kWholeRun;
  return absl::OkStatus();
}

absl::Status HostLink::Meet(collectives::Peers& peers,
                            collectives::Ballot ballot) {
  ballot.number = trace_ != nullptr ? 1 : 0;
  SLUICE_ASSIGN_OR_RETURN(const int64_t traces, peers.Agree(ballot));
  is_traced_anywhere_ = traces > 0;
  peers_ = &peers;
  is_watched_ = true;
  return absl::OkStatus();
}

absl::Status HostLink::AgreeOnBranch(std::string_view step, int branch) {
  return Annotate(peers_->Agree(ConditionBallot(branch)).status(),
                  Quoted(step));
}

// A stop is voted on first, so that no replica takes items for nothing.
absl::StatusOr<bool> HostLink::AgreeOnPass(std::string_view step,
                                           LoopLevel level, bool is_due,
                                           bool has_feeds,
                                           absl::FunctionRef<bool()> feed) {
  SLUICE_ASSIGN_OR_RETURN(
      const bool goes_on,
      VoteOnPass(step, level, is_due, is_due && AllowsPass(level)));
  return goes_on && has_feeds ? VoteOnPass(step, level, true, feed()) : goes_on;
}

absl::StatusOr<bool> HostLink::VoteOnPass(std::string_view step,
                                          LoopLevel level, bool is_due,
                                          bool is_allowed) {
  const absl::StatusOr<int64_t> stops =
      peers_->Agree(ConditionBallot(is_due ? 1 : 0, is_due && !is_allowed));
  if (!stops.ok()) return Annotate(stops.status(), Quoted(step));
  if (*stops == 0) return is_due;
  NoteStopped(level);
  if (stopped_at_ == kNever) {
    follows_peers_ = true;
    stopped_at_ = Nanoseconds();
  }
  return false;
}

absl::Status HostLink::End(const absl::Status& failure) {
  is_watched_ = false;
  trace_ = nullptr;
  absl::Status status = failure;
  status.Update(std::exchange(failure_, absl::OkStatus()));
  if (status.ok() && state() != VariableState::kWholeRun && !follows_peers_)
    status = StopReason();
  collectives::Peers* peers = std::exchange(peers_, nullptr);
  if (peers == nullptr) return status;
  if (!failure.ok()) {
    peers->Unwind(failure);
    return status;
  }
  const absl::StatusOr<collectives::Tally> tally =
      peers->Vote({.occasion = collectives::Occasion::kEndOfRun,
                   .number = static_cast<int>(state()),
                   .failure = status});
  peers_state_ = tally.ok() ? static_cast<VariableState>(tally->highest_number)
                            : VariableState::kUndefined;
  status.Update(tally.ok() ? tally->failure : tally.status());
  return status;
}

absl::Status HostLink::StopReason() const {
  return was_cancelled_
             ? absl::CancelledError("the run was cancelled")
             : absl::DeadlineExceededError("the run passed its deadline");
}

VariableState HostLink::state() const {
  using enum VariableState;
  const auto has_stopped = [&](LoopLevel level) -> bool {
    return stopped_[static_cast<int>(level)];
  };
  return std::max(peers_state_, gave_zeros_ ? kUndefined
                                : has_stopped(LoopLevel::kInner)
                                    ? kWholeInnerPasses
                                : has_stopped(LoopLevel::kOuter) ? kWholePasses
                                                                 : kWholeRun);
}

bool HostLink::Poll(LoopLevel level) {
  int64_t stopped_at = stopped_at_.load(std::memory_order_relaxed);
  if (stopped_at == kNever) [[likely]] {
    if (cancel_ != nullptr && cancel_->load(std::memory_order_relaxed)) {
      was_cancelled_ = true;
    } else if (deadline_ == kNever || Nanoseconds() < deadline_) {
      return false;
    }
    stopped_at_ = stopped_at = Nanoseconds();
  }
  // After zeros there is nothing left that a grace could save.
  return (level == LoopLevel::kOuter && !is_one_step_) || gave_zeros_ ||
         Nanoseconds() - stopped_at >= Nanoseconds(grace_);
}

void HostLink::NoteStopped(LoopLevel level) {
  stopped_[static_cast<int>(is_one_step_ ? LoopLevel::kInner : level)] = true;
}

void HostLink::Fail(Channel& channel, absl::Status status) {
  channel.input = nullptr;
  channel.output = nullptr;
  failure_.Update(std::move(status));
  if (stopped_at_ == kNever) stopped_at_ = Nanoseconds();
}

// An exception waits for the end of the run. Unwinding at once would cut a pass
// in half, and leave a GPU waiting for its answer.
absl::Status HostLink::CallBack(const auto& callback, Array& item) {
  const DefaultFloatMode mode;  // The callback may change it.
  try {
    return callback(item);
  } catch (...) {
    const std::exception_ptr thrown = std::current_exception();
    if (thrown == nullptr) throw;  // The thread is being cancelled.
    if (exception_ == nullptr) exception_ = thrown;
    return absl::AbortedError("a stream's callback threw an exception");
  }
}

void HostLink::Send(int stream, const std::byte* item) {
  Channel& channel = channels_[stream];
  if (channel.output == nullptr) return;
  const absl::Span<std::byte> bytes = channel.item.mutable_bytes();
  std::copy_n(item, bytes.size(), bytes.data());
  absl::Status status = CallBack(channel.output->callback, channel.item);
  if (!status.ok()) Fail(channel, std::move(status));
}

bool HostLink::Fetch(Channel& channel, std::byte* item) {
  if (channel.input == nullptr) return false;
  const TensorType& type = channel.stream.type;
  const auto fits = [&] {
    return channel.item.type() == type &&
           (channel.item.bytes().data() != nullptr || type.byte_size() == 0);
  };
  absl::Status status;
  if (!fits()) {  // An earlier run's callback replaced it, or moved it away.
    absl::StatusOr<Array> fresh = Array::Zeros(type);
    status = fresh.status();
    if (fresh.ok()) channel.item = *std::move(fresh);
  }
  if (status.ok()) status = CallBack(channel.input->callback, channel.item);
  if (status.ok() && !fits()) {
    status = InvalidArgument("input stream ", Quoted(channel.stream.name),
                             " must give ", type, ", but gave ",
                             channel.item.type());
  }
  if (!status.ok()) {
    Fail(channel, std::move(status));
    return false;
  }
  std::ranges::copy(channel.item.bytes(), item);
  return true;
}

void HostLink::Receive(int stream, std::byte* item) {
  Channel& channel = channels_[stream];
  if (Fetch(channel, item)) return;
  std::fill_n(item, channel.stream.type.byte_size(), std::byte{0});
  gave_zeros_ = true;
  Disconnect();  // The host is not to see what is computed from them.
}

bool HostLink::Feed(int stream, std::byte* item, LoopLevel level) {
  if (Fetch(channels_[stream], item)) return true;
  NoteStopped(level);
  return false;
}

}  // namespace sluice

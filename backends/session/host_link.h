// The host's side of a session's runs, which both devices share: it calls the
// streams' callbacks, decides when loops must stop, and keeps the outcome.
//
// A run that goes well allocates nothing here.

#ifndef SLUICE_BACKENDS_SESSION_HOST_LINK_H_
#define SLUICE_BACKENDS_SESSION_HOST_LINK_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "sluice/backends/run_options.h"
#include "sluice/backends/trace.h"
#include "sluice/ir/array.h"
#include "sluice/ir/streams.h"

namespace sluice {

// A loop is inner if it lies inside another. Stopping reaches the outer first.
enum class LoopLevel : uint8_t { kOuter, kInner };
inline constexpr int kLoopLevels = 2;

class HostLink {
 public:
  // For the session.

  // Allocates an item for each stream. Steps name streams by these positions.
  // If a run `is_one_step`, its outer loops stop as inner ones do.
  absl::Status Open(absl::Span<const HostStream> streams, bool is_one_step);
  // Refuses options that do not fit the streams, and a run that is stopped
  // already. `options` must last until End.
  absl::Status Begin(const RunOptions& options);
  // Why the run did not do all of its work, if it did not.
  absl::Status End();
  VariableState state() const;
  // What a callback threw, if one did. The run has taken that as its failure.
  std::exception_ptr TakeException() { return std::exchange(exception_, {}); }

  // For any thread of the run.

  Trace* trace() const { return trace_; }
  // Whether anything at all can stop this run.
  bool is_watched() const { return is_watched_; }
  bool Stops(LoopLevel level) { return is_watched_ && Poll(level); }
  // Records that a loop has left out a pass.
  void NoteStopped(LoopLevel level);
  // For a loop that is due another pass. Records a refusal.
  bool AllowsPass(LoopLevel level) {
    if (!Stops(level)) [[likely]] {
      return true;
    }
    NoteStopped(level);
    return false;
  }

  // For the thread that called Begin.

  void Send(int stream, const std::byte* item);
  // Gives zeros if there is no item.
  void Receive(int stream, std::byte* item);
  // Receives for a pass that has yet to begin. False if it must not.
  bool Feed(int stream, std::byte* item, LoopLevel level);

 private:
  static constexpr int64_t kNever = INT64_MAX;

  struct Channel {
    HostStream stream;
    Array item;
    // In this run. At most one is set, and neither once its callback has
    // failed.
    const InputStream* input = nullptr;
    const OutputStream* output = nullptr;
  };

  template <typename Stream>
  absl::Status Connect(const std::vector<Stream>& given,
                       const Stream* Channel::* end);
  void Disconnect();
  bool Poll(LoopLevel level);
  absl::Status CallBack(const auto& callback, Array& item);
  bool Fetch(Channel& channel, std::byte* item);
  void Fail(Channel& channel, absl::Status status);
  absl::Status StopReason() const;

  std::vector<Channel> channels_;
  absl::flat_hash_map<std::string, int> positions_;
  bool is_one_step_ = false;

  Trace* trace_ = nullptr;
  bool is_watched_ = false;
  const std::atomic<bool>* cancel_ = nullptr;
  // Nanoseconds of the monotonic clock.
  int64_t deadline_ = kNever;
  int64_t grace_ = 0;
  std::atomic<int64_t> stopped_at_ = kNever;

  absl::Status failure_;  // The first callback's to fail.
  std::exception_ptr exception_;
  std::atomic<bool> was_cancelled_ = false;
  std::atomic<bool> stopped_[kLoopLevels] = {};
  bool gave_zeros_ = false;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_HOST_LINK_H_

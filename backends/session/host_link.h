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
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/collectives/peers.h"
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
  // For a run with collectives, after Begin: goes on only if all replicas do.
  absl::Status Meet(collectives::Peers& peers, collectives::Ballot ballot);
  // Why the run did not do all of its work, here or on another replica, if it
  // did not. `failure` is the device's.
  absl::Status End(const absl::Status& failure = absl::OkStatus());
  // After End, the worst of all replicas'.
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

  // Null unless the run has collectives.
  collectives::Peers* peers() const { return peers_; }
  bool is_traced_anywhere() const { return is_traced_anywhere_; }
  // For the branches and loops that have a collective inside. `step` names one.
  absl::Status AgreeOnBranch(std::string_view step, int branch);
  // Whether all replicas make a pass. `feed` receives its items, if it has any.
  absl::StatusOr<bool> AgreeOnPass(std::string_view step, LoopLevel level,
                                   bool is_due, bool has_feeds,
                                   absl::FunctionRef<bool()> feed);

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
  absl::StatusOr<bool> VoteOnPass(std::string_view step, LoopLevel level,
                                  bool is_due, bool is_allowed);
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
  std::atomic<int64_t> stopped_at_ = kNever;
  absl::Duration grace_;

  absl::Status failure_;  // The first callback's to fail.
  std::exception_ptr exception_;
  std::atomic<bool> was_cancelled_ = false;
  std::atomic<bool> stopped_[kLoopLevels] = {};
  bool gave_zeros_ = false;

  collectives::Peers* peers_ = nullptr;
  bool is_traced_anywhere_ = false;
  bool follows_peers_ = false;  // Another replica stopped before this one did.
  VariableState peers_state_ = VariableState::kWholeRun;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_HOST_LINK_H_

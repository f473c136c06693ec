#include "sluice/backends/cuda/launching/stream.h"

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <variant>

#include "absl/functional/overload.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/driver/queue.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/backends/trace.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

class Walker {
 public:
  Walker(const Bases& bases, Queue& queue, Mailbox& mailbox, HostLink& host,
         Trace* trace, const RunStretch& run_stretch)
      : bases_(bases),
        queue_(queue),
        mailbox_(mailbox),
        host_(host),
        trace_(trace),
        run_stretch_(run_stretch) {}

  absl::Status Run(const Routine& routine) {
    for (const Command& command : routine) {
      SLUICE_RETURN_IF_ERROR(
          command.Blame(trace_ != nullptr ? RunTraced(command) : Run(command)));
    }
    return absl::OkStatus();
  }

 private:
  using Clock = std::chrono::steady_clock;

  int64_t Now() const {
    return std::chrono::nanoseconds(Clock::now() - start_).count();
  }

  absl::Status RunTraced(const Command& command) {
    if (command.is_barrier() || std::holds_alternative<Stretch>(command.action))
      return Run(command);
    const size_t event = trace_->events.size();
    const bool kept = event < Trace::kMaxEvents;
    if (kept) {
      trace_->events.push_back({.name = command.name, .start_ns = Now()});
    } else {
      ++trace_->dropped_events;
    }
    SLUICE_RETURN_IF_ERROR(Run(command));
    SLUICE_RETURN_IF_ERROR(queue_.Wait());
    if (!kept) return absl::OkStatus();
    trace_->events[event].end_ns = Now();
    if (command.communicates &&
        std::holds_alternative<LibraryCall>(command.action))
      trace_->collectives.push_back(trace_->events[event]);
    return absl::OkStatus();
  }

  absl::Status Run(const Command& command) {
    const auto walk = [&](const Routine& routine) { return Run(routine); };
    return std::visit(
        absl::Overload{
            [&](const Branch& branch) { return Do(branch, command); },
            [&](const Loop& loop) { return Do(loop, command); },
            [&](const Stretch& /*stretch*/) {
              return run_stretch_(command, walk);
            },
            [&](const auto& action) { return Do(action); }},
        command.action);
  }

  absl::Status Do(const KernelCalls& calls) {
    for (const KernelCall& call : calls) {
      Arguments arguments(call, bases_);
      SLUICE_RETURN_IF_ERROR(queue_.gpu().driver().LaunchKernel(
          call.function->handle, call.blocks, 1, 1, call.threads, 1, 1, 0,
          queue_.stream(), arguments.addresses(), nullptr));
    }
    return absl::OkStatus();
  }

  absl::Status Do(const LibraryCall& call) {
    return call.Enqueue(bases_, queue_.stream());
  }

  absl::Status Do(const HostCopy& copy) {
    return queue_.gpu().driver().MemcpyAsync(Resolve(bases_, copy.destination),
                                             Resolve(bases_, copy.source),
                                             copy.bytes, queue_.stream());
  }

  absl::Status Do(const Transfer& transfer) {
    SLUICE_RETURN_IF_ERROR(Do(transfer.before));
    SLUICE_RETURN_IF_ERROR(queue_.Wait());
    mailbox_.Serve(transfer.request, host_);
    return Do(transfer.after);
  }

  absl::Status Do(const Branch& branch, const Command& command) {
    std::array<std::byte, sizeof(int32_t)> selector = {};
    SLUICE_RETURN_IF_ERROR(
        Read(branch.selector,
             {selector.data(), branch.is_switch ? selector.size() : 1}));
    const int chosen =
        lowering::ChosenBranch(selector.data(), branch.is_switch,
                               static_cast<int>(branch.routines.size()));
    if (command.communicates)
      SLUICE_RETURN_IF_ERROR(host_.AgreeOnBranch(command.name, chosen));
    return Run(branch.routines[chosen]);
  }

  absl::Status DoSlices(const Loop& loop) {
    for (uint64_t number = 0; number < loop.max_trips; ++number) {
      SLUICE_RETURN_IF_ERROR(
          Do(KernelCalls{{.function = loop.numbers_slice,
                          .parameters = {{loop.counter}, {number}}}}));
      SLUICE_RETURN_IF_ERROR(Run(loop.body));
    }
    return absl::OkStatus();
  }

  absl::Status Do(const Loop& loop, const Command& command) {
    if (loop.numbers_slice != nullptr) return DoSlices(loop);
    for (int64_t trips = 0; trips != loop.max_trips; ++trips) {
      bool is_due = true;
      if (loop.condition.has_value()) {
        SLUICE_ASSIGN_OR_RETURN(is_due, Test(*loop.condition));
      } else if (host_.is_watched()) {
        // Passes that are queued can no longer be stopped.
        SLUICE_RETURN_IF_ERROR(queue_.Wait());
      }
      const bool has_feeds = loop.feed.request != 0;
      const auto feed = [&] {
        return !has_feeds || mailbox_.Serve(loop.feed.request, host_);
      };
      SLUICE_ASSIGN_OR_RETURN(
          const bool is_allowed,
          command.communicates
              ? host_.AgreeOnPass(command.name, loop.level, is_due, has_feeds,
                                  feed)
              : is_due&& host_.AllowsPass(loop.level) && feed());
      if (!is_allowed) break;
      SLUICE_RETURN_IF_ERROR(Do(loop.feed.after));
      SLUICE_RETURN_IF_ERROR(Run(loop.body));
    }
    return absl::OkStatus();
  }

  absl::Status Read(lowering::Address from, absl::Span<std::byte> to) {
    SLUICE_RETURN_IF_ERROR(queue_.Download(Resolve(bases_, from), to));
    return queue_.Wait();
  }

  absl::StatusOr<bool> Test(lowering::Address condition) {
    std::byte value = {};
    SLUICE_RETURN_IF_ERROR(Read(condition, {&value, 1}));
    return value != std::byte{0};
  }

  const Bases& bases_;
  Queue& queue_;
  Mailbox& mailbox_;
  HostLink& host_;
  Trace* trace_;
  const RunStretch& run_stretch_;
  const Clock::time_point start_ = Clock::now();
};

}  // namespace

absl::Status RunOnStream(const Routine& routine, const Bases& bases,
                         Queue& queue, Mailbox& mailbox, HostLink& host,
                         Trace* trace, const RunStretch& run_stretch) {
  // The first command is not to be charged for the inputs' copies.
  if (trace != nullptr) SLUICE_RETURN_IF_ERROR(queue.Wait());
  return Walker(bases, queue, mailbox, host, trace, run_stretch).Run(routine);
}

}  // namespace sluice::cuda

#include "sluice/backends/cuda/launching/stretch_launchers.h"

#include <variant>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/launching/stream.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {

absl::Status StretchLaunchers::Run(const Bases& bases, Queue& queue,
                                   Mailbox& mailbox, HostLink& host) {
  collectives::Peers& peers = *host.peers();
  SLUICE_RETURN_IF_ERROR(collectives_.Connect(peers));
  collectives::Watchdog& watchdog =
      watchdog_ ? *watchdog_ : watchdog_.emplace(peers.timeout());
  const auto launch = [&](const Stretch& stretch, WalkRoutine walk) {
    // NCCL wants all replicas to use a graph, or none.
    if (host.is_traced_anywhere()) return walk(stretch.forms.on_stream);
    const auto [found, is_new] =
        launchers_.try_emplace(&stretch, queue.gpu(), stretch.forms);
    Launcher& launcher = found->second;
    if (is_new) {
      SLUICE_RETURN_IF_ERROR(launcher.Prepare(
          bases, dot_prefix_.empty()
                     ? ""
                     : absl::StrCat(dot_prefix_, launchers_.size(), ".dot")));
    }
    return launcher.Launch(bases, queue, mailbox, host);
  };
  const auto run_stretch = [&](const Command& command, WalkRoutine walk) {
    const Stretch& stretch = std::get<Stretch>(command.action);
    if (!command.communicates) return launch(stretch, walk);
    // Earlier work is not to count against the timeout.
    SLUICE_RETURN_IF_ERROR(queue.Wait());
    return collectives_.Watching(watchdog, [&] {
      SLUICE_RETURN_IF_ERROR(launch(stretch, walk));
      return queue.Wait();
    });
  };
  return RunOnStream(routine_, bases, queue, mailbox, host, host.trace(),
                     run_stretch);
}

}  // namespace sluice::cuda

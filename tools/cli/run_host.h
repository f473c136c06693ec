// The tool as the host of a run: it serves streams from files, and stops the
// run at Ctrl-C or at the time limit.

#ifndef SLUICE_TOOLS_CLI_RUN_HOST_H_
#define SLUICE_TOOLS_CLI_RUN_HOST_H_

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/session.h"
#include "sluice/ir/program.h"
#include "sluice/ir/streams.h"
#include "sluice/tools/cli/commands.h"

namespace sluice::cli {

class RunHost {
 public:
  using MakeUp = absl::FunctionRef<absl::StatusOr<Array>(const TensorType&)>;

  RunHost() = default;
  RunHost(const RunHost&) = delete;
  RunHost& operator=(const RunHost&) = delete;
  ~RunHost();

  // Each input stream needs a file, whose leading axis it goes along once. What
  // is sent is kept.
  absl::Status ServeOnce(const Program& program, const Flags& flags);
  // A file starts over when it ends, a stream without one repeats an item from
  // `make_up`, and what is sent is dropped.
  absl::Status ServeForEver(const Program& program, const Flags& flags,
                            MakeUp make_up);

  // Starts the clock, and takes over the first Ctrl-C until this is destroyed.
  void Watch(const Flags& flags);
  // An error after Ctrl-C, which a run with no loop to stop does not notice.
  absl::Status CheckUninterrupted() const;

  RunOptions options(Trace* trace = nullptr) const;
  // The items of each output stream, along a new leading axis.
  absl::StatusOr<std::vector<NamedArray>> Sent() const;

 private:
  struct Kept {
    HostStream stream;
    int64_t count = 0;
    std::vector<std::byte> bytes;
  };

  absl::Status Serve(const Program& program, const Flags& flags,
                     const MakeUp* make_up);

  RunOptions options_;
  std::deque<Kept> kept_;
  struct sigaction previous_action_ = {};
};

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_RUN_HOST_H_

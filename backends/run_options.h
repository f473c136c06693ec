// How one run talks to the host: its streams, what may stop it, and its trace.
//
// A run that is stopped is not cut off. Its loops make no further pass, and all
// else runs to its end, so the variables hold what the program would have left
// with fewer passes.

#ifndef SLUICE_BACKENDS_RUN_OPTIONS_H_
#define SLUICE_BACKENDS_RUN_OPTIONS_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "sluice/backends/trace.h"
#include "sluice/ir/array.h"
#include "sluice/ir/program_family.h"

namespace sluice {

// Callbacks run one at a time, in the program's order, on the thread that
// called Run. One that returns an error is not called again; it stops the run,
// which returns that status.

// Serves Builder::Receive. `item` has the stream's type and unspecified
// contents: fill it, or assign it an array of that type.
struct InputStream {
  std::string name;
  std::function<absl::Status(Array& item)> callback;
};

// Serves Builder::Send. A copy of `item` keeps its value.
struct OutputStream {
  std::string name;
  std::function<absl::Status(const Array& item)> callback;
};

struct RunOptions {
  // Each of the program's streams once, in any order.
  std::vector<InputStream> input_streams;
  std::vector<OutputStream> output_streams;

  // Setting the flag, from any thread or a signal handler, stops the run with
  // kCancelled. It must stay set until the run returns.
  const std::atomic<bool>* cancel = nullptr;
  // Stops the run with kDeadlineExceeded.
  absl::Time deadline = absl::InfiniteFuture();
  // After a stop, how long loops inside other loops go on, so that the pass
  // around them can finish.
  absl::Duration grace = absl::Seconds(1);

  // Receives the times of the steps.
  Trace* trace = nullptr;

  // One of Program::entry_points. If it is empty, the program itself runs.
  std::string entry_point = {};

  // For a ProgramFamily: the sizes that no input shows. One that is not here
  // either is its lower bound, or else 1.
  Sizes sizes = {};
};

// What a run left in the variables, from best to worst.
enum class VariableState : uint8_t {
  // No loop ended early.
  kWholeRun,
  // Outermost loops ended early, and every pass that began is complete.
  kWholePasses,
  // A loop inside another loop ended early too, between two of its passes.
  kWholeInnerPasses,
  // A Receive had no item to give, or the device failed.
  kUndefined,
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_RUN_OPTIONS_H_

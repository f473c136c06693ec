// Small programs that between them use every part of a backend, run on a device
// and on the CPU.

#ifndef SLUICE_TOOLS_CLI_DEVICE_CHECK_H_
#define SLUICE_TOOLS_CLI_DEVICE_CHECK_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/session.h"
#include "sluice/ir/program.h"

namespace sluice::cli {

struct Comparison {
  std::string name;
  absl::Status status;  // Why the device failed, or where it differs.
};

std::vector<Comparison> CompareWithCpu(
    absl::FunctionRef<absl::StatusOr<Session>(const Program&)> create);

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_DEVICE_CHECK_H_

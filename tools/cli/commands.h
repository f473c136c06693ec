// The commands of the sluice tool.
//
// Each is a function from the parsed flags to what it prints. To add a command
// or a flag, declare it here and describe it in command_line.cc.

#ifndef SLUICE_TOOLS_CLI_COMMANDS_H_
#define SLUICE_TOOLS_CLI_COMMANDS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "sluice/backends/runtime.h"
#include "sluice/backends/session_options.h"
#include "sluice/transforms/narrow/narrow_weights.h"

namespace sluice::cli {

struct Flags {
  std::string file;
  std::map<std::string, int64_t> dims;
  bool f16_products = false;
  uint64_t seed = 0;
  std::string entry_point;
  std::map<std::string, std::string> inputs;   // Paths, by name.
  std::map<std::string, std::string> streams;  // Likewise.
  absl::Duration timeout = absl::InfiniteDuration();
  SessionOptions session;
  bool device_given = false;
  RuntimeOptions runtime;

  bool json = false;
  bool ir = false;
  bool explain = false;
  bool curve = false;
  bool check = false;
  std::optional<WeightFormat> weights;
  std::string output;
  std::string output_dir;
  std::string dump_dir;
  std::string trace;
  std::optional<int> runs;
  int warmup = 3;
  int steps = 10;

  // Tells the user of something beside the result, in one line.
  std::function<void(std::string_view)> note = [](std::string_view) {};
};

using Command = absl::StatusOr<std::string>(const Flags& flags);

Command InspectCommand;
Command VerifyCommand;
Command ConvertCommand;
Command ScheduleCommand;
Command ViewCommand;
Command PackCommand;
Command RunCommand;
Command BenchCommand;
Command DevicesCommand;

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_COMMANDS_H_

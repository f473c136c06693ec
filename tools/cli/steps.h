// Where a run's time goes: as a trace file, and as a table of steps.

#ifndef SLUICE_TOOLS_CLI_STEPS_H_
#define SLUICE_TOOLS_CLI_STEPS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "sluice/backends/trace.h"
#include "sluice/tools/cli/json.h"

namespace sluice::cli {

// In the Trace Event Format, which Chrome and Perfetto open.
absl::Status WriteTrace(const Trace& trace, const std::string& path);

// Adds up traces by the steps' names. A branch or a loop gets only the time
// that its thread spends outside the steps of its body.
class StepTable {
 public:
  void Add(const Trace& trace);
  int runs() const { return runs_; }

  // The `count` slowest steps, with figures for one run.
  Json ToJson(int count) const;
  std::string ToText(int count) const;

 private:
  struct Total {
    int64_t ns = 0;
    int64_t calls = 0;
  };
  struct Line {
    std::string name;
    double ms;
    double share;
    double calls;
  };

  std::vector<Line> Slowest(int count) const;

  absl::flat_hash_map<std::string, Total> totals_;
  int runs_ = 0;
  bool is_partial_ = false;
};

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_STEPS_H_

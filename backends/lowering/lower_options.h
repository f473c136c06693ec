// How to lower a program, and how its stages are watched.

#ifndef SLUICE_BACKENDS_LOWERING_LOWER_OPTIONS_H_
#define SLUICE_BACKENDS_LOWERING_LOWER_OPTIONS_H_

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "sluice/backends/lowering/replicas/replication.h"
#include "sluice/ir/errors.h"
#include "sluice/scheduler/problem.h"

namespace sluice::lowering {

inline constexpr std::array<std::string_view, 5> kStageNames = {
    "transforms", "graph", "select", "memory", "plan"};

struct LowerOptions {
  scheduler::Effort effort = scheduler::Effort::kDefault;
  // As SessionOptions::memory_budget.
  std::optional<int64_t> memory_budget;
  // Also fills in MemoryReport::explanation and the plan's timelines.
  bool explain = false;
  // Checks what each stage gives. That finds only faults in lowering itself.
  bool verify = false;
  // As in SessionOptions.
  bool allow_splitting = true;
  std::optional<int64_t> total_memory;
  // For one of many plans, whose planning a run waits for: the searches for an
  // order and a packing end early.
  bool is_brief = false;
  Replication replication = {};

  // Gets the text of each of kStageNames. A stage that runs again under a
  // budget comes again.
  std::function<void(std::string_view stage, std::string text)> dump;
};

enum class Stage : uint8_t { kTransforms, kGraph, kSelect, kMemory, kPlan };

// Dumps and verifies what a stage has given, as far as `options` ask.
absl::Status Inspect(Stage which, const auto& result,
                     const LowerOptions& options) {
  const std::string_view stage = kStageNames[static_cast<int>(which)];
  if (options.dump) options.dump(stage, ToText(result));
  if (!options.verify) return absl::OkStatus();
  return Annotate(Verify(result), "after the ", stage, " stage");
}

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_LOWER_OPTIONS_H_

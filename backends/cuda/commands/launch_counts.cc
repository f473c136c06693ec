#include "sluice/backends/cuda/commands/launch_counts.h"

#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/commands/translate.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

LaunchCounts Count(std::string name, Routine& routine) {
  LaunchCounts counts = {std::move(name)};
  ForEachCommand(routine, [&](Command& command) {
    if (const auto* calls = std::get_if<KernelCalls>(&command.action)) {
      counts.kernels += std::ssize(*calls);
    } else if (std::holds_alternative<LibraryCall>(command.action)) {
      ++counts.library_calls;
    } else if (!command.bodies().empty()) {
      ++counts.conditional_nodes;
    }
  });
  return counts;
}

}  // namespace

absl::StatusOr<std::vector<LaunchCounts>> CountLaunches(
    const lowering::Plan& plan, const ChipTarget& target) {
  const auto no_algorithm = [](const lowering::Work&) {
    return std::shared_ptr<Algorithm>();
  };
  SLUICE_ASSIGN_OR_RETURN(Translation translation,
                          Translate(plan, target, no_algorithm));
  std::vector<LaunchCounts> counts = {Count("", translation.run.in_graph)};
  ForEachCommand(translation.run.in_graph, [&](Command& command) {
    if (auto* loop = std::get_if<Loop>(&command.action)) {
      counts.push_back(Count(command.name, loop->body));
    }
  });
  return counts;
}

}  // namespace sluice::cuda

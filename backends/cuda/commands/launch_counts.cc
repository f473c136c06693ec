#include "sluice/backends/cuda/commands/launch_counts.h"

#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/commands/translate.h"
#include "sluice/backends/lowering/plan/communication.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

// As ForEachCommand, but of a stretch only what its graph holds.
void ForEachLaunched(Routine& routine,
                     absl::FunctionRef<void(Command&)> visit) {
  for (Command& command : routine) {
    if (auto* stretch = std::get_if<Stretch>(&command.action)) {
      ForEachCommand(stretch->forms.in_graph, visit);
      continue;
    }
    visit(command);
    for (Routine* body : command.bodies()) ForEachLaunched(*body, visit);
  }
}

LaunchCounts Count(std::string name, Routine& routine) {
  LaunchCounts counts = {std::move(name)};
  ForEachLaunched(routine, [&](Command& command) {
    if (const auto* calls = std::get_if<KernelCalls>(&command.action)) {
      counts.kernels += std::ssize(*calls);
    } else if (std::holds_alternative<LibraryCall>(command.action)) {
      ++counts.library_calls;
    } else if (!command.bodies().empty() && !command.communicates) {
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
  Routine& run = Communicates(plan.run) ? translation.run.on_stream
                                        : translation.run.in_graph;
  std::vector<LaunchCounts> counts = {Count("", run)};
  ForEachLaunched(run, [&](Command& command) {
    if (auto* loop = std::get_if<Loop>(&command.action)) {
      counts.push_back(Count(command.name, loop->body));
    }
  });
  return counts;
}

}  // namespace sluice::cuda

// Sluice's side of recomputation.py: a training step without a memory budget
// and within shares of that arena. Prints a JSON object on a line for each.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <utility>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/status_macros.h"
#include "sluice/sluice.h"
#include "sluice/tools/benchmarks/training_programs.h"

namespace sluice::benchmarks {
namespace {

using Clock = std::chrono::steady_clock;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

struct Trial {
  MemoryReport memory;
  double plan_seconds = 0;
  std::vector<double> step_seconds;
};

bool HaveTheSameVariables(Session& a, Session& b) {
  return std::ranges::all_of(a.variables(), [&](const NamedType& variable) {
    return a.ReadVariable(variable.name).value() ==
           b.ReadVariable(variable.name).value();
  });
}

absl::Status Compare(const absl::StatusOr<Program>& program,
                     SessionOptions options, const std::vector<double>& shares,
                     int steps) {
  SLUICE_RETURN_IF_ERROR(program.status());
  std::vector<Trial> trials(1 + shares.size());
  std::vector<Session> sessions;
  for (int i = 0; i < trials.size(); ++i) {
    if (i > 0) {
      options.memory_budget = static_cast<int64_t>(
          shares[i - 1] * static_cast<double>(trials[0].memory.arena_bytes));
    }
    const Clock::time_point start = Clock::now();
    SLUICE_ASSIGN_OR_RETURN(trials[i].memory,
                            Session::PlanMemory(*program, options));
    trials[i].plan_seconds = SecondsSince(start);
    if (steps <= 0) continue;
    SLUICE_ASSIGN_OR_RETURN(Session session,
                            Session::Create(*program, options));
    sessions.push_back(std::move(session));
  }
  // They take turns, so that they meet the same noise.
  for (int step = 0; step < steps; ++step) {
    const std::vector<NamedArray> batch = RandomBatch(*program, 10, step);
    for (int i = 0; i < trials.size(); ++i) {
      const Clock::time_point start = Clock::now();
      SLUICE_RETURN_IF_ERROR(sessions[i].Run(batch).status());
      trials[i].step_seconds.push_back(SecondsSince(start));
    }
  }
  for (int i = 0; i < trials.size(); ++i) {
    const Trial& trial = trials[i];
    absl::PrintF(
        "{\"bytes\": %d, \"recomputed\": %d, \"estimate\": %.3f, "
        "\"plan_seconds\": %.3f, \"seconds\": [%s], \"identical\": %v}\n",
        trial.memory.arena_bytes, trial.memory.recomputed.size(),
        1 + trial.memory.recomputation_cost, trial.plan_seconds,
        absl::StrJoin(trial.step_seconds, ","),
        steps <= 0 || HaveTheSameVariables(sessions[0], sessions[i]));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace sluice::benchmarks

// NOLINTNEXTLINE(bugprone-exception-escape): from CLI11's set-up.
int main(int argc, char** argv) {
  CLI::App app("Times a training step under budgets, for recomputation.py.");
  app.require_subcommand(1)->fallthrough();
  std::vector<double> shares;
  int steps = 0;
  sluice::SessionOptions options = {.allow_splitting = false};
  app.add_option("--threads", options.threads);
  app.add_option("--shares", shares, "Of the arena without a budget")
      ->delimiter(',')
      ->check(CLI::Range(0.0, 1.0));
  app.add_option("--steps", steps, "With none, it only plans");

  sluice::benchmarks::TransformerSize text;
  CLI::App* transformer = app.add_subcommand("transformer");
  transformer->add_option("--layers", text.layers);
  transformer->add_option("--width", text.width);
  transformer->add_option("--sequence", text.sequence);
  transformer->add_option("--batch", text.batch);

  sluice::benchmarks::ResNetSize images;
  CLI::App* resnet = app.add_subcommand("resnet");
  resnet->add_option("--blocks", images.blocks);
  resnet->add_option("--channels", images.channels);
  resnet->add_option("--batch", images.batch);

  CLI11_PARSE(app, argc, argv);
  const absl::Status status = sluice::benchmarks::Compare(
      transformer->parsed() ? TransformerTrainingStep(text)
                            : ResNetTrainingStep(images),
      options, shares, steps);
  if (!status.ok()) std::cerr << "error: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}

#include "sluice/backends/session/planning.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/kernel/binding.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/session/arguments.h"
#include "sluice/backends/session/float_mode.h"
#include "sluice/backends/session/replicas/replica_setup.h"
#include "sluice/backends/session/weight_store.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"
#include "sluice/transforms/debug/probes.h"

namespace sluice {
namespace {

using lowering::Plan;

absl::StatusOr<std::optional<int64_t>> ArenaBudget(
    const lowering::Target& target, const SessionOptions& options) {
  const std::optional<int64_t> budget = options.memory_budget;
  if (budget.value_or(0) < 0) {
    return InvalidArgument("the memory budget must not be negative, but is ",
                           budget.value_or(0));
  }
  if (options.total_memory.value_or(0) < 0) {
    return InvalidArgument("the total memory must not be negative, but is ",
                           options.total_memory.value_or(0));
  }
  if (!options.arena.has_value()) return budget;
  SLUICE_RETURN_IF_ERROR(arguments::CheckArena(*options.arena, options.device,
                                               target.alignment(), 0));
  const int64_t bytes = options.arena->type().byte_size();
  return std::min(bytes, budget.value_or(bytes));
}

// The program with its kernels and probes, or nothing if it has none.
absl::StatusOr<std::optional<Program>> AsItRuns(const Program& program,
                                                const SessionOptions& options) {
  const bool has_kernels =
      std::ranges::any_of(program.graphs, [](const Graph& graph) {
        return graph.composite && graph.composite->kernel.valid();
      });
  if (!has_kernels && !options.check && options.watch.empty())
    return std::nullopt;
  Program changed = {program.graphs};
  SLUICE_RETURN_IF_ERROR(Verify(changed));
  SLUICE_RETURN_IF_ERROR(internal::ChooseKernels(
      changed, options.kernels, options.device.kind() == Device::Kind::kCuda));
  if (!options.check && options.watch.empty()) return changed;
  return transforms::WithProbes(changed, options.check, options.watch);
}

absl::StatusOr<Plan> LowerAsAsked(lowering::Target& target,
                                  const Program& program,
                                  const SessionOptions& options,
                                  lowering::LowerOptions how) {
  const DefaultFloatMode mode;  // For folding.
  how.effort = options.effort;
  how.allow_splitting = options.allow_splitting;
  SLUICE_ASSIGN_OR_RETURN(const std::optional<Program> changed,
                          AsItRuns(program, options));
  SLUICE_ASSIGN_OR_RETURN(
      Plan plan, lowering::Lower(changed ? *changed : program, target, how));
  plan.memory.staging_bytes = target.StagingBytes(plan);
  if (plan.memory.staging_bytes > scheduler::kMaxTotalBytes / 4) {
    return ResourceExhausted("the streams need more than 2^60 bytes");
  }
  return plan;
}

absl::StatusOr<MemoryReport> MemoryOfAll(const std::vector<Plan>& plans) {
  MemoryReport report =
      std::ranges::max_element(plans, {}, [](const Plan& plan) {
        return plan.memory.arena_bytes;
      })->memory;
  if (plans.size() == 1) return report;
  absl::flat_hash_map<std::string, int64_t> variables;
  int64_t resident_bytes = 0;
  for (const Plan& plan : plans) {
    int64_t resident = plan.memory.variable_bytes;
    for (const lowering::Port& variable : plan.variables) {
      resident -= variable.type.byte_size();
      variables[variable.name] =
          std::max(variables[variable.name], variable.type.byte_size());
    }
    resident_bytes = std::max(resident_bytes, resident);
    for (int64_t MemoryReport::* figure :
         {&MemoryReport::staging_bytes, &MemoryReport::setup_bytes,
          &MemoryReport::input_bytes, &MemoryReport::output_bytes}) {
      report.*figure = std::max(report.*figure, plan.memory.*figure);
    }
  }
  report.variable_bytes = resident_bytes;
  for (const auto& [name, bytes] : variables) report.variable_bytes += bytes;
  SLUICE_ASSIGN_OR_RETURN(report.weight_bytes, SharedWeightBytes(plans));
  return report;
}

// Those of each entry point, at these sizes.
absl::Status AddPlansAt(const Sizes& corner, lowering::Target& target,
                        const SizeSpace& space, const SessionOptions& options,
                        lowering::LowerOptions how, PlanSet& set) {
  SLUICE_ASSIGN_OR_RETURN(const Sizes sizes, space.Read({}, corner));
  const std::optional<internal::Caches>& caches = space.family().caches;
  const int64_t length = caches ? sizes.at(caches->length) : 0;
  // As a run does, it takes the most general program that serves the length.
  std::vector<internal::FamilyRequest> requests;
  if (length >= internal::Caches::kShortestGeneralLength) {
    requests.push_back(space.RequestFor(sizes, space.CapacityFor(sizes), true));
  }
  if (caches)
    requests.push_back(
        space.RequestFor(sizes, space.CapacityFor(sizes), false));
  if (!caches || !caches->are_kept) requests.push_back({sizes});
  for (const internal::FamilyRequest& request : requests) {
    SLUICE_ASSIGN_OR_RETURN(const internal::FamilyStage stage,
                            space.family().build(request));
    // The largest sizes come first, and decide what is sharded at all.
    if (set.plans.empty()) {
      SLUICE_ASSIGN_OR_RETURN(set.replication,
                              ReplicationFor(stage.program, options));
    }
    how.replication = set.replication;
    set.memory.may_grow |= stage.sequel.has_value();
    SLUICE_ASSIGN_OR_RETURN(
        Plan plan,
        LowerOneSize(target, stage.program, options, std::nullopt, how));
    set.plans.push_back(std::move(plan));
    for (const auto& [name, entry] : stage.program.entry_points) {
      SLUICE_ASSIGN_OR_RETURN(
          plan, LowerOneSize(target, entry, options, std::nullopt, how));
      set.plans.push_back(std::move(plan));
    }
    if (stage.lengths.Contains(length)) break;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Plan> LowerFor(lowering::Target& target, const Program& program,
                              const SessionOptions& options,
                              lowering::LowerOptions how) {
  SLUICE_ASSIGN_OR_RETURN(how.memory_budget, ArenaBudget(target, options));
  how.total_memory = options.total_memory;
  return LowerAsAsked(target, program, options, std::move(how));
}

absl::StatusOr<PlanSet> LowerEntryPoints(lowering::Target& target,
                                         const Program& program,
                                         const SessionOptions& options,
                                         lowering::LowerOptions how) {
  SLUICE_ASSIGN_OR_RETURN(how.replication, ReplicationFor(program, options));
  if (!options.watch.empty()) {
    SLUICE_RETURN_IF_ERROR(Verify(program));
    SLUICE_RETURN_IF_ERROR(
        transforms::CheckWatchedNames(program, options.watch));
  }
  // Under a total, each plan leaves room for what only the others hold.
  constexpr int kMostTries = 8;
  SessionOptions each = options;
  for (int tries = 1; true; ++tries) {
    PlanSet set = {.replication = how.replication};
    SLUICE_ASSIGN_OR_RETURN(Plan main, LowerFor(target, program, each, how));
    set.plans.push_back(std::move(main));
    for (const auto& [name, entry] : program.entry_points) {
      absl::StatusOr<Plan> plan = LowerFor(target, entry, each, how);
      SLUICE_RETURN_IF_ERROR(
          Annotate(plan.status(), "entry point ", Quoted(name)));
      set.plans.push_back(*std::move(plan));
    }
    SLUICE_ASSIGN_OR_RETURN(set.memory, MemoryOfAll(set.plans));
    const int64_t total = options.total_memory.value_or(INT64_MAX);
    const int64_t excess = set.memory.session_bytes() - total;
    if (excess <= 0) return set;
    int64_t largest = 0;
    for (const Plan& plan : set.plans)
      largest = std::max(largest, plan.memory.session_bytes());
    each.total_memory = largest - std::min(excess, largest / 2);
    if (tries == kMostTries) {
      return ResourceExhausted(
          "the total memory of ", total,
          " bytes cannot be met: together, the entry points need ",
          set.memory.session_bytes(), " bytes");
    }
  }
}

absl::StatusOr<Plan> LowerOneSize(lowering::Target& target,
                                  const Program& program,
                                  const SessionOptions& options,
                                  std::optional<int64_t> arena_limit,
                                  const lowering::LowerOptions& how) {
  SLUICE_ASSIGN_OR_RETURN(std::optional<int64_t> budget,
                          ArenaBudget(target, options));
  if (arena_limit) budget = std::min(*arena_limit, budget.value_or(INT64_MAX));
  lowering::LowerOptions quickly = how;
  quickly.is_brief = options.effort != scheduler::Effort::kMax;
  SLUICE_ASSIGN_OR_RETURN(Plan plan,
                          LowerAsAsked(target, program, options, quickly));
  if (plan.memory.arena_bytes <= budget.value_or(INT64_MAX) &&
      plan.memory.session_bytes() <= options.total_memory.value_or(INT64_MAX)) {
    return plan;
  }
  lowering::LowerOptions tightly = how;
  tightly.memory_budget = budget;
  tightly.total_memory = options.total_memory;
  return LowerAsAsked(target, program, options, std::move(tightly));
}

absl::StatusOr<MemoryReport> MemoryOfFamily(lowering::Target& target,
                                            const SizeSpace& space,
                                            const SessionOptions& options,
                                            const lowering::LowerOptions& how) {
  SLUICE_RETURN_IF_ERROR(ArenaBudget(target, options).status());
  if (!space.is_bounded()) return MemoryReport{.may_grow = true};
  PlanSet set;
  const std::vector<Sizes> extremes = space.Extremes();
  for (const Sizes& sizes : extremes) {
    const bool is_largest = &sizes == &extremes.front();
    lowering::LowerOptions watched = how;
    if (!is_largest) watched.dump = nullptr;
    const absl::Status status =
        AddPlansAt(sizes, target, space, options, std::move(watched), set);
    // A model need not take every size within its bounds.
    if (is_largest || absl::IsResourceExhausted(status)) {
      SLUICE_RETURN_IF_ERROR(
          sizes.empty() ? status : Annotate(status, "at ", SizesText(sizes)));
    }
  }
  SLUICE_ASSIGN_OR_RETURN(MemoryReport report, MemoryOfAll(set.plans));
  report.may_grow = set.memory.may_grow;
  if (extremes.size() == 1 && !space.family().caches) return report;
  // Each plan has a few constants of its own, such as a table of positions.
  constexpr int64_t kLeastAllowance = 64 << 10;
  report.weight_bytes += std::max(report.weight_bytes / 16, kLeastAllowance);
  // Plans then make way for each other, and each alone is within the total.
  const int64_t excess =
      report.session_bytes() - options.total_memory.value_or(INT64_MAX);
  report.weight_bytes -= std::clamp<int64_t>(excess, 0, report.weight_bytes);
  return report;
}

}  // namespace sluice

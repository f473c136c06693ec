// The commands that plan memory: schedule and pack.
//
// A program's figures are those of the session that would run it. A .dag
// problem goes straight to the scheduler, and is reported in the same form.

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "sluice/backends/cuda/chip_target.h"
#include "sluice/backends/cuda/driver/probe.h"
#include "sluice/backends/memory_report.h"
#include "sluice/backends/session/open_backend.h"
#include "sluice/backends/session/planning.h"
#include "sluice/backends/session/session_factory.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/listing.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/file.h"
#include "sluice/scheduler/explain.h"
#include "sluice/scheduler/order.h"
#include "sluice/scheduler/pack.h"
#include "sluice/scheduler/problem.h"
#include "sluice/scheduler/problem_files.h"
#include "sluice/tools/cli/budget_report.h"
#include "sluice/tools/cli/commands.h"
#include "sluice/tools/cli/gpu_plan.h"
#include "sluice/tools/cli/json.h"
#include "sluice/tools/cli/model.h"
#include "sluice/tools/cli/output_folder.h"
#include "sluice/tools/cli/text.h"

namespace sluice::cli {
namespace {

constexpr int kLargestShown = 10;

Json ScheduleJson(const MemoryReport& report) {
  std::vector<int32_t> order;
  order.reserve(report.order.size());
  for (OpId op : report.order) order.push_back(op.index());
  Json json = {{"order", order},
               {"peak_bytes", report.peak_bytes},
               {"lower_bound_bytes", report.lower_bound_bytes},
               {"creation_order_peak_bytes", report.creation_order_peak_bytes},
               {"optimal", report.optimal},
               {"arena_bytes", report.arena_bytes}};
  if (!report.explanation) return json;
  Json largest = Json::array();
  for (const PeakExplanation::LiveTensor& live : report.explanation->largest) {
    largest.push_back({{"bytes", live.bytes},
                       {"what", live.what},
                       {"made_by", live.made_by},
                       {"last_needed_by", live.last_needed_by}});
  }
  json["explanation"] = {
      {"peak_step", report.explanation->peak_step},
      {"largest", std::move(largest)},
      {"constraint_cost_bytes", report.explanation->constraint_cost_bytes}};
  return json;
}

// `bytes`, and where the peak stands against it.
std::string AgainstPeak(int64_t bytes, int64_t peak) {
  if (bytes == 0 || bytes == peak) return FormatBytes(bytes);
  const double change =
      static_cast<double>(peak - bytes) / static_cast<double>(bytes);
  return absl::StrFormat("%s; the peak is %.3g%% %s", FormatBytes(bytes),
                         100 * std::max(change, -change),
                         peak < bytes ? "lower" : "higher");
}

std::string FiguresText(const MemoryReport& report) {
  const int64_t peak = report.peak_bytes;
  return Row("peak", FormatBytes(peak) + (report.optimal ? ", optimal" : "")) +
         Row("lower bound", AgainstPeak(report.lower_bound_bytes, peak)) +
         Row("creation order",
             AgainstPeak(report.creation_order_peak_bytes, peak)) +
         Row("arena", FormatBytes(report.arena_bytes));
}

std::string ReplicasText(const MemoryReport& report) {
  if (report.replicas == 1) return "";
  return Row("replicas",
             absl::StrCat(report.replicas, "; the figures are those of each")) +
         Row("sent", absl::StrCat(FormatBytes(report.sent_bytes), " a run, in ",
                                  Counted(report.collectives, "collective")));
}

std::string ExplanationText(const std::optional<PeakExplanation>& explanation) {
  if (!explanation) return "";
  std::string text = "\n";
  if (!explanation->peak_step.empty()) {
    text += Row("peak at", explanation->peak_step);
  }
  for (const PeakExplanation::LiveTensor& live : explanation->largest) {
    text +=
        Row("  live", absl::StrCat(FormatBytes(live.bytes), ", ", live.what,
                                   ", made by ", live.made_by,
                                   ", last needed by ", live.last_needed_by));
  }
  return text + Row("constraints",
                    "cost " + FormatBytes(explanation->constraint_cost_bytes));
}

std::string OrderText(const MemoryReport& report,
                      absl::FunctionRef<std::string(OpId)> name_of) {
  std::string text;
  for (OpId op : report.order) {
    text += Row(text.empty() ? "order" : "", name_of(op));
  }
  return text.empty() ? text : text + "\n";
}

absl::Status CheckBudget(const SessionOptions& options, int64_t arena_bytes) {
  if (arena_bytes <= options.memory_budget.value_or(arena_bytes)) {
    return absl::OkStatus();
  }
  return ResourceExhausted("the memory budget is ", *options.memory_budget,
                           " bytes, but the smallest arena found needs ",
                           arena_bytes);
}

// How far the peak falls without the `after` lists.
absl::StatusOr<int64_t> ConstraintCost(const scheduler::Problem& problem,
                                       int64_t peak, scheduler::Effort effort) {
  scheduler::Problem relaxed = problem;
  relaxed.edges.clear();
  for (const scheduler::Buffer& buffer : problem.buffers) {
    // An op reads only the buffers of earlier ops.
    const int32_t maker = std::ranges::min(buffer.nodes);
    for (int32_t node : buffer.nodes) {
      if (node != maker) relaxed.edges.push_back({maker, node});
    }
  }
  std::ranges::sort(relaxed.edges);
  const auto carries_data = [&](const scheduler::Edge& edge) {
    return std::ranges::binary_search(relaxed.edges, edge);
  };
  if (std::ranges::all_of(problem.edges, carries_data)) return 0;
  SLUICE_ASSIGN_OR_RETURN(const scheduler::Ordering ordering,
                          scheduler::Order(relaxed, effort));
  return std::max<int64_t>(peak - ordering.peak_bytes, 0);
}

std::string NodeName(const scheduler::DagFile& dag, int32_t node) {
  return absl::StrCat(dag.names[node], "#", node);
}

PeakExplanation Describe(const scheduler::DagFile& dag,
                         const scheduler::Explanation& explanation) {
  PeakExplanation result;
  if (explanation.peak_node >= 0) {
    result.peak_step = NodeName(dag, explanation.peak_node);
  }
  for (const scheduler::LiveBuffer& live : explanation.live_at_peak) {
    if (result.largest.size() == kLargestShown) break;
    result.largest.push_back(
        {live.bytes, absl::StrCat("buffer ", live.buffer),
         NodeName(dag, live.first_node),
         live.live_to_end ? "the caller" : NodeName(dag, live.last_node)});
  }
  return result;
}

absl::StatusOr<std::string> ScheduleDag(const Flags& flags) {
  if (!flags.dims.empty() || !flags.session.bounds.empty() ||
      !flags.inputs.empty()) {
    return InvalidArgument("a .dag problem takes no --dim and no --input");
  }
  if (flags.curve)
    return InvalidArgument("a .dag problem has no costs, so it has no --curve");
  if (!flags.dump_dir.empty()) {
    return InvalidArgument(
        "a .dag problem is not lowered, so it has nothing to --dump");
  }
  SLUICE_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(flags.file));
  const auto dag = scheduler::ParseDag(file.contents());
  if (!dag.ok()) return Annotate(dag.status(), Quoted(flags.file));
  const scheduler::Problem& problem = dag->problem;
  const SessionOptions& options = flags.session;

  SLUICE_ASSIGN_OR_RETURN(const scheduler::Ordering ordering,
                          scheduler::Order(problem, options.effort));
  SLUICE_ASSIGN_OR_RETURN(
      scheduler::Packing packing,
      scheduler::Pack(Lifetimes(problem, ordering.order), options.effort));
  SLUICE_RETURN_IF_ERROR(CheckBudget(options, packing.arena_bytes));
  if (options.memory_budget) {
    packing = Spread(problem, ordering.order, packing, *options.memory_budget);
  }
  SLUICE_ASSIGN_OR_RETURN(const scheduler::Explanation explanation,
                          Explain(problem, ordering));

  MemoryReport report = {
      .arena_bytes = packing.arena_bytes,
      .peak_bytes = ordering.peak_bytes,
      .lower_bound_bytes = ordering.lower_bound_bytes,
      .creation_order_peak_bytes = explanation.creation_order_peak_bytes,
      .optimal = ordering.optimal};
  for (int32_t node : ordering.order) report.order.emplace_back(node);
  if (flags.explain) {
    report.explanation = Describe(*dag, explanation);
    SLUICE_ASSIGN_OR_RETURN(
        report.explanation->constraint_cost_bytes,
        ConstraintCost(problem, ordering.peak_bytes, options.effort));
  }

  if (flags.json) {
    Json json = ScheduleJson(report);
    json["offsets"] = packing.offsets;
    return Dump(json);
  }
  return OrderText(report,
                   [&](OpId op) { return NodeName(*dag, op.index()); }) +
         FiguresText(report) + ExplanationText(report.explanation);
}

// Of every size within the bounds, or of every entry point.
absl::StatusOr<MemoryReport> MemoryOfAllPlans(const Model& model,
                                              const SessionOptions& options) {
  cuda::ChipTarget described(cuda::Chip(), options.cuda.allow_tf32);
  std::shared_ptr<Backend> backend;
  if (options.device == Device::Cpu() || cuda::ProbeGpus().ok()) {
    SLUICE_ASSIGN_OR_RETURN(backend, OpenBackend(options));
  }
  lowering::Target& target = backend != nullptr ? backend->target() : described;
  if (model.family) {
    SLUICE_ASSIGN_OR_RETURN(const SizeSpace space,
                            SizeSpace::Create(*model.family, options.bounds));
    backend != nullptr ? backend->ExpectManySizes()
                       : described.ExpectManySizes();
    return MemoryOfFamily(target, space, options);
  }
  SLUICE_ASSIGN_OR_RETURN(PlanSet set,
                          LowerEntryPoints(target, model.program, options));
  return std::move(set.memory);
}

// The order and the peak stay those of the one plan.
absl::Status WidenToAllPlans(const Model& model, const Flags& flags,
                             MemoryReport& report) {
  if (!model.family && model.program.entry_points.empty())
    return absl::OkStatus();
  SLUICE_ASSIGN_OR_RETURN(const MemoryReport all,
                          MemoryOfAllPlans(model, flags.session));
  if (all.may_grow)
    return InvalidArgument(
        "every dimension needs a size or bounds, not an --input");
  for (int64_t MemoryReport::* figure :
       {&MemoryReport::arena_bytes, &MemoryReport::weight_bytes,
        &MemoryReport::variable_bytes, &MemoryReport::staging_bytes}) {
    report.*figure = all.*figure;
  }
  flags.note(model.family
                 ? absl::StrCat("the arena and the session serve all sizes "
                                "within the bounds; the rest is for ",
                                SizesText(model.sizes))
                 : "the arena and the session serve all entry points; choose "
                   "one with --entry");
  return absl::OkStatus();
}

int64_t MostLiveBytes(const std::vector<scheduler::Lifetime>& lifetimes) {
  std::map<int64_t, int64_t> changes;
  for (const auto& [begin, end, bytes] : lifetimes) {
    changes[begin] += bytes;
    changes[end] -= bytes;
  }
  int64_t live = 0;
  int64_t most = 0;
  for (const auto& [time, change] : changes) {
    live += change;
    most = std::max(most, live);
  }
  return most;
}

}  // namespace

absl::StatusOr<std::string> ScheduleCommand(const Flags& flags) {
  if (ExtensionOf(flags.file) == ".dag") return ScheduleDag(flags);
  SLUICE_ASSIGN_OR_RETURN(const Model model, LoadModel(flags));
  // Each stage is written as it ends, so a failure leaves those before it.
  absl::Status dumped;
  lowering::LowerOptions how = {.explain = flags.explain};
  if (!flags.dump_dir.empty()) {
    how.verify = true;
    how.dump = [&](std::string_view stage, const std::string& text) {
      dumped.Update(
          WriteFile(absl::StrCat(flags.dump_dir, "/", stage, ".txt"), {text}));
    };
    SLUICE_RETURN_IF_ERROR(MakeOutputFolder(flags.dump_dir));
    // No file is left that describes another program.
    for (const std::string_view stage : lowering::kStageNames) {
      how.dump(stage, "");
    }
    how.dump("program", Listing(model.program));
  }
  std::optional<GpuPlan> gpu;
  MemoryReport report;
  if (flags.session.device == Device::Cpu()) {
    SLUICE_ASSIGN_OR_RETURN(
        lowering::Plan plan,
        SessionFactory::Plan(model.program, flags.session, how));
    report = std::move(plan.memory);
  } else {
    SLUICE_ASSIGN_OR_RETURN(gpu, PlanForGpu(model.program, flags.session, how));
    report = gpu->memory;
  }
  SLUICE_RETURN_IF_ERROR(dumped);
  SLUICE_RETURN_IF_ERROR(WidenToAllPlans(model, flags, report));
  std::vector<view::CurvePoint> curve;
  if (flags.curve) {
    const auto plan =
        [&](const SessionOptions& options) -> absl::StatusOr<MemoryReport> {
      if (!gpu) return Session::PlanMemory(model.program, options);
      SLUICE_ASSIGN_OR_RETURN(GpuPlan other,
                              PlanForGpu(model.program, options, {}));
      return std::move(other.memory);
    };
    SLUICE_ASSIGN_OR_RETURN(curve,
                            view::TimeAgainstMemory(flags.session, plan));
  }
  if (flags.json) {
    Json json = ScheduleJson(report);
    json["device"] = flags.session.device.ToString();
    json["weight_bytes"] = report.weight_bytes;
    json["variable_bytes"] = report.variable_bytes;
    json["staging_bytes"] = report.staging_bytes;
    json["session_bytes"] = report.session_bytes();
    json["replicas"] = report.replicas;
    json["collectives"] = report.collectives;
    json["sent_bytes"] = report.sent_bytes;
    AddBudgetJson(report, json);
    if (flags.curve) json["curve"] = CurveJson(curve);
    if (gpu) json.update(gpu->ToJson());
    return Dump(json);
  }
  const Graph& main = model.program.main();
  return OrderText(report, [&](OpId op) { return main.OpName(op); }) +
         FiguresText(report) + BudgetTotalsText(report) +
         Row("weights", FormatBytes(report.weight_bytes)) +
         Row("variables", FormatBytes(report.variable_bytes)) +
         Row("session", absl::StrCat(FormatBytes(report.session_bytes()),
                                     " on ", flags.session.device)) +
         ReplicasText(report) + (gpu ? gpu->ToText() : "") +
         ExplanationText(report.explanation) + BudgetListsText(report) +
         CurveText(curve);
}

absl::StatusOr<std::string> PackCommand(const Flags& flags) {
  SLUICE_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(flags.file));
  const auto rows = scheduler::ParseLifetimes(file.contents());
  if (!rows.ok()) return Annotate(rows.status(), Quoted(flags.file));
  SLUICE_ASSIGN_OR_RETURN(
      const scheduler::Packing packing,
      scheduler::Pack(rows->lifetimes, flags.session.effort));
  SLUICE_RETURN_IF_ERROR(CheckBudget(flags.session, packing.arena_bytes));
  const int64_t bound = MostLiveBytes(rows->lifetimes);
  if (flags.json) {
    return Dump({{"offsets", packing.offsets},
                 {"arena_bytes", packing.arena_bytes},
                 {"lower_bound_bytes", bound}});
  }
  std::string text = Row("offset", "id");
  for (int i = 0; i < rows->ids.size(); ++i) {
    text += Row(absl::StrCat(packing.offsets[i]), Quoted(rows->ids[i]));
  }
  return text + "\n" +
         Row("arena", FormatBytes(packing.arena_bytes) +
                          (packing.arena_bytes == bound ? ", optimal" : "")) +
         Row("lower bound", FormatBytes(bound));
}

}  // namespace sluice::cli

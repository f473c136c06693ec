#include "sluice/tools/view/memory_data.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/timeline.h"
#include "sluice/backends/memory_report.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/session_factory.h"
#include "sluice/ir/status_macros.h"
#include "sluice/tools/view/curve.h"

namespace sluice::view {
namespace {

using Json = nlohmann::json;
using lowering::Timeline;

class TimeAxis {
 public:
  explicit TimeAxis(StringTable& strings) : strings_(strings) {}

  void AddContext(ExecutionContext context, const lowering::Timelines& blocks) {
    const int64_t begin = now();
    for (const auto& block : blocks) {
      const std::vector<int64_t> times = AddBlock(*block, 0, std::nullopt);
      for (int i = 0; i < block->created.size(); ++i) {
        const int32_t step = block->created[i];
        created_.insert(created_.end(), times[step + 1] - times[step],
                        block->created_live_bytes[i]);
      }
    }
    if (now() == begin) return;
    contexts_.push_back(Json::array({strings_(NameOf(context)), begin, now()}));
  }

  // Without scopes, the name of a step is a list of paths of ops, such as
  // "Exp#2, If#3/else/Call#0/Add#1". A copy of a block's results ends in
  // "result", and a loop over slices is "FIRST to LAST in slices".
  Json OpsIn(std::string_view name) {
    Json ops = Json::array();
    for (const std::string_view path :
         absl::StrSplit(absl::StrReplaceAll(name, {{" to ", ", "}}), ", ")) {
      int32_t site = 0;
      int32_t op = -1;
      int branch = 0;
      for (std::string_view part : absl::StrSplit(path, '/')) {
        if (part == "else") branch = 1;
        if (absl::ConsumePrefix(&part, "case") &&
            absl::SimpleAtoi(part, &branch))
          continue;
        const size_t mark = part.find('#');
        if (mark == std::string_view::npos) continue;
        if (op >= 0) site = Enter(site, op, std::exchange(branch, 0));
        op = 0;
        for (const char digit : part.substr(mark + 1)) {
          if (!absl::ascii_isdigit(digit)) break;
          op = op * 10 + (digit - '0');
        }
      }
      if (op >= 0) ops.push_back(Json::array({site, op}));
    }
    return ops;
  }

  Json Finish() && {
    return {{"sites", std::move(sites_)},
            {"steps", std::move(steps_)},
            {"buffers", std::move(buffers_)},
            {"collectives", std::move(collectives_)},
            {"contexts", std::move(contexts_)},
            {"created", created_}};
  }

 private:
  int64_t now() const { return static_cast<int64_t>(steps_.size()); }

  // Returns when each step starts, and when the last ends. A body's steps have
  // the `outer_live` bytes of the step that runs them, which holds their arena.
  std::vector<int64_t> AddBlock(const Timeline& block, int64_t base,
                                std::optional<int64_t> outer_live) {
    std::map<int32_t, const Timeline::Allocation*> arenas;  // By control step.
    for (const Timeline::Allocation& allocation : block.allocations) {
      if (!allocation.bodies.empty() && !allocation.writers.empty()) {
        arenas[allocation.writers[0]] = &allocation;
      }
    }
    std::vector<int64_t> times = {now()};
    for (int32_t i = 0; i < block.scheduled.size(); ++i) {
      const int64_t live = outer_live.value_or(block.scheduled[i].live_bytes);
      steps_.push_back(StepJson(block.scheduled[i].step, live));
      if (const auto arena = arenas.find(i); arena != arenas.end()) {
        for (const auto& body : arena->second->bodies) {
          AddBlock(*body, base + arena->second->offset, live);
        }
      }
      steps_[times.back()].push_back(now());
      times.push_back(now());
    }
    for (const Timeline::Allocation& allocation : block.allocations) {
      AddBuffer(allocation, base, times);
    }
    for (const auto& [start, finish, what, sent_bytes] : block.collectives)
      collectives_.push_back(Json::array(
          {strings_(what), sent_bytes, times[start], times[finish + 1]}));
    return times;
  }

  void AddBuffer(const Timeline::Allocation& allocation, int64_t base,
                 const std::vector<int64_t>& times) {
    int64_t begin = times.back();
    int64_t end = 0;
    const auto use = [&](const std::vector<int32_t>& steps) {
      Json starts = Json::array();
      for (int32_t step : steps) {
        starts.push_back(times[step]);
        begin = std::min(begin, times[step]);
        end = std::max(end, times[step + 1]);
      }
      return starts;
    };
    Json writers = use(allocation.writers);
    Json readers = use(allocation.readers);
    if (allocation.bytes == 0 || end == 0) return;
    const char* kind = allocation.type             ? "tensor"
                       : allocation.bodies.empty() ? "workspace"
                                                   : "bodies";
    buffers_.push_back(Json::array(
        {strings_(kind),
         strings_(allocation.type ? allocation.type->ToString() : ""),
         base + allocation.offset, allocation.bytes, begin, end,
         std::move(writers), std::move(readers)}));
  }

  Json StepJson(std::string_view name, int64_t live) {
    return Json::array({OpsIn(name), name.ends_with("result"), live});
  }

  // A site is one place where a graph runs. Site 0 is the main graph's.
  int32_t Enter(int32_t site, int32_t op, int branch) {
    const auto [at, is_new] =
        site_ids_.try_emplace({site, op, branch}, site_ids_.size() + 1);
    if (is_new) sites_.push_back(Json::array({site, op, branch}));
    return at->second;
  }

  StringTable& strings_;
  std::map<std::tuple<int32_t, int32_t, int>, int32_t> site_ids_;
  Json sites_ = Json::array();
  Json steps_ = Json::array();
  Json buffers_ = Json::array();
  Json collectives_ = Json::array();
  Json contexts_ = Json::array();
  std::vector<int64_t> created_;
};

// What was done to meet a budget.
Json MeansData(const MemoryReport& report, TimeAxis& axis,
               StringTable& strings) {
  Json means = {{"split", Json::array()},
                {"recomputed", Json::array()},
                {"late", Json::array()}};
  for (const SplitOps& split : report.split) {
    means["split"].push_back(
        {{"ops", axis.OpsIn(split.first_op + ", " + split.last_op)},
         {"type", strings(split.what)},
         {"axis", split.axis},
         {"count", split.slices},
         {"cost", split.cost}});
  }
  for (const RecomputedTensor& tensor : report.recomputed) {
    means["recomputed"].push_back({{"ops", axis.OpsIn(tensor.made_by)},
                                   {"type", strings(tensor.what)},
                                   {"count", tensor.repeats},
                                   {"cost", tensor.cost}});
  }
  for (const LateWeight& weight : report.late_weights) {
    means["late"].push_back({{"ops", axis.OpsIn(weight.needed_by)},
                             {"type", strings(weight.what)},
                             {"bytes", weight.bytes},
                             {"cost", weight.cost}});
  }
  return means;
}

absl::StatusOr<Json> CurveData(const Program& program,
                               const SessionOptions& options) {
  const auto plan = [&](const SessionOptions& tried) {
    return Session::PlanMemory(program, tried);
  };
  SLUICE_ASSIGN_OR_RETURN(const std::vector<CurvePoint> curve,
                          TimeAgainstMemory(options, plan));
  Json points = Json::array();
  for (const CurvePoint& point : curve) {
    points.push_back({{"bytes", options.total_memory ? point.session_bytes
                                                     : point.arena_bytes},
                      {"time", point.relative_time}});
  }
  return points;
}

}  // namespace

absl::StatusOr<Json> MemoryData(const Program& program,
                                const SessionOptions& options, bool with_curve,
                                StringTable& strings) {
  // Scopes change nothing in a plan but its names, which they make ambiguous.
  Program unscoped = program;
  for (Graph& graph : unscoped.graphs) {
    for (Op& op : graph.ops) op.scope.clear();
  }
  SLUICE_ASSIGN_OR_RETURN(
      const lowering::Plan plan,
      SessionFactory::Plan(unscoped, options, {.explain = true}));

  TimeAxis axis(strings);
  axis.AddContext(ExecutionContext::kLoadWeights, plan.load_timelines);
  axis.AddContext(ExecutionContext::kNormal, plan.run_timelines);
  axis.AddContext(ExecutionContext::kStoreWeights, plan.store_timelines);
  Json means = MeansData(plan.memory, axis, strings);
  Json json = std::move(axis).Finish();
  json["means"] = std::move(means);
  if (with_curve) {
    SLUICE_ASSIGN_OR_RETURN(json["curve"], CurveData(program, options));
  }
  const MemoryReport& report = plan.memory;
  json["figures"] = {
      {"device", options.device.ToString()},
      {"peak", report.peak_bytes},
      {"optimal", report.optimal},
      {"bound", report.lower_bound_bytes},
      {"created", report.creation_order_peak_bytes},
      {"arena", report.arena_bytes},
      {"weights", report.weight_bytes},
      {"variables", report.variable_bytes},
      {"session", report.session_bytes()},
      {"replicas", report.replicas},
      {"sent", report.sent_bytes},
      {"recomputed", report.recomputed.size()},
      {"saved", report.recomputation_saved_bytes},
      {"time", report.relative_time()},
      {"isTotal", options.total_memory.has_value()},
      {"extraWork", report.recomputation_cost},
      {"constraints",
       report.explanation.value_or(PeakExplanation()).constraint_cost_bytes}};
  return json;
}

}  // namespace sluice::view

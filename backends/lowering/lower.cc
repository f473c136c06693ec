#include "sluice/backends/lowering/lower.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/access.h"
#include "sluice/backends/lowering/arrange.h"
#include "sluice/backends/lowering/contexts.h"
#include "sluice/backends/lowering/fit.h"
#include "sluice/backends/lowering/region.h"
#include "sluice/ir/analysis.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::lowering {
namespace {

// Runs all of `second` after all of `first`.
void Append(Block& first, Block second) {
  if (second.steps.empty()) return;
  const auto barrier = static_cast<int32_t>(first.steps.size());
  Step join = {.work = BarrierStep(), .name = "barrier"};
  join.after.resize(barrier);
  std::iota(join.after.begin(), join.after.end(), 0);
  first.steps.push_back(std::move(join));
  for (Step& step : second.steps) {
    for (int32_t& before : step.after) before += barrier + 1;
    if (step.after.empty()) step.after = {barrier};
    first.steps.push_back(std::move(step));
  }
}

class PlanBuilder {
 public:
  PlanBuilder(const AnalysedProgram& program, Target& target,
              const LowerOptions& options, Fitter& fitter)
      : context_{program, target, options, fitter},
        buffers_(context_.buffers) {}

  absl::StatusOr<Plan> Run() && {
    MainRegions main = SplitContexts(context_);
    plan_.inputs = std::move(main.inputs);
    plan_.outputs = std::move(main.outputs);
    plan_.variables = std::move(main.variables);
    plan_.streams = context_.program.streams;
    plan_.arena = context_.arena;
    plan_.setup_arena = buffers_.Add({Buffer::Kind::kSetupArena});

    const auto& [load, run, store] = main.regions;
    SLUICE_ASSIGN_OR_RETURN(plan_.load,
                            LowerContext(load, plan_.load_timelines));
    SLUICE_ASSIGN_OR_RETURN(plan_.store,
                            LowerContext(store, plan_.store_timelines));
    // Only the run is sure to follow the load-weights block.
    for (BufferId buffer : main.loaded) buffers_[buffer].stage = Stage::kLoad;
    SLUICE_ASSIGN_OR_RETURN(plan_.run, LowerContext(run, plan_.run_timelines));

    SLUICE_ASSIGN_OR_RETURN(Arrangement ahead,
                            ArrangeAhead(Stage::kLoad, plan_.arena));
    footprint_.Share(ahead.footprint);
    for (const auto& timeline : ahead.footprint.timelines) {
      plan_.load_timelines.push_back(timeline);
    }
    Append(plan_.load, std::move(ahead.block));
    SLUICE_ASSIGN_OR_RETURN(ahead,
                            ArrangeAhead(Stage::kSetup, plan_.setup_arena));
    plan_.setup = std::move(ahead.block);
    buffers_[plan_.setup_arena].bytes = ahead.footprint.arena_bytes;
    buffers_[plan_.arena].bytes = footprint_.arena_bytes;

    Relocate();
    SLUICE_RETURN_IF_ERROR(Report());
    return std::move(plan_);
  }

 private:
  absl::StatusOr<Block> LowerContext(const BoundRegion& bound,
                                     Timelines& timelines) {
    if (bound.region.ops.empty() && bound.destinations.empty()) return Block();
    SLUICE_ASSIGN_OR_RETURN(Arrangement result,
                            LowerRegion(context_, bound, plan_.arena));
    footprint_.Share(result.footprint);
    timelines = result.footprint.timelines;
    origins_.insert(origins_.end(), result.origins.begin(),
                    result.origins.end());
    return std::move(result.block);
  }

  // By buffer: whether a session's own blocks, as they are so far, touch it.
  std::vector<bool> UsedAfterSetup() {
    std::vector<bool> used(buffers_.size());
    for (Block* block : {&plan_.load, &plan_.run, &plan_.store}) {
      ForEachAccess(*block, [&](Address& address, Reach, bool) {
        used[address.buffer.index()] = true;
      });
    }
    return used;
  }

  // Results of this work that only it reads need not outlast it.
  absl::StatusOr<Arrangement> ArrangeAhead(Stage stage, BufferId arena) {
    Draft& draft = context_.ahead[static_cast<int>(stage)];
    const std::vector<bool> used = UsedAfterSetup();
    for (const Draft::Entry& entry : draft.steps) {
      for (const Touch& touch : entry.touches) {
        Buffer::Kind& kind = buffers_[touch.buffer].kind;
        if (touch.writes && kind != Buffer::Kind::kTemporary &&
            !used[touch.buffer.index()]) {
          kind = Buffer::Kind::kTemporary;
          draft.temporaries.push_back({touch.buffer});
        }
      }
    }
    return Arrange(std::move(draft), arena, context_.target.alignment(),
                   buffers_,
                   {.effort = context_.options.effort,
                    .explain = context_.options.explain});
  }

  // Keeps only the buffers that are used and part of no other, and renumbers
  // them.
  void Relocate() {
    std::vector<BufferId> ids(buffers_.size());
    bool in_setup = false;
    auto keep = [&](BufferId& buffer) {
      BufferId& id = ids[buffer.index()];
      if (!id.valid()) {
        const BufferTable::Entry& entry = buffers_[buffer];
        const bool is_source =
            in_setup && entry.kind == Buffer::Kind::kConstant;
        id = BufferId(std::ssize(plan_.buffers));
        plan_.buffers.push_back(
            {is_source ? Buffer::Kind::kSetupSource : entry.kind, entry.bytes,
             entry.data != nullptr ? *entry.data : Array()});
      }
      buffer = id;
    };
    keep(plan_.arena);
    keep(plan_.setup_arena);
    for (auto* ports : {&plan_.inputs, &plan_.outputs, &plan_.variables}) {
      for (Port& port : *ports) keep(port.buffer);
    }
    for (Block* block : {&plan_.load, &plan_.run, &plan_.store, &plan_.setup}) {
      in_setup = block == &plan_.setup;
      ForEachAccess(*block, [&](Address& address, Reach, bool) {
        address = buffers_.Resolve(address);
        keep(address.buffer);
      });
    }
  }

  static int64_t& Account(MemoryReport& report, Buffer::Kind kind) {
    switch (kind) {
      case Buffer::Kind::kSetupArena:
      case Buffer::Kind::kSetupSource:
        return report.setup_bytes;
      case Buffer::Kind::kInput:
        return report.input_bytes;
      case Buffer::Kind::kOutput:
        return report.output_bytes;
      case Buffer::Kind::kConstant:
      case Buffer::Kind::kPrepared:
        return report.weight_bytes;
      case Buffer::Kind::kVariable:
      case Buffer::Kind::kResident:
        return report.variable_bytes;
      case Buffer::Kind::kArena:
      case Buffer::Kind::kTemporary:
        break;
    }
    return report.arena_bytes;
  }

  absl::Status Report() {
    MemoryReport& report = plan_.memory;
    for (const Buffer& buffer : plan_.buffers) {
      int64_t& total = Account(report, buffer.kind);
      total += buffer.bytes;
      if (total > scheduler::kMaxTotalBytes / 4) {
        return ResourceExhausted("the program needs more than 2^60 bytes");
      }
    }
    report.peak_bytes = footprint_.peak_bytes;
    report.lower_bound_bytes = footprint_.lower_bound_bytes;
    report.creation_order_peak_bytes = footprint_.creation_order_peak_bytes;
    report.optimal = report.peak_bytes == report.lower_bound_bytes;
    report.explanation = footprint_.explanation;
    report.recomputed = footprint_.recomputed;
    double plain_cost = footprint_.cost;
    for (const RecomputedTensor& tensor : report.recomputed) {
      plain_cost -= tensor.cost;
    }
    for (RecomputedTensor& tensor : report.recomputed) {
      tensor.cost /= plain_cost;
      report.recomputation_cost += tensor.cost;
    }
    std::ranges::stable_sort(report.recomputed, std::greater(),
                             &RecomputedTensor::cost);

    // An op goes where its first step does, and one without a step as soon as
    // it can.
    const Graph& main = context_.program.program->main();
    std::vector<int64_t> priority(main.ops.size(), -1);
    for (int64_t i = std::ssize(origins_) - 1; i >= 0; --i) {
      priority[origins_[i].index()] = i;
    }
    SLUICE_ASSIGN_OR_RETURN(
        report.order,
        TopologicalOrder(main, priority, context_.program.effects));
    return absl::OkStatus();
  }

  Context context_;
  BufferTable& buffers_;
  Plan plan_;
  Footprint footprint_;
  std::vector<OpId> origins_;
};

absl::StatusOr<int64_t> ConstraintCost(Program program, int64_t peak_bytes,
                                       Target& target,
                                       scheduler::Effort effort) {
  bool has_edges = false;
  for (Graph& graph : program.graphs) {
    has_edges |= !std::exchange(graph.edges, {}).empty();
  }
  if (!has_edges) return 0;
  SLUICE_ASSIGN_OR_RETURN(const Plan free, Lower(program, target, {effort}));
  return std::max<int64_t>(peak_bytes - free.memory.peak_bytes, 0);
}

}  // namespace

absl::StatusOr<Plan> Lower(const Program& program, Target& target,
                           const LowerOptions& options) {
  SLUICE_ASSIGN_OR_RETURN(const AnalysedProgram analysed,
                          AnalysedProgram::Of(program));
  Fitter fitter;
  auto pass = [&] {
    return PlanBuilder(analysed, target, options, fitter).Run();
  };
  SLUICE_ASSIGN_OR_RETURN(Plan plan, pass());
  MemoryReport& report = plan.memory;
  const int64_t plain_bytes = report.arena_bytes;
  const int64_t plain_peak = report.peak_bytes;
  const int64_t creation_order_peak = report.creation_order_peak_bytes;
  const int64_t budget = options.memory_budget.value_or(plain_bytes);
  while (report.arena_bytes > budget) {
    if (!fitter.NextPass(budget)) {
      return ResourceExhausted(
          "the memory budget of ", budget,
          " bytes cannot be met, even by recomputing: the smallest arena "
          "found needs ",
          std::min(report.arena_bytes, plain_bytes), " bytes");
    }
    plan = {};
    SLUICE_ASSIGN_OR_RETURN(plan, pass());
  }
  report.recomputation_saved_bytes = plain_bytes - report.arena_bytes;
  report.creation_order_peak_bytes = creation_order_peak;
  if (report.explanation) {
    SLUICE_ASSIGN_OR_RETURN(
        report.explanation->constraint_cost_bytes,
        ConstraintCost(program, plain_peak, target, options.effort));
  }
  return plan;
}

}  // namespace sluice::lowering

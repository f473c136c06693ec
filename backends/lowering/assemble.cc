#include "sluice/backends/lowering/assemble.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/plan/access.h"
#include "sluice/backends/lowering/plan/communication.h"
#include "sluice/ir/analysis.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/problem.h"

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

class Assembler {
 public:
  Assembler(const Program& program, Placement& placement)
      : program_(program), placement_(placement), buffers_(placement.buffers) {}

  absl::StatusOr<Plan> Run() && {
    plan_.arena = placement_.arena;
    plan_.setup_arena = placement_.setup_arena;
    plan_.inputs = std::move(placement_.inputs);
    plan_.outputs = std::move(placement_.outputs);
    plan_.variables = std::move(placement_.variables);
    plan_.streams = std::move(placement_.streams);

    auto& [load, run, store] = placement_.contexts;
    if (load) plan_.load = Take(*load, plan_.load_timelines);
    if (store) plan_.store = Take(*store, plan_.store_timelines);
    if (run) plan_.run = Take(*run, plan_.run_timelines);
    // Their ops keep their places in the run's order.
    placement_.on_variables.origins.clear();
    Append(plan_.load, Take(placement_.on_variables, plan_.load_timelines));
    plan_.setup = std::move(placement_.on_constants.block);
    TakePreparations();

    Relocate();
    SLUICE_RETURN_IF_ERROR(Report());
    return std::move(plan_);
  }

 private:
  Block Take(Arrangement& arrangement, Timelines& timelines) {
    const Footprint& footprint = arrangement.footprint;
    footprint_.Share(footprint);
    timelines.insert(timelines.end(), footprint.timelines.begin(),
                     footprint.timelines.end());
    origins_.insert(origins_.end(), arrangement.origins.begin(),
                    arrangement.origins.end());
    return std::move(arrangement.block);
  }

  // Points them at their steps' final positions. A copy may have gone.
  void TakePreparations() {
    absl::flat_hash_map<int32_t, int32_t> positions;
    for (const int32_t source : placement_.on_constants.sources) {
      positions.emplace(source, positions.size());
    }
    plan_.preparations = std::move(placement_.preparations);
    for (Preparation& preparation : plan_.preparations) {
      std::erase_if(preparation.steps,
                    [&](int32_t step) { return !positions.contains(step); });
      for (int32_t& step : preparation.steps) step = positions[step];
    }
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
      ForEachAccess(*block, [&](Address& address, ByteRange, bool) {
        address = buffers_.Resolve(address);
        keep(address.buffer);
      });
    }
    for (Preparation& preparation : plan_.preparations) {
      std::ranges::for_each(preparation.constants, keep);
      std::ranges::for_each(preparation.results, keep);
    }
  }

  static int64_t& Account(MemoryReport& report, Buffer::Kind kind) {
    switch (kind) {
      case Buffer::Kind::kSetupArena:
      case Buffer::Kind::kSetupSource:
      case Buffer::Kind::kLate:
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
      if (buffer.kind == Buffer::Kind::kLate) continue;
      int64_t& total = Account(report, buffer.kind);
      total += buffer.bytes;
      if (total > scheduler::kMaxTotalBytes / 4) {
        return ResourceExhausted("the program needs more than 2^60 bytes");
      }
    }
    const Traffic traffic = TrafficOf(plan_.run);
    report.collectives = static_cast<int64_t>(traffic.collectives);
    report.sent_bytes = static_cast<int64_t>(traffic.sent_bytes);
    report.peak_bytes = footprint_.peak_bytes;
    report.lower_bound_bytes = footprint_.lower_bound_bytes;
    report.creation_order_peak_bytes = footprint_.creation_order_peak_bytes;
    report.optimal = report.peak_bytes == report.lower_bound_bytes;
    report.explanation = footprint_.explanation;
    report.recomputed = footprint_.recomputed;
    double plain_cost = plan_.cost = footprint_.cost;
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
    const Graph& main = program_.main();
    std::vector<int64_t> priority(main.ops.size(), -1);
    for (int64_t i = std::ssize(origins_) - 1; i >= 0; --i) {
      priority[origins_[i].index()] = i;
    }
    SLUICE_ASSIGN_OR_RETURN(
        report.order, TopologicalOrder(main, priority, Effects(program_)));
    return absl::OkStatus();
  }

  const Program& program_;
  Placement& placement_;
  const BufferTable& buffers_;
  Plan plan_;
  Footprint footprint_;
  std::vector<OpId> origins_;
};

}  // namespace

absl::StatusOr<Plan> Assemble(const Program& program, Placement placement) {
  return Assembler(program, placement).Run();
}

}  // namespace sluice::lowering

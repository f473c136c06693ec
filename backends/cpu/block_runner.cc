#include "sluice/backends/cpu/block_runner.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "sluice/backends/cpu/tracer.h"
#include "sluice/backends/cpu/workers.h"

namespace sluice::cpu {
namespace {

// Less work than this does not get a run of its own.
constexpr double kSmallNs = 2000;
// Overlapping must promise to save this part of a block's time, and this much.
constexpr double kLeastSaving = 0.05;
constexpr double kLeastSavingNs = 16000;

// By run: how many of its predecessors have yet to finish.
struct Counters : KernelState {
  explicit Counters(int64_t count) : waiting(count) {}
  std::vector<std::atomic<int32_t>> waiting;
};

Cost CostOf(const KernelPtr& kernel) {
  return kernel == nullptr ? Cost() : kernel->cost();
}

}  // namespace

BlockRunner::BlockRunner(const lowering::Block& block,
                         std::vector<KernelPtr> kernels,
                         Compilation& compilation)
    : kernels_(std::move(kernels)) {
  names_.reserve(kernels_.size());
  for (int i = 0; i < kernels_.size(); ++i) {
    names_.push_back(block.steps[i].name);
    cost_.elapsed_ns += CostOf(kernels_[i]).elapsed_ns;
    cost_.threads = std::max(cost_.threads, CostOf(kernels_[i]).threads);
  }
  const double least_saving =
      std::max(kLeastSavingNs, kLeastSaving * cost_.elapsed_ns);
  if (compilation.threads == 1 || cost_.elapsed_ns < least_saving) return;

  const double longest_path_ns = FormRuns(block, compilation.threads);
  if (cost_.elapsed_ns - longest_path_ns < least_saving) {
    runs_ = std::vector<StepRun>();
    return;
  }
  for (int32_t i = 0; i < runs_.size(); ++i) {
    if (runs_[i].predecessor_count == 0) roots_.push_back(i);
  }
  cost_ = {std::max(longest_path_ns, cost_.elapsed_ns / compilation.threads),
           compilation.threads};
  counters_state_ = compilation.AddState(
      [count = runs_.size()] { return std::make_unique<Counters>(count); });
}

double BlockRunner::FormRuns(const lowering::Block& block, int threads) {
  std::vector<int32_t> run_of(kernels_.size());
  std::vector<double> start_ns;  // By run, given threads enough.
  std::vector<double> length_ns;
  // Steps that keep every thread busy would only get in each other's way.
  int32_t last_wide_run = -1;

  for (int32_t step = 0; step < kernels_.size(); ++step) {
    const Cost cost = CostOf(kernels_[step]);
    const std::vector<int32_t>& after = block.steps[step].after;
    const auto in_last_run = [&](int32_t other) {
      return other >= runs_.back().begin;
    };
    const bool joins =
        step > 0 && cost.elapsed_ns < kSmallNs &&
        (length_ns.back() < kSmallNs ||
         (!after.empty() && std::ranges::all_of(after, in_last_run)));
    if (!joins) {
      runs_.push_back({.begin = step});
      start_ns.push_back(0);
      length_ns.push_back(0);
    }
    const int32_t run = run_of[step] = static_cast<int32_t>(runs_.size()) - 1;
    runs_[run].end = step + 1;
    length_ns[run] += cost.elapsed_ns;

    const auto wait_for = [&](int32_t earlier) {
      std::vector<int32_t>& successors = runs_[earlier].successors;
      if (earlier == run || (!successors.empty() && successors.back() == run)) {
        return;
      }
      successors.push_back(run);
      ++runs_[run].predecessor_count;
      start_ns[run] =
          std::max(start_ns[run], start_ns[earlier] + length_ns[earlier]);
    };
    for (const int32_t earlier : after) wait_for(run_of[earlier]);
    if (cost.threads >= threads) {
      if (last_wide_run >= 0) wait_for(last_wide_run);
      last_wide_run = run;
    }
  }

  double longest_ns = 0;
  for (int i = 0; i < runs_.size(); ++i) {
    longest_ns = std::max(longest_ns, start_ns[i] + length_ns[i]);
  }
  return longest_ns;
}

void BlockRunner::TraceSteps(Context& context, int32_t begin,
                             int32_t end) const {
  for (int32_t i = begin; i < end && !context.has_failed(); ++i) {
    if (kernels_[i] == nullptr) continue;
    context.tracer->Watch(names_[i], [&] { kernels_[i]->Run(context); });
  }
}

void BlockRunner::RunSideBySide(Context& context) const {
  auto& waiting =
      static_cast<Counters&>(*context.states[counters_state_]).waiting;
  for (int i = 0; i < runs_.size(); ++i) {
    waiting[i].store(runs_[i].predecessor_count, std::memory_order_relaxed);
  }
  RunTasks(roots_, [&](int32_t next, Spawn spawn) {
    while (next >= 0) {
      const StepRun& run = runs_[std::exchange(next, -1)];
      RunSteps(context, run.begin, run.end);
      for (const int32_t successor : run.successors) {
        if (--waiting[successor] > 0) continue;
        if (next < 0) {
          next = successor;
        } else {
          spawn(successor);
        }
      }
    }
  });
}

}  // namespace sluice::cpu

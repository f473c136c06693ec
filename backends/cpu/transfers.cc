#include "sluice/backends/cpu/transfers.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "sluice/backends/cpu/block_runner.h"
#include "sluice/backends/cpu/collectives.h"
#include "sluice/backends/lowering/plan/access.h"
#include "sluice/backends/session/host_link.h"

namespace sluice::cpu {
namespace {

// A collective moves on only inside MPI, which is called after this much work.
constexpr double kLongestUnattendedNs = 100'000;

class TransferKernel final : public Kernel {
 public:
  explicit TransferKernel(const lowering::TransferStep& step)
      : stream_(step.stream),
        receives_(step.receives),
        item_(step.item.address) {}

  void Run(Context& context) const override {
    if (receives_) {
      context.host->Receive(stream_, context.At(item_));
    } else {
      context.host->Send(stream_, context.At(item_));
    }
  }

 private:
  int stream_;
  bool receives_;
  lowering::Address item_;
};

// Runs the stretches of a block one after another.
class StretchRunner final : public Kernel {
 public:
  // Takes the kernels of the steps from `begin` to `end`.
  void Add(const lowering::Block& block, std::vector<KernelPtr>& kernels,
           int32_t begin, int32_t end, Compilation& compilation) {
    if (begin == end) return;
    lowering::Block outline;  // Only names and edges.
    std::vector<KernelPtr> taken;
    taken.reserve(end - begin);
    for (int32_t i = begin; i < end; ++i) {
      lowering::Step& step = outline.steps.emplace_back();
      step.name = block.steps[i].name;
      for (const int32_t earlier : block.steps[i].after) {
        if (earlier >= begin) step.after.push_back(earlier - begin);
      }
      taken.push_back(std::move(kernels[i]));
    }
    stretches_.push_back(
        std::make_unique<BlockRunner>(outline, std::move(taken), compilation));
    const Cost& added = stretches_.back()->cost();
    cost_ = {cost_.elapsed_ns + added.elapsed_ns,
             std::max(cost_.threads, added.threads)};
  }

  void AddAdvance() { stretches_.push_back(CompileAdvance()); }

  void Run(Context& context) const override {
    for (const KernelPtr& stretch : stretches_) stretch->Run(context);
  }

 private:
  std::vector<KernelPtr> stretches_;
};

}  // namespace

KernelPtr CompileTransfer(const lowering::TransferStep& step) {
  return std::make_unique<TransferKernel>(step);
}

KernelPtr RunnerOf(const lowering::Block& block, std::vector<KernelPtr> kernels,
                   Compilation& compilation) {
  auto runner = std::make_unique<StretchRunner>();
  const auto count = static_cast<int32_t>(kernels.size());
  int32_t begin = 0;
  int under_way = 0;  // The collectives that have started and not finished.
  double unattended_ns = 0;  // Since MPI was last called.
  for (int32_t i = 0; i < count; ++i) {
    const lowering::Work& work = block.steps[i].work;
    if (const auto* end = std::get_if<lowering::CollectiveStep>(&work)) {
      under_way += end->finishes ? -1 : 1;
      unattended_ns = 0;
    } else if (under_way > 0 && unattended_ns > kLongestUnattendedNs) {
      runner->Add(block, kernels, std::exchange(begin, i), i, compilation);
      runner->AddAdvance();
      unattended_ns = 0;
    }
    if (kernels[i] != nullptr) unattended_ns += kernels[i]->cost().elapsed_ns;
    if (!lowering::HasEffect(work)) continue;
    runner->Add(block, kernels, begin, i, compilation);
    runner->Add(block, kernels, i, i + 1, compilation);
    begin = i + 1;
  }
  if (begin == 0) {
    return std::make_unique<BlockRunner>(block, std::move(kernels),
                                         compilation);
  }
  runner->Add(block, kernels, begin, count, compilation);
  return runner;
}

}  // namespace sluice::cpu

#include "sluice/backends/cpu/compile.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/overload.h"
#include "sluice/backends/cpu/attention/attention_kernel.h"
#include "sluice/backends/cpu/collectives.h"
#include "sluice/backends/cpu/fetch.h"
#include "sluice/backends/cpu/fused/fused_kernel.h"
#include "sluice/backends/cpu/launch.h"
#include "sluice/backends/cpu/products/block_product.h"
#include "sluice/backends/cpu/products/pool.h"
#include "sluice/backends/cpu/products/products.h"
#include "sluice/backends/cpu/sequential_steps.h"
#include "sluice/backends/cpu/sort.h"
#include "sluice/backends/cpu/transfers.h"
#include "sluice/backends/lowering/plan/communication.h"
#include "sluice/backends/session/host_link.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cpu {
namespace {

using lowering::Address;
using Compiled = absl::StatusOr<KernelPtr>;

bool Holds(const Context& context, const Address& condition) {
  return *context.At(condition) != std::byte{0};
}

// Is set for a control step that has a collective inside.
using JointName = std::optional<std::string>;

class BranchKernel final : public Kernel {
 public:
  BranchKernel(const lowering::BranchStep& step, std::vector<KernelPtr> blocks,
               JointName joint)
      : joint_(std::move(joint)),
        selector_(step.selector),
        is_switch_(step.is_switch),
        blocks_(std::move(blocks)) {
    for (const KernelPtr& block : blocks_) {
      cost_ = {std::max(cost_.elapsed_ns, block->cost().elapsed_ns),
               std::max(cost_.threads, block->cost().threads)};
    }
  }

  void Run(Context& context) const override {
    const int chosen = lowering::ChosenBranch(context.At(selector_), is_switch_,
                                              static_cast<int>(blocks_.size()));
    if (joint_) {
      const absl::Status status = context.host->AgreeOnBranch(*joint_, chosen);
      if (!status.ok()) return context.Fail(status);
    }
    blocks_[chosen]->Run(context);
  }

 private:
  JointName joint_;
  Address selector_;
  bool is_switch_;
  std::vector<KernelPtr> blocks_;
};

class LoopKernel final : public Kernel {
 public:
  LoopKernel(const lowering::LoopStep& step, LoopLevel level, KernelPtr body,
             JointName joint)
      : joint_(std::move(joint)),
        condition_(step.condition),
        max_trips_(step.max_trips.value_or(INT64_MAX)),
        level_(level),
        feeds_(step.feeds),
        body_(std::move(body)) {
    constexpr int64_t kGuessedTrips = 100;
    constexpr double kLongestNs = 1e15;  // Keeps nested loops' costs finite.
    const auto trips = static_cast<double>(
        condition_ ? std::min(max_trips_, kGuessedTrips) : max_trips_);
    cost_ = {std::min(trips * body_->cost().elapsed_ns, kLongestNs),
             body_->cost().threads};
  }

  void Run(Context& context) const override {
    HostLink& host = *context.host;
    for (int64_t trip = 0; trip < max_trips_ && !context.has_failed(); ++trip) {
      const bool is_due = !condition_ || Holds(context, *condition_);
      if (joint_ ? !AllAllow(context, *joint_, is_due)
                 : !(is_due && host.AllowsPass(level_) && Feed(context)))
        return;
      body_->Run(context);
    }
  }

 private:
  bool Feed(Context& context) const {
    return std::ranges::all_of(feeds_, [&](const lowering::TransferStep& feed) {
      return context.host->Feed(feed.stream, context.At(feed.item.address),
                                level_);
    });
  }

  bool AllAllow(Context& context, const std::string& name, bool is_due) const {
    const absl::StatusOr<bool> agreed = context.host->AgreeOnPass(
        name, level_, is_due, !feeds_.empty(), [&] { return Feed(context); });
    if (!agreed.ok()) context.Fail(agreed.status());
    return agreed.value_or(false);
  }

  JointName joint_;
  std::optional<Address> condition_;
  int64_t max_trips_;
  LoopLevel level_;
  std::vector<lowering::TransferStep> feeds_;
  KernelPtr body_;
};

// Its passes are one computation, so the host has no say between them.
class SliceLoopKernel final : public Kernel {
 public:
  SliceLoopKernel(Address slice, int64_t count, KernelPtr body)
      : slice_(slice), count_(count), body_(std::move(body)) {
    cost_ = {static_cast<double>(count) * body_->cost().elapsed_ns,
             body_->cost().threads};
  }

  void Run(Context& context) const override {
    for (int64_t slice = 0; slice < count_; ++slice) {
      *reinterpret_cast<int64_t*>(context.At(slice_)) = slice;
      body_->Run(context);
    }
  }

 private:
  Address slice_;
  int64_t count_;
  KernelPtr body_;
};

// One overload for each kind of work, so that a new kind fails to compile.
struct StepCompiler {
  Compiled operator()(const lowering::FusedStep& step) const {
    return CompileFused(step, workspace, compilation.threads);
  }
  Compiled operator()(const lowering::MatMulStep& step) const {
    return CompileProduct(step, workspace, compilation.threads);
  }
  Compiled operator()(const lowering::ConvStep& step) const {
    return CompileProduct(step, workspace, compilation.threads);
  }
  Compiled operator()(const lowering::BlockMatMulStep& step) const {
    return CompileBlockProduct(step, workspace, compilation.threads);
  }
  Compiled operator()(const lowering::PoolStep& step) const {
    return CompilePool(step, workspace, compilation.threads);
  }
  Compiled operator()(const lowering::PackStep& step) const {
    return CompilePack(step, compilation.threads);
  }
  Compiled operator()(const lowering::ScanStep& step) const {
    return CompileScan(step, compilation.threads);
  }
  Compiled operator()(const lowering::SortStep& step) const {
    return CompileSort(step, workspace, compilation.threads);
  }
  Compiled operator()(const lowering::ScatterStep& step) const {
    return CompileScatter(step, compilation.threads);
  }
  Compiled operator()(const lowering::AttentionStep& step) const {
    return CompileAttention(step, workspace, compilation.threads);
  }
  Compiled operator()(const lowering::AttentionGradientStep& step) const {
    return CompileAttention(step, workspace, compilation.threads);
  }

  Compiled operator()(const lowering::FetchStep& step) const {
    return compilation.fetcher->Compile(step, compilation.threads);
  }

  Compiled operator()(const lowering::LaunchStep& step) const {
    return CompileLaunch(step, compilation);
  }
  Compiled operator()(const lowering::TransferStep& step) const {
    return CompileTransfer(step);
  }
  Compiled operator()(const lowering::CollectiveStep& step) const {
    return CompileCollective(step, whole.name);
  }
  Compiled operator()(const lowering::BranchStep& step) const {
    std::vector<KernelPtr> blocks;
    for (const lowering::Block& block : step.blocks) {
      SLUICE_ASSIGN_OR_RETURN(blocks.emplace_back(),
                              CompileBlock(block, compilation, level));
    }
    return std::make_unique<BranchKernel>(step, std::move(blocks),
                                          joint_name());
  }
  Compiled operator()(const lowering::LoopStep& step) const {
    // The user's loops do not become inner ones by being sliced.
    SLUICE_ASSIGN_OR_RETURN(
        KernelPtr body, CompileBlock(step.body, compilation,
                                     step.slice ? level : LoopLevel::kInner));
    if (step.slice)
      return std::make_unique<SliceLoopKernel>(
          *step.slice, step.max_trips.value_or(1), std::move(body));
    return std::make_unique<LoopKernel>(step, level, std::move(body),
                                        joint_name());
  }
  Compiled operator()(const lowering::BarrierStep& /*step*/) const {
    return nullptr;
  }

  JointName joint_name() const {
    return Communicates(whole.work) ? JointName(whole.name) : std::nullopt;
  }

  const lowering::Step& whole;
  Compilation& compilation;
  LoopLevel level;
  Address workspace = whole.workspace;
};

}  // namespace

std::optional<lowering::Needs> QueryStep(const lowering::Work& work,
                                         int threads) {
  using Answer = std::optional<lowering::Needs>;
  return std::visit(
      absl::Overload(
          [](const lowering::FusedStep& step) -> Answer {
            return lowering::Needs{FusedWorkspaceBytes(step)};
          },
          [&](const lowering::MatMulStep& step) {
            return QueryProduct(step, threads);
          },
          [&](const lowering::ConvStep& step) {
            return QueryProduct(step, threads);
          },
          [&](const lowering::BlockMatMulStep& step) -> Answer {
            return lowering::Needs{
                CompileBlockProduct(step, {}, threads)->workspace_bytes()};
          },
          [&](const lowering::PoolStep& step) -> Answer {
            return lowering::Needs{PoolWorkspaceBytes(step, threads)};
          },
          [&](const lowering::SortStep& step) -> Answer {
            return lowering::Needs{SortWorkspaceBytes(step, threads)};
          },
          [&](const lowering::AttentionStep& step) -> Answer {
            return lowering::Needs{
                CompileAttention(step, {}, threads)->workspace_bytes()};
          },
          [&](const lowering::AttentionGradientStep& step) -> Answer {
            return lowering::Needs{
                CompileAttention(step, {}, threads)->workspace_bytes()};
          },
          [](const auto& /*step*/) -> Answer { return lowering::Needs(); }),
      work);
}

Compiled CompileBlock(const lowering::Block& block, Compilation& compilation,
                      LoopLevel level) {
  std::vector<KernelPtr> kernels;
  kernels.reserve(block.steps.size());
  for (const lowering::Step& step : block.steps) {
    Compiled kernel =
        std::visit(StepCompiler{step, compilation, level}, step.work);
    if (!kernel.ok()) return Annotate(kernel.status(), Quoted(step.name));
    kernels.push_back(*std::move(kernel));
  }
  return RunnerOf(block, std::move(kernels), compilation);
}

}  // namespace sluice::cpu

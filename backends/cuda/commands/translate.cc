#include "sluice/backends/cuda/commands/translate.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/commands/chaining.h"
#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/commands/fetch.h"
#include "sluice/backends/cuda/commands/steering.h"
#include "sluice/backends/cuda/commands/stretches.h"
#include "sluice/backends/cuda/kernels/generate.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/shapes/control.h"
#include "sluice/backends/cuda/libraries/attention.h"
#include "sluice/backends/cuda/libraries/causal_bias.h"
#include "sluice/backends/kernel/binding.h"
#include "sluice/backends/lowering/plan/access.h"
#include "sluice/backends/lowering/plan/communication.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/rounding.h"
#include "sluice/backends/lowering/plan/step_traits.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

using lowering::Step;
using Action = decltype(Command::action);

// The last of `steps` to write the byte at `condition`, if a short search finds
// it after the last branch or loop.
std::optional<int32_t> LastWriter(absl::Span<const Step> steps,
                                  lowering::Address condition, int64_t bytes) {
  constexpr int32_t kReach = 256;
  const auto count = static_cast<int32_t>(steps.size());
  for (int32_t i = count - 1; i >= std::max(count - kReach, 0); --i) {
    if (TraitsOf(steps[i].work).holds_blocks) {
      break;
    }
    bool found = false;
    bool is_certain = true;
    ForEachAccess(steps[i], [&](lowering::Address address,
                                lowering::ByteRange reach, bool writes) {
      const int64_t offset = condition.offset - address.offset;
      if (!writes || address.buffer != condition.buffer) return;
      if (offset < reach.begin || offset >= reach.end) return;
      found = true;
      is_certain &= reach.end - reach.begin == bytes;
    });
    if (found) return is_certain ? std::optional(i) : std::nullopt;
  }
  return std::nullopt;
}

class Translator {
 public:
  Translator(const ChipTarget& target, AlgorithmOf algorithm_of)
      : target_(target), algorithm_of_(algorithm_of) {}

  absl::StatusOr<Translation> Run(const lowering::Plan& plan) && {
    buffers_ = plan.buffers;
    const int64_t count = std::ssize(plan.buffers);
    result_.mailbox.buffer = lowering::BufferId(count);
    result_.mailbox.watched = lowering::BufferId(count + 1);
    SLUICE_ASSIGN_OR_RETURN(result_.setup, FormsOf(plan.setup));
    for (const lowering::Buffer& buffer : plan.buffers) {
      constants_.push_back(buffer.kind == lowering::Buffer::Kind::kConstant ||
                           buffer.kind == lowering::Buffer::Kind::kPrepared);
    }
    SLUICE_ASSIGN_OR_RETURN(result_.load, FormsOf(plan.load));
    SLUICE_ASSIGN_OR_RETURN(result_.run, FormsOf(plan.run));
    SLUICE_ASSIGN_OR_RETURN(result_.store, FormsOf(plan.store));
    return std::move(result_);
  }

 private:
  absl::StatusOr<Forms> FormsOf(const lowering::Block& block) {
    SLUICE_ASSIGN_OR_RETURN(Routine routine, RoutineOf(block));
    const auto forms_of = [&](const Routine& plain) {
      Functions& functions = result_.functions;
      return Forms{
          Chained(plain, functions),
          Chained(Steered(plain, result_.mailbox, functions), functions)};
    };
    if (!Communicates(block)) return forms_of(routine);
    return Forms{CutIntoStretches(std::move(routine), forms_of)};
  }

  absl::StatusOr<Routine> RoutineOf(const lowering::Block& block) {
    Routine routine;
    routine.reserve(block.steps.size());
    for (const Step& step : block.steps) {
      SLUICE_ASSIGN_OR_RETURN(Action action, ActionOf(step));
      if (auto* branch = std::get_if<Branch>(&action)) {
        branch->decided_by = LastWriter(
            {block.steps.data(), routine.size()}, branch->selector,
            std::get<lowering::BranchStep>(step.work).selector_bytes());
      }
      routine.push_back({std::move(action), step.after, step.name});
      routine.back().communicates =
          Communicates(step.work) && !routine.back().is_barrier();
    }
    return routine;
  }

  absl::StatusOr<Action> ActionOf(const Step& step) {
    if (std::optional<LibraryCall> call = AttentionCall(step)) return *call;
    if (IsGenerated(step.work, target_.allow_tf32())) return Generated(step);
    return std::visit([&](const auto& work) { return ActionOf(work, step); },
                      step.work);
  }

  // Nothing unless it is attention that cuDNN takes.
  std::optional<LibraryCall> AttentionCall(const Step& step) {
    const auto* work = std::get_if<lowering::AttentionStep>(&step.work);
    if (work == nullptr || !AsHeadAttention(*work) ||
        step.workspace_bytes < HeadAttention::kWorkspaceBytes ||
        (work->bias && !IsCausalBias(*work->bias, buffers_))) {
      return std::nullopt;
    }
    const absl::StatusOr<std::shared_ptr<Algorithm>> algorithm =
        algorithm_of_(step.work);
    if (!algorithm.ok()) return std::nullopt;
    return LibraryCall{.algorithm = *algorithm,
                       .input = work->query.address,
                       .weights = work->key.address,
                       .output = work->output.address,
                       .workspace = step.workspace,
                       .values = work->value.address};
  }

  template <typename Work>
  absl::StatusOr<Action> ActionOf(const Work& work, const Step& step) {
    if constexpr (std::is_base_of_v<lowering::LibraryStep, Work>) {
      const absl::StatusOr<std::shared_ptr<Algorithm>> algorithm =
          algorithm_of_(step.work);
      SLUICE_RETURN_IF_ERROR(Annotate(algorithm.status(), Quoted(step.name)));
      // The target may have forgotten the choice that lowering was told of.
      if (*algorithm != nullptr &&
          (*algorithm)->workspace_bytes() > step.workspace_bytes) {
        return Annotate(
            absl::UnavailableError("the library now needs a larger workspace "
                                   "than when the plan was made"),
            Quoted(step.name));
      }
      return LibraryCall{*algorithm,           work.input.address,
                         work.weights.address, work.output.address,
                         work.epilogue,        step.workspace};
    }
    return absl::InternalError("the CUDA target asks for no packed weights");
  }

  absl::StatusOr<Action> ActionOf(const lowering::FetchStep& work,
                                  const Step& step) {
    if (const std::optional<HostCopy> copy = AsHostCopy(work)) return *copy;
    return Generated({.work = AsFusedStep(work), .name = step.name});
  }

  absl::StatusOr<Action> ActionOf(const lowering::LaunchStep& work,
                                  const Step& /*step*/) {
    const prim::Launch& launch = work.launch;
    Parameter words;
    for (const auto& word : internal::LaunchWords(work)) {
      std::visit([&](auto value) { words.emplace_back(value); }, word);
    }
    return KernelCalls{{result_.functions.Users(launch.kernel),
                        internal::BlockCount(launch),
                        static_cast<uint32_t>(launch.block_size),
                        {std::move(words)}}};
  }

  // A collective is done when its node is, so its finish only passes that on.
  absl::StatusOr<Action> ActionOf(const lowering::CollectiveStep& work,
                                  const Step& step) {
    if (work.finishes) return KernelCalls();
    SLUICE_ASSIGN_OR_RETURN(std::shared_ptr<Algorithm> algorithm,
                            algorithm_of_(step.work));
    const lowering::Address input = work.input.value_or(work.output);
    return LibraryCall{std::move(algorithm), input, input, work.output};
  }

  static absl::StatusOr<Action> ActionOf(const lowering::BarrierStep& /*work*/,
                                         const Step& /*step*/) {
    return KernelCalls();
  }

  absl::StatusOr<Action> ActionOf(const lowering::BranchStep& work,
                                  const Step& /*step*/) {
    Branch branch = {work.selector, work.is_switch};
    for (const lowering::Block& block : work.blocks) {
      SLUICE_ASSIGN_OR_RETURN(branch.routines.emplace_back(), RoutineOf(block));
    }
    return branch;
  }

  absl::StatusOr<Action> ActionOf(const lowering::LoopStep& work,
                                  const Step& step) {
    if (work.slice) {
      Loop loop = {
          .max_trips = work.max_trips,
          .counter = *work.slice,
          .numbers_slice = result_.functions.Generated(NumberKernel())};
      SLUICE_ASSIGN_OR_RETURN(loop.body, RoutineOf(work.body));
      return loop;
    }
    Loop loop = {work.condition, work.max_trips, step.workspace, level_,
                 TransferOf(Request::Kind::kFeed, work.feeds)};
    level_ = LoopLevel::kInner;
    SLUICE_ASSIGN_OR_RETURN(loop.body, RoutineOf(work.body));
    level_ = loop.level;
    return loop;
  }

  absl::StatusOr<Action> ActionOf(const lowering::TransferStep& work,
                                  const Step& /*step*/) {
    return TransferOf(
        work.receives ? Request::Kind::kReceive : Request::Kind::kSend,
        {&work, 1});
  }

  // Makes room in the mailbox for its words and for the items of `steps`.
  Transfer TransferOf(Request::Kind kind,
                      absl::Span<const lowering::TransferStep> steps) {
    constexpr int64_t kMostBlocks = 1024;
    MailboxLayout& mailbox = result_.mailbox;
    Request request = {kind, level_};
    Transfer transfer;
    int64_t end = mail::kWordCount * sizeof(uint32_t);
    for (const lowering::TransferStep& step : steps) {
      const lowering::Address slot = {mailbox.buffer,
                                      AlignedUp(end, kBufferAlignment)};
      const int64_t bytes = step.item.type().byte_size();
      end = slot.offset + bytes;
      request.items.push_back({step.stream, slot.offset});
      if (bytes == 0) continue;
      const int64_t blocks =
          std::min((bytes - 1) / kCopyWidth / kCopyThreads + 1, kMostBlocks);
      const lowering::Address item = step.item.address;
      (step.receives ? transfer.after : transfer.before)
          .push_back({result_.functions.Generated(CopyKernel()),
                      static_cast<uint32_t>(blocks),
                      kCopyThreads,
                      {{step.receives ? item : slot},
                       {step.receives ? slot : item},
                       {static_cast<uint64_t>(bytes)}}});
    }
    mailbox.bytes = std::max(mailbox.bytes, end);
    if (steps.empty()) return transfer;
    mailbox.requests.push_back(std::move(request));
    transfer.request = mailbox.requests.size();
    return transfer;
  }

  absl::StatusOr<Action> Generated(const Step& step) {
    Chip chip = target_.chip();
    // A plan that was lowered for one size may have too little room.
    if (chip.sizes_vary &&
        WorkspaceBytes(step.work, chip) > step.workspace_bytes) {
      chip.sizes_vary = false;
    }
    absl::StatusOr<std::vector<KernelLaunch>> launches =
        GenerateLaunches(step.work, step.workspace, chip, constants_);
    SLUICE_RETURN_IF_ERROR(Annotate(launches.status(), Quoted(step.name)));
    KernelCalls calls;
    for (KernelLaunch& launch : *launches) {
      KernelCall& call = calls.emplace_back(
          KernelCall{result_.functions.Generated(std::move(launch.kernel)),
                     launch.blocks, launch.threads});
      for (const lowering::Address address : launch.arguments) {
        call.parameters.push_back({address});
      }
      for (const uint64_t bits : launch.numbers) {
        call.parameters.push_back({bits});
      }
    }
    return calls;
  }

  const ChipTarget& target_;
  AlgorithmOf algorithm_of_;
  Translation result_;
  absl::Span<const lowering::Buffer> buffers_;
  std::vector<bool> constants_;  // By buffer. None while they are being set up.
  LoopLevel level_ = LoopLevel::kOuter;  // Of the block that is translated.
};

}  // namespace

absl::StatusOr<Translation> Translate(const lowering::Plan& plan,
                                      const ChipTarget& target,
                                      AlgorithmOf algorithm_of) {
  return Translator(target, algorithm_of).Run(plan);
}

}  // namespace sluice::cuda

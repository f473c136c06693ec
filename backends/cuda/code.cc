#include "sluice/backends/cuda/code.h"

#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/command.h"
#include "sluice/backends/cuda/gpu.h"
#include "sluice/backends/cuda/gpu_target.h"
#include "sluice/backends/cuda/kernels/compiler.h"
#include "sluice/backends/cuda/kernels/control.h"
#include "sluice/backends/cuda/kernels/generate.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/nvrtc.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/kernel/binding.h"
#include "sluice/backends/kernel/code.h"
#include "sluice/backends/lowering/plan.h"
#include "sluice/backends/lowering/view.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

using lowering::Step;
using Action = decltype(Command::action);

absl::Status DumpSource(const std::filesystem::path& folder,
                        absl::Span<const Kernel> kernels) {
  std::error_code ignored;  // Writing then fails too.
  std::filesystem::create_directories(folder, ignored);
  const std::filesystem::path path = folder / "kernels.cu";
  std::ofstream file(path);
  file << ModuleSource(kernels);
  file.close();
  if (file.good()) return absl::OkStatus();
  return InvalidArgument("cannot write ", Quoted(path.string()));
}

class Translator {
 public:
  Translator(absl::Span<const sluice::Kernel> users_kernels, GpuTarget& target,
             const Nvrtc& nvrtc, const CudaOptions& options)
      : users_kernels_(users_kernels),
        target_(target),
        nvrtc_(nvrtc),
        options_(options) {}

  absl::StatusOr<Code> Run(const lowering::Plan& plan) && {
    code_.mailbox.buffer = lowering::BufferId(std::ssize(plan.buffers));
    SLUICE_ASSIGN_OR_RETURN(code_.setup, RoutineOf(plan.setup));
    SLUICE_ASSIGN_OR_RETURN(code_.load, RoutineOf(plan.load));
    SLUICE_ASSIGN_OR_RETURN(code_.run, RoutineOf(plan.run));
    SLUICE_ASSIGN_OR_RETURN(code_.store, RoutineOf(plan.store));
    if (!options_.dump_directory.empty()) {
      SLUICE_RETURN_IF_ERROR(DumpSource(options_.dump_directory, uncompiled_));
    }
    SLUICE_RETURN_IF_ERROR(CompileAndLoad());
    if (has_control_flow_ && options_.mode == CudaOptions::Mode::kGraph) {
      code_.control = LoadControlKernels();
    }
    return std::move(code_);
  }

 private:
  absl::StatusOr<Routine> RoutineOf(const lowering::Block& block) {
    Routine routine;
    routine.reserve(block.steps.size());
    for (const Step& step : block.steps) {
      SLUICE_ASSIGN_OR_RETURN(
          Action action,
          std::visit([&](const auto& work) { return ActionOf(work, step); },
                     step.work));
      routine.push_back({std::move(action), step.after, step.name});
    }
    return routine;
  }

  absl::StatusOr<Action> ActionOf(const lowering::FusedStep& /*work*/,
                                  const Step& step) {
    return Generated(step);
  }
  absl::StatusOr<Action> ActionOf(const lowering::ScanStep& /*work*/,
                                  const Step& step) {
    return Generated(step);
  }
  absl::StatusOr<Action> ActionOf(const lowering::ScatterStep& /*work*/,
                                  const Step& step) {
    return Generated(step);
  }
  absl::StatusOr<Action> ActionOf(const lowering::MatMulStep& work,
                                  const Step& step) {
    return FromLibrary(target_.AlgorithmFor(work), work, step);
  }
  absl::StatusOr<Action> ActionOf(const lowering::ConvStep& work,
                                  const Step& step) {
    return FromLibrary(target_.AlgorithmFor(work), work, step);
  }
  static absl::StatusOr<Action> ActionOf(const lowering::PackStep& /*work*/,
                                         const Step& /*step*/) {
    return absl::InternalError("the CUDA target asks for no packed weights");
  }
  absl::StatusOr<Action> ActionOf(const lowering::LaunchStep& work,
                                  const Step& /*step*/) {
    const prim::Launch& launch = work.launch;
    const absl::StatusOr<const CUfunction*> function =
        LoadUsers(internal::FindKernel(users_kernels_, launch.kernel));
    SLUICE_RETURN_IF_ERROR(
        Annotate(function.status(), "kernel ", Quoted(launch.kernel)));
    return KernelCalls{{*function,
                        internal::BlockCount(launch),
                        static_cast<uint32_t>(launch.block_size),
                        {internal::LaunchWords(work)}}};
  }
  static absl::StatusOr<Action> ActionOf(const lowering::BarrierStep& /*work*/,
                                         const Step& /*step*/) {
    return KernelCalls();
  }

  absl::StatusOr<Action> ActionOf(const lowering::IfStep& work,
                                  const Step& /*step*/) {
    has_control_flow_ = true;
    Branch branch = {work.condition};
    SLUICE_ASSIGN_OR_RETURN(branch.then_routine, RoutineOf(work.then_block));
    SLUICE_ASSIGN_OR_RETURN(branch.else_routine, RoutineOf(work.else_block));
    return branch;
  }

  absl::StatusOr<Action> ActionOf(const lowering::LoopStep& work,
                                  const Step& step) {
    has_control_flow_ = true;
    Loop loop = {work.condition, work.max_trips, step.workspace, level_,
                 TransferOf(Request::Kind::kFeed, work.feeds)};
    level_ = LoopLevel::kInner;
    SLUICE_ASSIGN_OR_RETURN(loop.body, RoutineOf(work.body));
    level_ = loop.level;
    return loop;
  }

  absl::StatusOr<Action> ActionOf(const lowering::TransferStep& work,
                                  const Step& /*step*/) {
    has_control_flow_ = true;
    return TransferOf(
        work.receives ? Request::Kind::kReceive : Request::Kind::kSend,
        {&work, 1});
  }

  // Makes room in the mailbox for its words and for the items of `steps`.
  Transfer TransferOf(Request::Kind kind,
                      absl::Span<const lowering::TransferStep> steps) {
    constexpr int64_t kMostBlocks = 1024;
    MailboxLayout& mailbox = code_.mailbox;
    Request request = {kind, level_};
    Transfer transfer;
    int64_t end = mail::kWordCount * sizeof(uint32_t);
    for (const lowering::TransferStep& step : steps) {
      const lowering::Address slot = {
          mailbox.buffer,
          (end + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment};
      const int64_t bytes = step.item.type().byte_size();
      end = slot.offset + bytes;
      request.items.push_back({step.stream, slot.offset});
      if (bytes == 0) continue;
      const int64_t blocks =
          std::min((bytes - 1) / kCopyWidth / kCopyThreads + 1, kMostBlocks);
      const lowering::Address item = step.item.address;
      (step.receives ? transfer.after : transfer.before)
          .push_back({Require(CopyKernel()),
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
    absl::StatusOr<std::vector<KernelLaunch>> launches =
        GenerateLaunches(step.work, step.workspace, target_.chip());
    SLUICE_RETURN_IF_ERROR(Annotate(launches.status(), Quoted(step.name)));
    KernelCalls calls;
    for (KernelLaunch& launch : *launches) {
      KernelCall& call = calls.emplace_back(KernelCall{
          Require(std::move(launch.kernel)), launch.blocks, launch.threads});
      for (const lowering::Address address : launch.arguments) {
        call.parameters.push_back({address});
      }
    }
    return calls;
  }

  static absl::StatusOr<Action> FromLibrary(
      const absl::StatusOr<Algorithm*>& algorithm,
      const lowering::LibraryStep& work, const Step& step) {
    SLUICE_RETURN_IF_ERROR(Annotate(algorithm.status(), Quoted(step.name)));
    CHECK_LE((*algorithm)->workspace_bytes(), step.workspace_bytes);
    return LibraryCall{*algorithm,           work.input.address,
                       work.weights.address, work.output.address,
                       work.epilogue,        step.workspace};
  }

  // Where the kernel's function will be after the next CompileAndLoad.
  const CUfunction* Require(Kernel kernel) {
    const auto [entry, is_new] = code_.functions.try_emplace(kernel.name);
    if (is_new) uncompiled_.push_back(std::move(kernel));
    return &entry->second;
  }

  absl::Status CompileAndLoad() {
    const CompileOptions options = {
        .architecture = target_.gpu().info().architecture,
        .cache_folder = options_.cache_directory.has_value()
                            ? std::filesystem::path(*options_.cache_directory)
                            : DefaultCacheFolder()};
    SLUICE_ASSIGN_OR_RETURN(
        const std::vector<CompiledModule> modules,
        CompileKernels(nvrtc_, std::exchange(uncompiled_, {}), options));
    for (const CompiledModule& module : modules) {
      SLUICE_ASSIGN_OR_RETURN(CUmodule loaded, Load(module.image.c_str()));
      for (const std::string& name : module.kernel_names) {
        SLUICE_RETURN_IF_ERROR(target_.gpu().driver().ModuleGetFunction(
            &code_.functions[name], loaded, name.c_str()));
      }
    }
    return absl::OkStatus();
  }

  // `image` is a cubin, a fatbin or PTX.
  absl::StatusOr<CUmodule> Load(const void* image) {
    const Gpu& gpu = target_.gpu();
    CUmodule module = nullptr;
    SLUICE_RETURN_IF_ERROR(gpu.driver().ModuleLoadData(&module, image));
    code_.modules.push_back(gpu.Own(module, [&gpu](CUmodule owned) {
      return gpu.driver().ModuleUnload(owned);
    }));
    return module;
  }

  absl::StatusOr<const CUfunction*> LoadUsers(
      const internal::KernelCode& kernel) {
    if (kernel.cuda_image == nullptr)
      return InvalidArgument("it was built without CUDA");
    CUmodule& module = users_modules_[kernel.cuda_image];
    if (module == nullptr) {
      SLUICE_ASSIGN_OR_RETURN(module, Load(kernel.cuda_image));
    }
    // The quotes keep it apart from the names of generated kernels.
    CUfunction& function = code_.functions[Quoted(kernel.name)];
    if (function == nullptr) {
      SLUICE_RETURN_IF_ERROR(target_.gpu().driver().ModuleGetFunction(
          &function, module, kernel.cuda_entry));
    }
    return &function;
  }

  absl::StatusOr<ControlKernels> LoadControlKernels() {
    const ControlKernels kernels = {
        Require(BranchKernel()), Require(EnterLoopKernel()),
        Require(ContinueLoopKernel()), Require(AskKernel()),
        Require(NoOpKernel())};
    SLUICE_RETURN_IF_ERROR(CompileAndLoad());
    return kernels;
  }

  absl::Span<const sluice::Kernel> users_kernels_;
  GpuTarget& target_;
  const Nvrtc& nvrtc_;
  const CudaOptions& options_;
  Code code_;
  std::vector<Kernel> uncompiled_;
  std::map<const void*, CUmodule> users_modules_;  // By image.
  bool has_control_flow_ = false;
  LoopLevel level_ = LoopLevel::kOuter;  // Of the block that is translated.
};

}  // namespace

absl::StatusOr<Code> Translate(const lowering::Plan& plan,
                               absl::Span<const sluice::Kernel> users_kernels,
                               GpuTarget& target, const Nvrtc& nvrtc,
                               const CudaOptions& options) {
  return Translator(users_kernels, target, nvrtc, options).Run(plan);
}

}  // namespace sluice::cuda

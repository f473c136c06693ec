#include "sluice/backends/cuda/backend.h"

#include <memory>
#include <optional>
#include <utility>
#include <variant>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/commands/code.h"
#include "sluice/backends/cuda/commands/kernel_loader.h"
#include "sluice/backends/cuda/commands/translate.h"
#include "sluice/backends/cuda/driver/driver.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/gpu_allocator.h"
#include "sluice/backends/cuda/gpu_executable.h"
#include "sluice/backends/cuda/gpu_target.h"
#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"
#include "sluice/backends/cuda/libraries/cublas_lt.h"
#include "sluice/backends/cuda/libraries/cudnn.h"
#include "sluice/backends/cuda/toolkit.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/lowering/plan/communication.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/backends/session/executable.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::shared_ptr<const Gpu> gpu, const Nvrtc& nvrtc,
              const Toolkit& toolkit, CudaOptions options, bool allow_threads)
      : gpu_(std::move(gpu)),
        allocator_(gpu_),
        options_(std::move(options)),
        allow_threads_(allow_threads),
        target_(*gpu_, toolkit, options_.allow_tf32),
        loader_(*gpu_, nvrtc, options_),
        open_nccl_(toolkit.nccl) {}

  lowering::Target& target() override { return target_; }

  const Allocator& allocator() const override { return allocator_; }

  void ExpectManySizes() override { target_.ExpectManySizes(); }

  absl::StatusOr<std::unique_ptr<CompiledPlan>> Compile(
      const lowering::Plan& plan,
      absl::Span<const sluice::Kernel> kernels) override {
    const absl::Cleanup forget = [&] { target_.ForgetOldChoices(); };
    CudaOptions options = options_;
    // In a graph, a kernel spins for as long as a callback takes. A watchdog
    // would end it, and with it all CUDA work in the process.
    if (!plan.streams.empty() && gpu_->info().has_watchdog) {
      options.mode = CudaOptions::Mode::kStream;
    }
    std::optional<GpuCollectives> collectives;
    if (auto groups = lowering::OutlineOf(plan.run).groups; !groups.empty()) {
      SLUICE_ASSIGN_OR_RETURN(const Nccl* nccl, open_nccl_());
      collectives.emplace(*nccl, gpu_->info().index, std::move(groups));
    }
    const auto algorithm_of = [&](const lowering::Work& work) {
      const auto* step = std::get_if<lowering::CollectiveStep>(&work);
      return step != nullptr && collectives ? collectives->AlgorithmFor(*step)
                                            : target_.AlgorithmFor(work);
    };
    std::unique_ptr<CompiledPlan> compiled;
    SLUICE_RETURN_IF_ERROR(gpu_->Enter([&] {
      SLUICE_ASSIGN_OR_RETURN(Translation translation,
                              Translate(plan, target_, algorithm_of));
      SLUICE_ASSIGN_OR_RETURN(Code code, LoadCode(std::move(translation),
                                                  kernels, loader_, options));
      SLUICE_ASSIGN_OR_RETURN(
          compiled,
          MakeCompiledPlan(allocator_, options_, plan, std::move(code),
                           collectives, allow_threads_));
      return absl::OkStatus();
    }));
    return compiled;
  }

 private:
  std::shared_ptr<const Gpu> gpu_;
  GpuAllocator allocator_;
  const CudaOptions options_;  // Compiled plans read it, on any thread.
  bool allow_threads_;
  GpuTarget target_;
  KernelLoader loader_;
  decltype(Toolkit::nccl) open_nccl_;
};

}  // namespace

Toolkit InstalledToolkit() {
  return {OpenDriver, OpenNvrtc, OpenCublasLt, OpenCudnn, OpenNccl};
}

absl::StatusOr<std::shared_ptr<Backend>> OpenCudaBackend(
    int index, const CudaOptions& options, const Toolkit& toolkit,
    bool allow_threads) {
  SLUICE_ASSIGN_OR_RETURN(const Driver* driver, toolkit.driver());
  SLUICE_ASSIGN_OR_RETURN(const Nvrtc* nvrtc, toolkit.nvrtc());
  SLUICE_ASSIGN_OR_RETURN(std::unique_ptr<Gpu> gpu, Gpu::Open(*driver, index));
  return std::make_shared<CudaBackend>(std::move(gpu), *nvrtc, toolkit, options,
                                       allow_threads);
}

}  // namespace sluice::cuda

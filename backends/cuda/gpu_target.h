// Answers lowering's questions for one GPU, with its libraries.
//
// An algorithm is chosen once for each distinct library step and kept, so the
// workspace that lowering reserves belongs to the algorithm that later runs.
// Plans share in the algorithms that they use, so old choices can be forgotten.

#ifndef SLUICE_BACKENDS_CUDA_GPU_TARGET_H_
#define SLUICE_BACKENDS_CUDA_GPU_TARGET_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/chip_target.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/libraries/attention.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/cuda/recently_used.h"
#include "sluice/backends/cuda/toolkit.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"

namespace sluice::cuda {

class GpuTarget final : public ChipTarget {
 public:
  // Of each library, from one plan to the next.
  static constexpr size_t kKeptChoices = 256;

  GpuTarget(const Gpu& gpu, Toolkit toolkit, bool allow_tf32)
      : ChipTarget(gpu.info().chip(), allow_tf32),
        gpu_(gpu),
        toolkit_(std::move(toolkit)) {}

  // For a product, a convolution or attention. It must not outlive the target.
  // kUnimplemented for a step that is refused.
  absl::StatusOr<std::shared_ptr<Algorithm>> AlgorithmFor(
      const lowering::Work& work);

  // For when a plan has its algorithms. It also forgets failures that may pass,
  // such as a want of memory.
  void ForgetOldChoices();

 private:
  // A step whose library is missing or broken is accepted, so that the session
  // fails with the reason instead of running slowly.
  std::optional<lowering::Needs> AskLibrary(
      const lowering::Work& work) override;

  // All that a choice may depend on.
  using Key = std::vector<int64_t>;
  using Choice = absl::StatusOr<std::shared_ptr<Algorithm>>;

  template <typename Step>
  struct Choices {
    std::unique_ptr<Library<Step>> library;  // Started on first use.
    RecentlyUsed<Key, Choice> made;
  };

  template <typename Step>
  Choice Choose(const Step& step, Choices<Step>& choices, const auto& open,
                auto start);

  const Gpu& gpu_;
  Toolkit toolkit_;
  Choices<lowering::MatMulStep> matmuls_;
  Choices<lowering::ConvStep> convolutions_;
  Choices<HeadAttention> attentions_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_GPU_TARGET_H_

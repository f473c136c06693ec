#include "sluice/backends/cuda/chip_target.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <variant>

#include "sluice/backends/cuda/kernels/generate.h"
#include "sluice/backends/cuda/libraries/attention.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/backends/session/allocator.h"
#include "sluice/ir/dtype.h"

namespace sluice::cuda {

bool ChipTarget::FusesRows(int64_t row_count, int64_t row_length) const {
  return cuda::FusesRows(row_count, row_length, chip_);
}

int64_t ChipTarget::CreationBytes(const lowering::Plan& plan) const {
  if (!KeepsSourcesOnHost(plan)) return Target::CreationBytes(plan);
  return plan.memory.weight_bytes +
         plan.buffers[plan.setup_arena.index()].bytes;
}

bool ChipTarget::TakesAttention(DType dtype, int64_t key_width,
                                int64_t value_width) const {
  return cuda::TakesAttention(dtype, key_width, value_width);
}

std::optional<lowering::Needs> ChipTarget::Query(const lowering::Work& work) {
  // cuDNN compiles each attention that it is asked about, so it is asked only
  // about those of the final plan, and there is room for either answer.
  const auto* attention = std::get_if<lowering::AttentionStep>(&work);
  if (attention != nullptr && AsHeadAttention(*attention)) {
    return lowering::Needs{
        std::max(WorkspaceBytes(work, chip_), HeadAttention::kWorkspaceBytes)};
  }
  const lowering::LibraryStep* product = std::get_if<lowering::ConvStep>(&work);
  if (product != nullptr) {
    const lowering::View& weights = product->weights;
    if (!HasOrder(weights, lowering::ChannelsLast(weights.rank()))) {
      return std::nullopt;
    }
  } else {
    product = std::get_if<lowering::MatMulStep>(&work);
  }
  if (product == nullptr || IsGenerated(work, allow_tf32_)) {
    return lowering::Needs{WorkspaceBytes(work, chip_)};
  }
  // Neither library clamps, so that is left to a fused step.
  if (!IsFloat(product->output.dtype) || product->epilogue.clamp) {
    return std::nullopt;
  }
  // cuBLASLt does not promise that its ReLU keeps NaN.
  if (product->epilogue.relu &&
      std::holds_alternative<lowering::MatMulStep>(work))
    return std::nullopt;
  return AskLibrary(work);
}

}  // namespace sluice::cuda

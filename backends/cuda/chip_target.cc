#include "sluice/backends/cuda/chip_target.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <tuple>
#include <variant>

#include "sluice/backends/cuda/kernels/generate.h"
#include "sluice/backends/cuda/libraries/attention.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/backends/session/allocator.h"
#include "sluice/ir/dtype.h"

namespace sluice::cuda {
namespace {

// What cuBLASLt asks of i8 matrices in their ordinary layout: each runs along
// the depth, and pointers and sizes are multiples of four.
bool SuitsIntegerLibrary(const lowering::LibraryStep& step) {
  const auto& [input, weights, output] =
      std::tie(step.input, step.weights, step.output);
  if (input.dtype != kI8 || weights.dtype != kI8 || output.dtype != kI32 ||
      output.rank() != 2 || step.epilogue != lowering::Epilogue() ||
      input.strides[1] != 1 || weights.strides[0] != 1) {
    return false;
  }
  return (weights.shape[0] | weights.shape[1] | input.strides[0] |
          weights.strides[1] | input.address.offset | weights.address.offset) %
             4 ==
         0;
}

}  // namespace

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
  if (product != nullptr && (product->weights.dtype != product->output.dtype ||
                             product->epilogue.rescale)) {
    // The generated product and cuDNN take one dtype.
    if (!std::holds_alternative<lowering::MatMulStep>(work) ||
        !SuitsIntegerLibrary(*product))
      return std::nullopt;
    return AskLibrary(work);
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

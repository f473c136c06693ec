// Attention in f16 and bf16 on cuDNN's fused engines.
//
// It is described op by op, in the pattern that those engines recognise. The
// library's single attention operation takes no causal mask in version 9.20.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_ATTENTION_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_ATTENTION_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/lowering/plan/attention_step.h"
#include "sluice/backends/lowering/plan/view.h"

namespace sluice::cuda {

struct Cudnn;

// An AttentionStep as cuDNN takes it. The views are [batch, heads, rows,
// width], and only the heads of keys and values may be fewer.
struct HeadAttention {
  // No engine gets more. Those for an H100 ask for 256 bytes.
  static constexpr int64_t kWorkspaceBytes = 1024;

  lowering::View query;
  lowering::View key;
  lowering::View value;
  lowering::View output;
  float scale = 1;
  bool is_causal = false;
};

// Nothing if cuDNN would compute something else, or cannot be trusted with the
// layout: its heuristics do not look at strides or at the size of a grid.
// A bias is taken for the causal mask. Only IsCausalBias can tell that it is,
// once the plan has its constants.
std::optional<HeadAttention> AsHeadAttention(
    const lowering::AttentionStep& step);

absl::StatusOr<std::unique_ptr<Library<HeadAttention>>> StartAttentions(
    const Gpu& gpu, const Cudnn& api);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_ATTENTION_H_

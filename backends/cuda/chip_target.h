// Answers lowering's questions from a description of a GPU alone.

#ifndef SLUICE_BACKENDS_CUDA_CHIP_TARGET_H_
#define SLUICE_BACKENDS_CUDA_CHIP_TARGET_H_

#include <cstdint>
#include <optional>

#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/ir/dtype.h"

namespace sluice::cuda {

class ChipTarget : public lowering::Target {
 public:
  ChipTarget(const Chip& chip, bool allow_tf32)
      : chip_(chip), allow_tf32_(allow_tf32) {}

  int64_t alignment() const final { return kBufferAlignment; }
  bool FusesRows(int64_t row_count, int64_t row_length) const final;
  bool WantsSignedMatrices() const final { return true; }
  bool FusesVectorProducts() const final { return true; }
  bool TakesAttention(DType dtype, int64_t key_width,
                      int64_t value_width) const final;
  // About as much work as passing through a conditional node takes.
  int64_t speculation_limit() const final { return 1 << 18; }
  std::optional<lowering::Needs> Query(const lowering::Work& work) final;
  bool Fetches(const Array& /*constant*/) const final { return true; }
  int64_t CreationBytes(const lowering::Plan& plan) const final;
  int64_t StagingBytes(const lowering::Plan& plan) const final {
    return plan.memory.input_bytes + plan.memory.output_bytes;
  }

  // From now on, kernels take their sizes as arguments.
  void ExpectManySizes() { chip_.sizes_vary = true; }

  const Chip& chip() const { return chip_; }
  bool allow_tf32() const { return allow_tf32_; }

 private:
  // For a float product or convolution. Only a real GPU's libraries can tell,
  // so without one each is taken to need nothing.
  virtual std::optional<lowering::Needs> AskLibrary(
      const lowering::Work& /*work*/) {
    return lowering::Needs();
  }

  Chip chip_;
  bool allow_tf32_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_CHIP_TARGET_H_

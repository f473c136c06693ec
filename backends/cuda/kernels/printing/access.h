// What a fused step's strides and offsets say about how it touches memory.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_ACCESS_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_ACCESS_H_

#include <cstdint>
#include <vector>

#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/lowering/plan/fused_step.h"

namespace sluice::cuda {

// The widest access that a thread can make.
inline constexpr int kPackBytes = 16;

class Accesses {
 public:
  explicit Accesses(const lowering::FusedStep& step);

  const lowering::FusedStep& step() const { return step_; }

  // A mask of the axes along which an instruction's value may vary.
  uint64_t varying(int32_t value) const { return varying_[value]; }

  // The loads with the most elements, which decide the kernel's speed. The
  // others are broadcast, and mostly come from a cache.
  const std::vector<int32_t>& main_loads() const { return main_loads_; }

  // Whether any `width` elements that start at a multiple of `width` along
  // `axis` are adjacent and aligned.
  bool LoadsPacks(int32_t load, int axis, int width) const;
  bool StoresPacks(int axis, int width) const;

  // How many elements along `axis` a thread should take at a time: enough for
  // 16 bytes of the main operands, if those allow it. With `ragged`, it need
  // not divide the extent. Where sizes vary, it is 16 bytes or one element.
  int PackWidth(int axis, const Sizes& sizes, bool ragged = false) const;

  // How many packs a thread should have in flight to hide memory's latency.
  int Slots(int width, int bytes_in_flight) const;

  // `in0`, `in1` and so on for the loads, then `out0` and so on.
  std::vector<Parameter> Parameters() const;

 private:
  bool HasPacks(const lowering::Operand& operand, int32_t run_time_offset,
                int axis, int width) const;
  int64_t WidestElement() const;

  const lowering::FusedStep& step_;
  std::vector<uint64_t> varying_;
  // By instruction: how many low bits of an i64 are known to be zero.
  std::vector<int> zero_bits_;
  std::vector<int32_t> main_loads_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_ACCESS_H_

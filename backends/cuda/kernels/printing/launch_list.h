// Collects the launches of one step, and hands out its workspace.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_LAUNCH_LIST_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_LAUNCH_LIST_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"

namespace sluice::cuda {

struct Parameter {
  std::string name;
  DType dtype = kF32;
  lowering::Address address;
  bool written = false;
};

struct Grid {
  int64_t blocks = 1;  // May be more than a launch can have.
  int threads = 1;
  // Bounds the body's values of type `Index`, if the thread count does not.
  int64_t index_bound = 0;
  bool awaits_itself = false;  // The body has kAwaitInputs in it.
};

class LaunchList {
 public:
  LaunchList(lowering::Address workspace, const Chip& chip,
             const std::vector<bool>& constants)
      : workspace_(workspace),
        chip_(chip),
        constants_(constants),
        sizes_(chip.sizes_vary) {}

  bool IsConstant(lowering::Address address) const {
    const int32_t buffer = address.buffer.index();
    return buffer >= 0 && buffer < constants_.size() && constants_[buffer];
  }
  const Chip& chip() const { return chip_; }
  Sizes& sizes() { return sizes_; }
  int64_t workspace_bytes() const { return workspace_bytes_; }
  std::vector<KernelLaunch> Take() && { return std::move(launches_); }

  // Aligned as a buffer is.
  lowering::Address Reserve(int64_t count, DType dtype);

  // `body` runs once for each value of `block` below grid.blocks. That has the
  // unsigned type `Index`, which has 32 bits if they are enough.
  void Add(std::string_view shape, const Grid& grid,
           const std::vector<Parameter>& parameters, std::string_view body);

 private:
  lowering::Address workspace_;
  Chip chip_;
  const std::vector<bool>& constants_;
  Sizes sizes_;
  int64_t workspace_bytes_ = 0;
  std::vector<KernelLaunch> launches_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_LAUNCH_LIST_H_

// Several launches of one block each, as one.
//
// Starting a kernel takes longer than such a launch does. So a few scalar
// steps, and the kernel that steers a conditional node, run one after another
// in one block, with a barrier between them.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_CHAIN_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_CHAIN_H_

#include <cstdint>
#include <vector>

#include "sluice/backends/cuda/kernels/kernel.h"

namespace sluice::cuda {

class Chain {
 public:
  // Whether a launch of `kernel` may come next.
  bool Takes(const Kernel& kernel, uint32_t blocks) const;
  void Add(Kernel kernel);

  bool empty() const { return links_.empty(); }
  // Takes the parameters of each link in turn.
  Kernel Joined() const;

 private:
  std::vector<Kernel> links_;
  int threads_ = 1;
  int parameter_count_ = 0;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_CHAIN_H_

// Attention in 16 bits, on both sides of what cuDNN is given.

#ifndef SLUICE_TESTS_BACKENDS_CUDA_ATTENTION_CASES_H_
#define SLUICE_TESTS_BACKENDS_CUDA_ATTENTION_CASES_H_

#include <vector>

#include "sluice/tests/conformance/case.h"

namespace sluice::cuda {

struct HalfAttention {
  conformance::Case test;
  bool suits_cudnn = false;
};

// The first suits cuDNN.
std::vector<HalfAttention> HalfAttentions();

}  // namespace sluice::cuda

#endif  // SLUICE_TESTS_BACKENDS_CUDA_ATTENTION_CASES_H_

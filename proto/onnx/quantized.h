// A tensor of floats, as the integers that it is made from.

#ifndef SLUICE_PROTO_ONNX_QUANTIZED_H_
#define SLUICE_PROTO_ONNX_QUANTIZED_H_

#include <cstdint>

#include "sluice/ops/tensor.h"

namespace sluice::onnx {

// Stands for (codes - zero) * scale.
struct Quantized {
  bool is_per_tensor() const { return scale.type().element_count() == 1; }

  Tensor codes;
  // One element, a vector along `axis`, or with a block, of the codes' rank.
  Tensor scale;
  Tensor zero;  // Likewise. It is inert for 0.
  int64_t axis = 0;
  int64_t block = 0;  // How many positions along `axis` share a scale.
  // Whether the codes and the zeros, which are of 8 bits, would fit 4.
  bool has_4_bits = false;
};

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_QUANTIZED_H_

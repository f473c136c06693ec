// Weights that are stored in a few bits each.

#ifndef SLUICE_OPS_QUANTIZATION_H_
#define SLUICE_OPS_QUANTIZATION_H_

#include <cstdint>
#include <optional>

#include "sluice/ir/dtype.h"
#include "sluice/ops/tensor.h"

namespace sluice {

struct DequantizeOptions {
  int64_t bits = 4;  // Of a code: 2, 4 or 8.
  // u8, in the shape of the scales. Without them, each is 2^(bits - 1).
  std::optional<Tensor> zeros = std::nullopt;
  DType dtype = kF32;  // Of the result.
};

// The matrix [rows, columns] of (code - zero) * scale, where each row is a few
// blocks with a scale each. `codes` is u8 [rows, blocks, bytes], with the first
// code of a byte in its lowest bits, and `scales` is [rows, blocks].
//
// A session never keeps the result. MatMul(x, SwapAxes(matrix, 0, 1)) and
// Take(matrix, rows) read the codes themselves.
Tensor Dequantize(const Operand& codes, const Operand& scales,
                  const DequantizeOptions& options = {});

}  // namespace sluice

#endif  // SLUICE_OPS_QUANTIZATION_H_

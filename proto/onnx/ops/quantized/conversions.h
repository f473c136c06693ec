// From floats to integers and back, as the quantised ops define it.

#ifndef SLUICE_PROTO_ONNX_OPS_QUANTIZED_CONVERSIONS_H_
#define SLUICE_PROTO_ONNX_OPS_QUANTIZED_CONVERSIONS_H_

#include <cstdint>

#include "sluice/ops/tensor.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/quantized.h"

namespace sluice::onnx {

// Of the inputs in these places. The zero may be left out.
Quantized QuantizedInput(Context& n, int codes, int scale, int zero,
                         int64_t axis = 0);

// The elements of an input, each in a byte of its own if they have 4 bits.
Tensor Unpacked(Context& n, int input);
// Each byte along the last axis as 8 / bits u8, the lowest bits first.
Tensor UnpackBytes(const Tensor& bytes, int64_t bits);
// Each u8 below 16 as the i8 that its four bits stand for.
Tensor SignedNibbles(const Tensor& codes);

// Shapes a scale or zero point to broadcast against x.
Tensor Spread(Context& n, const Tensor& parameter, const Tensor& x,
              int64_t axis, int64_t block = 0);

// In at least f32. The scope notes what it is made from.
Tensor ToFloats(Context& n, const Quantized& x);

// Rounds x / scale, adds the zero and saturates. Both broadcast against x.
Tensor ToIntegers(Context& n, const Tensor& x, const Tensor& scale,
                  const Tensor& zero, DType dtype);

// To u8, with one scale that just covers x and 0.
Quantized QuantizeDynamically(const Tensor& x);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_OPS_QUANTIZED_CONVERSIONS_H_

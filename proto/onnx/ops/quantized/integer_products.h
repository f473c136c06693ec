// Exact products of 8-bit integers less their zero points, as i32.
//
// Each is written as one product of the bytes themselves, with weights of i8,
// which backends have kernels for. What the zero points add is made of sums of
// one operand, and for constant weights becomes part of a bias.

#ifndef SLUICE_PROTO_ONNX_OPS_QUANTIZED_INTEGER_PRODUCTS_H_
#define SLUICE_PROTO_ONNX_OPS_QUANTIZED_INTEGER_PRODUCTS_H_

#include "sluice/ops/tensor.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/quantized.h"

namespace sluice::onnx {

// The scales are not read. A vector of zero points runs along the rows of `a`
// and the columns of `b`. The bias is of i32, or inert.
Tensor IntegerMatMul(Context& n, const Quantized& a, const Quantized& b,
                     const Tensor& bias = {});

// By the node's attributes. The weights may have a zero for each output
// channel.
Tensor IntegerConv(Context& n, const Quantized& x, const Quantized& weights,
                   const Tensor& bias = {});

// The same two, with the scales that make floats of the sums.
Quantized ScaledMatMul(Context& n, const Quantized& a, const Quantized& b,
                       const Tensor& bias = {});
Quantized ScaledConv(Context& n, const Quantized& x, const Quantized& weights,
                     const Tensor& bias = {});

// The scale of ScaledConv's result.
Tensor ConvScale(const Quantized& x, const Quantized& weights);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_OPS_QUANTIZED_INTEGER_PRODUCTS_H_

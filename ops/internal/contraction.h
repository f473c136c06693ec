// A product of named tensors that is summed over a shared Dim is a MatMul.
//
// So that a[i, k] * b[k, j] never holds i * k * j elements, such a product is
// deferred: it keeps its factors, and becomes a Mul only where something other
// than that Sum uses it. It always means the factors as they were when it was
// written.

#ifndef SLUICE_OPS_INTERNAL_CONTRACTION_H_
#define SLUICE_OPS_INTERNAL_CONTRACTION_H_

#include "absl/types/span.h"
#include "sluice/ir/primitive.h"
#include "sluice/ops/internal/op_call.h"

namespace sluice::internal {

// Whether they share a Dim, but not all of their Dims. With the same Dims the
// product is no larger than its factors, and fuses with its sum.
bool MayContract(const Tensor& a, const Tensor& b);

Result DeferProduct(const Tensor& a, const Tensor& b);

// Gives a deferred product its op and its value.
void Multiply(const Tensor& product);

// Before an op is added: copies each factor that it would update.
void ProtectFactors(const Primitive& primitive,
                    absl::Span<const Tensor> operands, bool in_place);

// If x is a deferred product, sums it over those `axes` of Unnamed(x) that both
// factors have, and leaves in `axes` what remains to be summed in the result.
// With no such axis, returns x.
Tensor Contract(const Tensor& x, Ints& axes);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_CONTRACTION_H_

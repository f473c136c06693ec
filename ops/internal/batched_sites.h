// Call sites whose operands have named axes. They run copies of their callees,
// in which every op is batched.

#ifndef SLUICE_OPS_INTERNAL_BATCHED_SITES_H_
#define SLUICE_OPS_INTERNAL_BATCHED_SITES_H_

#include <vector>

#include "sluice/ir/primitive.h"
#include "sluice/ops/tensor.h"

namespace sluice::internal {

// As EmitOperation, but any operand other than a condition or an index may have
// named axes. An output of a Call gets the Dims of the arguments that reach it.
Operation EmitSite(const Primitive& primitive, std::vector<Tensor> operands);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_BATCHED_SITES_H_

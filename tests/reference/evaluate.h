// What each primitive computes, element by element, as its header words it.

#ifndef SLUICE_TESTS_REFERENCE_EVALUATE_H_
#define SLUICE_TESTS_REFERENCE_EVALUATE_H_

#include <vector>

#include "sluice/ir/primitive.h"
#include "sluice/ir/tensor_type.h"
#include "sluice/tests/reference/dense.h"

namespace sluice::reference {

// For any primitive but control flow and Launch. `type` is that of the result.
Dense Evaluate(const Primitive& primitive, const std::vector<Dense>& operands,
               const TensorType& type);

}  // namespace sluice::reference

#endif  // SLUICE_TESTS_REFERENCE_EVALUATE_H_

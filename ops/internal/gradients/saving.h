// Gets at forward values after the fact: those inside a callee, and those that
// have been updated in place.
//
// The op in question is replaced by one that does the same and has more
// outputs. Its id, its results and its ordering edges stay, so handles do too.
// Everything here may be used only inside an OpCall.

#ifndef SLUICE_OPS_INTERNAL_GRADIENTS_SAVING_H_
#define SLUICE_OPS_INTERNAL_GRADIENTS_SAVING_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/internal/gradients/backward.h"

namespace sluice::internal {

using Parameters = std::vector<Parameter>;

// A subgraph, built outside the thread's scopes. Invalid after an error.
GraphId Define(std::string name, const Parameters& parameters,
               absl::FunctionRef<Tensors(const Tensors&)> body);
Parameters ParametersLike(const Tensors& arguments);
Parameters ParametersOf(const Graph& graph);

// The first `count` outputs of a new op; empty handles after an error.
Tensors OutputsOf(const Primitive& primitive, const Tensors& operands,
                  size_t count);

// Gives op `id` of an open graph a primitive whose callees have more outputs.
// Returns all of its outputs.
ValueIds Widen(Draft& draft, OpId id, const Primitive& wider);

// A value of an open graph that has the contents of `value`, and that no op
// updates.
ValueId Intact(Draft& draft, ValueId value);
// The same for the current graph, as a tensor.
Tensor IntactTensor(ValueId value);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_GRADIENTS_SAVING_H_

// The results of applying a primitive to values of a graph. The builder makes
// ops from this rule, and the verifier holds ops to it.

#ifndef SLUICE_IR_SIGNATURE_H_
#define SLUICE_IR_SIGNATURE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/ir/id.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/program.h"
#include "sluice/ir/tensor_type.h"

namespace sluice {

// As Op::results and Op::updates.
struct Signature {
  std::vector<TensorType> results;
  std::vector<int32_t> updates;
};

// With `in_place`, the one result becomes the next version of operand 0, whose
// type it must have. A value given by reference to several branches is
// updated once, at its first slot. The callees must be graphs of `program` and
// the operands values of `graph`, which need not be in `program` yet.
absl::StatusOr<Signature> InferSignature(const Program& program,
                                         const Graph& graph,
                                         const Primitive& primitive,
                                         absl::Span<const ValueId> operands,
                                         bool in_place);

// Whether the op's one result overwrites its first operand.
bool IsInPlace(const Program& program, const Op& op);

}  // namespace sluice

#endif  // SLUICE_IR_SIGNATURE_H_

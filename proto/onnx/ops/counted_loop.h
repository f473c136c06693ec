// A counted loop that carries some tensors and stacks others, as Scan, Loop and
// the recurrent ops do.

#ifndef SLUICE_PROTO_ONNX_OPS_COUNTED_LOOP_H_
#define SLUICE_PROTO_ONNX_OPS_COUNTED_LOOP_H_

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "sluice/ops/tensor.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/scope.h"

namespace sluice::onnx {

struct Pass {
  Tensors carried;
  Tensors stacked;
};

// `body` builds one pass, from the i64 count of the passes before it and the
// carried tensors. The result has the last carried tensors, and the stacked
// ones along a new first axis. After an error, its lists may be short.
Pass CountedLoop(
    Context& n, std::string name, int64_t count, const Tensors& initial,
    absl::FunctionRef<Pass(Scope&, const Tensor&, const Tensors&)> body);

// Refuses the node unless the tensors of two lists have the same types.
void CheckSameTypes(Context& n, const Tensors& a, const Tensors& b,
                    const char* what);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_OPS_COUNTED_LOOP_H_

// Imports an If or a Loop in the form that is being tried for it (see
// control_forms.h).

#ifndef SLUICE_PROTO_ONNX_OPS_UNROLL_H_
#define SLUICE_PROTO_ONNX_OPS_UNROLL_H_

#include "sluice/proto/onnx/context.h"

namespace sluice::onnx {

// The function imports the node as a branch or a loop of the IR.
Results IfOrChoose(Context& n, Results (*as_branch)(Context&));
Results LoopOrUnroll(Context& n, Results (*as_loop)(Context&));

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_OPS_UNROLL_H_

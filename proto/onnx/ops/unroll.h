// Imports an If or a Loop in the first form that suits it (see
// control_forms.h).

#ifndef SLUICE_PROTO_ONNX_OPS_UNROLL_H_
#define SLUICE_PROTO_ONNX_OPS_UNROLL_H_

#include "sluice/proto/onnx/context.h"

namespace sluice::onnx {

// The first function imports the node as a branch or a loop of the IR.
Results IfOrChoose(Context& n, Results (*as_branch)(Context&),
                   Results (*chosen)(Context&));
Results LoopOrUnroll(Context& n, Results (*as_loop)(Context&));

// The number of a pass (input 0) or its condition (1), with an axis or without,
// as the body declares it. ONNX Runtime does so, and exporters rely on it.
Tensor LoopArgument(const NodeGraph& body, int input, const Tensor& value);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_OPS_UNROLL_H_

// Imports a Loop in the form that is being tried for it (see loop_forms.h).

#ifndef SLUICE_PROTO_ONNX_OPS_UNROLL_H_
#define SLUICE_PROTO_ONNX_OPS_UNROLL_H_

#include "sluice/proto/onnx/context.h"

namespace sluice::onnx {

// `as_loop` imports the node as a loop of the IR.
Results LoopOrUnroll(Context& n, Results (*as_loop)(Context&));

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_OPS_UNROLL_H_

// ONNX Runtime's DynamicQuantizeLSTM, which shares the loop of the standard op.

#ifndef SLUICE_PROTO_ONNX_OPS_RECURRENT_H_
#define SLUICE_PROTO_ONNX_OPS_RECURRENT_H_

#include "sluice/proto/onnx/context.h"

namespace sluice::onnx {

Results ImportQuantizedLstm(Context& n);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_OPS_RECURRENT_H_

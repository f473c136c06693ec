// Folds batch normalisation into the convolution before it.

#ifndef SLUICE_PROTO_ONNX_BATCH_NORM_H_
#define SLUICE_PROTO_ONNX_BATCH_NORM_H_

#include "sluice/proto/onnx/model.h"

namespace sluice::onnx {

// Removes each BatchNormalization that alone reads a Conv's result, where all
// their parameters are f32 initializers, but for a bias that may be computed.
// Anything unusual is left as it is.
void FoldBatchNorms(NodeGraph& graph);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_BATCH_NORM_H_

// Looks through a whole model before any of it is imported, so that one error
// lists every op that is lacking.

#ifndef SLUICE_PROTO_ONNX_CHECK_SUPPORT_H_
#define SLUICE_PROTO_ONNX_CHECK_SUPPORT_H_

#include "absl/status/status.h"
#include "sluice/proto/onnx/model.h"

namespace sluice::onnx {

// After success, each node that can be reached is a known op or a function,
// nothing is recursive, and the nesting and the inlined size are within limits.
absl::Status CheckSupport(const Model& model);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_CHECK_SUPPORT_H_

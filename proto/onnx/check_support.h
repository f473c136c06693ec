// Looks through a whole model without importing it, for what needs no shapes to
// be refused.

#ifndef SLUICE_PROTO_ONNX_CHECK_SUPPORT_H_
#define SLUICE_PROTO_ONNX_CHECK_SUPPORT_H_

#include "absl/status/status.h"
#include "sluice/proto/onnx/blockers.h"
#include "sluice/proto/onnx/model.h"

namespace sluice::onnx {

// Adds the ops and opsets that are lacking. After success, nothing is
// recursive, and the nesting and the inlined size are within limits.
absl::Status CheckSupport(const Model& model, Blockers& blockers);

// Adds the modes and dtypes that are refused in any node, even one that the
// import did not reach.
void CheckAttributes(const Model& model, Blockers& blockers);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_CHECK_SUPPORT_H_

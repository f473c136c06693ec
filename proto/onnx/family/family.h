// An ONNX model as a family of programs.

#ifndef SLUICE_PROTO_ONNX_FAMILY_FAMILY_H_
#define SLUICE_PROTO_ONNX_FAMILY_FAMILY_H_

#include "absl/status/statusor.h"
#include "sluice/ir/program_family.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/onnx/model.h"

namespace sluice::onnx {

// The model must have passed CheckSupport, and its inputs must have dtypes.
absl::StatusOr<ProgramFamily> FamilyOf(Model model, const OnnxOptions& options);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_FAMILY_FAMILY_H_

// Finds a model's caches, and the inputs that go with them.

#ifndef SLUICE_PROTO_ONNX_FAMILY_CACHES_H_
#define SLUICE_PROTO_ONNX_FAMILY_CACHES_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/family_definition.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/onnx/model.h"

namespace sluice::onnx {

// Nothing if it has none, or none that a session could hold. If the options ask
// for caches, that is an error. A mask's axis gets a size of its own in
// `inputs`.
absl::StatusOr<std::optional<internal::Caches>> FindCaches(
    const Model& model, const OnnxOptions& options,
    std::vector<SymbolicInput>& inputs);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_FAMILY_CACHES_H_

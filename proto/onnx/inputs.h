// The types of a model's inputs, from its declarations and the options.

#ifndef SLUICE_PROTO_ONNX_INPUTS_H_
#define SLUICE_PROTO_ONNX_INPUTS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "sluice/proto/onnx/blockers.h"
#include "sluice/proto/onnx/frame.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/onnx/model.h"

namespace sluice::onnx {

// Adds the names in the options that the model lacks.
void CheckOptions(const NodeGraph& graph, const OnnxOptions& options,
                  Blockers& blockers);

// Defines or blocks each input in `frame`. Returns the sizes of the symbolic
// dimensions, with a guess for each that the options leave open.
Sizes DeclareInputs(const NodeGraph& graph, const OnnxOptions& options,
                    Frame& frame, Blockers& blockers);

// Nothing, if the declaration and `sizes` leave the type open.
std::optional<TensorType> StatedType(const InputInfo& value,
                                     const Sizes& sizes);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_INPUTS_H_

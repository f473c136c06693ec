// Puts the nodes of a branch or a function in the place of the node that runs
// it, so that a stage can end among them.

#ifndef SLUICE_PROTO_ONNX_FAMILY_SPLICING_H_
#define SLUICE_PROTO_ONNX_FAMILY_SPLICING_H_

#include <string_view>
#include <vector>

#include "sluice/proto/onnx/model.h"

namespace sluice::onnx {

// The nodes and initializers that stand for `caller`. The body's own names get
// `prefix`. A function's body has `attributes`, which a branch's has not.
NodeGraph Spliced(const Node& caller, const NodeGraph& body,
                  std::string_view prefix,
                  const NodeAttributes* attributes = nullptr);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_FAMILY_SPLICING_H_

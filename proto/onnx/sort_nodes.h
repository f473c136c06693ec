// ONNX demands sorted nodes, but tools that edit models append theirs, and ONNX
// Runtime takes that.

#ifndef SLUICE_PROTO_ONNX_SORT_NODES_H_
#define SLUICE_PROTO_ONNX_SORT_NODES_H_

#include <vector>

#include "sluice/proto/onnx/model.h"

namespace sluice::onnx {

// Moves each node before the first that reads it, in a body too. Sorted nodes
// keep their order. A cycle is left for the importer to report.
void SortNodes(std::vector<Node>& nodes);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_SORT_NODES_H_

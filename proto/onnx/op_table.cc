#include "sluice/proto/onnx/op_table.h"

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace sluice::onnx {

std::vector<std::pair<std::string_view, OpRows>> OpsByKind() {
  return {{"Elementwise", ElementwiseOps()},
          {"Constants and sizes", SourceOps()},
          {"Shapes", ShapeOps()},
          {"Indexing", IndexingOps()},
          {"Reductions and losses", ReductionOps()},
          {"Matrix products", LinearOps()},
          {"Convolution and pooling", WindowOps()},
          {"Normalisation", NormalizationOps()},
          {"Attention", AttentionOps()},
          {"Recurrent", RecurrentOps()},
          {"Sampling", SamplingOps()},
          {"Fourier transforms", FourierOps()},
          {"Quantisation", QuantizationOps()},
          {"Sequences", SequenceOps()},
          {"Control flow", ControlOps()}};
}

const OpRow* FindOp(std::string_view name, int64_t opset) {
  for (const auto& [kind, rows] : OpsByKind()) {
    for (const OpRow& row : rows) {
      if (row.name == name && opset >= row.since) return &row;
    }
  }
  return nullptr;
}

}  // namespace sluice::onnx

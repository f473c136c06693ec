#include "sluice/proto/onnx/op_table.h"

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"

namespace sluice::onnx {

std::vector<std::pair<std::string_view, OpRows>> OpsByKind() {
  return {{"Elementwise", ElementwiseOps()},
          {"Constants and sizes", SourceOps()},
          {"Shapes", ShapeOps()},
          {"Indexing", IndexingOps()},
          {"Sizes that depend on data", SelectionOps()},
          {"Random numbers", RandomOps()},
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
          {"Control flow", ControlOps()},
          {"ONNX Runtime's fused ops", ContribFusedOps()},
          {"Its attention", ContribAttentionOps()},
          {"Its 8-bit ops", ContribQuantizedOps()},
          {"Its ops on blocks of weights", ContribBlockOps()}};
}

const OpRow* FindOp(std::string_view name, int64_t opset) {
  static const absl::NoDestructor<
      absl::flat_hash_map<std::string_view, const OpRow*>>
      by_name([] {
        absl::flat_hash_map<std::string_view, const OpRow*> all;
        for (const auto& [kind, rows] : OpsByKind()) {
          for (const OpRow& row : rows) all[row.name] = &row;
        }
        return all;
      }());
  const auto found = by_name->find(name);
  return found != by_name->end() && opset >= found->second->since
             ? found->second
             : nullptr;
}

}  // namespace sluice::onnx

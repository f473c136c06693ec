// The ONNX ops that can be imported. Each file in ops/ contributes its rows.

#ifndef SLUICE_PROTO_ONNX_OP_TABLE_H_
#define SLUICE_PROTO_ONNX_OP_TABLE_H_

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/types/span.h"

namespace sluice::onnx {

class Context;
struct Results;

// A later version may change what an op means, so it is refused.
inline constexpr int64_t kNewestOpset = 29;

struct OpRow {
  std::string_view name;
  Results (*import)(Context&);
  // The oldest opset whose meaning of the op is the one imported.
  int64_t since = 1;
};
using OpRows = absl::Span<const OpRow>;

OpRows AttentionOps();
OpRows ContribAttentionOps();
OpRows ContribBlockOps();
OpRows ContribFusedOps();
OpRows ContribQuantizedOps();
OpRows ControlOps();
OpRows ElementwiseOps();
OpRows FourierOps();
OpRows IndexingOps();
OpRows LinearOps();
OpRows NormalizationOps();
OpRows QuantizationOps();
OpRows RandomOps();
OpRows RecurrentOps();
OpRows ReductionOps();
OpRows SamplingOps();
OpRows SelectionOps();
OpRows SequenceOps();
OpRows ShapeOps();
OpRows SourceOps();
OpRows WindowOps();

std::vector<std::pair<std::string_view, OpRows>> OpsByKind();

// Null if there is no such op in that opset.
const OpRow* FindOp(std::string_view name, int64_t opset);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_OP_TABLE_H_

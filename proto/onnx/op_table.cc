#include "sluice/proto/onnx/op_table.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/base/no_destructor.h"

namespace sluice::onnx {

const std::vector<OpRow>& AllOps() {
  static const absl::NoDestructor<std::vector<OpRow>> kAll([] {
    std::vector<OpRow> all;
    for (OpRows rows : {AttentionOps(), ControlOps(), ElementwiseOps(),
                        IndexingOps(), LinearOps(), NormalizationOps(),
                        QuantizationOps(), RecurrentOps(), ReductionOps(),
                        SamplingOps(), ShapeOps(), SourceOps(), WindowOps()}) {
      all.insert(all.end(), rows.begin(), rows.end());
    }
    std::ranges::sort(all, {}, &OpRow::name);
    return all;
  }());
  return *kAll;
}

const OpRow* FindOp(std::string_view name, int64_t opset) {
  const auto row = std::ranges::lower_bound(AllOps(), name, {}, &OpRow::name);
  if (row == AllOps().end() || row->name != name) return nullptr;
  return opset >= row->since ? &*row : nullptr;
}

}  // namespace sluice::onnx

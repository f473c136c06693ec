// Finds the additions, the Relu and the clamp that a matrix product or a
// convolution can do on the way out.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_FUSION_EPILOGUE_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_FUSION_EPILOGUE_H_

#include <cstdint>
#include <vector>

#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/select/fusion/dataflow.h"

namespace sluice::lowering {

// min(max(relu(product + bias + residual), floor), ceiling), where each part is
// optional. The two bounds have one element each. A product of 8-bit integers
// has the parts of Epilogue::Rescale instead of a residual and bounds.
struct Product {
  // The MatMul or Conv, then the ops that it absorbs. It runs in place of the
  // last.
  std::vector<int32_t> ops;
  ValueId bias;
  ValueId residual;
  bool relu = false;
  ValueId floor;
  ValueId ceiling;
  ValueId scale;
  ValueId offset;
  ValueId zero;
};

// One for each MatMul and Conv. No op is in two.
std::vector<Product> FindProducts(const FlatGraph& graph,
                                  const std::vector<OpFacts>& facts);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_FUSION_EPILOGUE_H_

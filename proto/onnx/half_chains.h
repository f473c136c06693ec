// Models that are converted to f16 spell out formulas whose steps do not fit
// f16, such as the squares in a norm. ONNX Runtime keeps those in f32. So here
// a step that may overflow gives f32, as does a product unless the options
// allow less. Nearly every op that reads such a result goes on from the f32,
// since `x - Floor(x)` is wrong unless both see the same x.

#ifndef SLUICE_PROTO_ONNX_HALF_CHAINS_H_
#define SLUICE_PROTO_ONNX_HALF_CHAINS_H_

#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/ir/id.h"
#include "sluice/ops/tensor.h"

namespace sluice::onnx {

// For one graph.
class HalfChains {
 public:
  explicit HalfChains(bool allow_f16_products)
      : allow_f16_products_(allow_f16_products) {}

  // Whether the op computes in f32. If so, widens its f16 inputs.
  bool Enter(std::string_view op, std::vector<Tensor>& inputs) const;
  // Rounds the results of such an op to f16.
  void Leave(std::string_view op, std::vector<Tensor>& results);
  // For every other op.
  void Note(std::string_view op, const std::vector<Tensor>& inputs,
            const Tensor& result);

  // The f32 that x was rounded from, or else x.
  Tensor Unrounded(const Tensor& x) const;

 private:
  bool allow_f16_products_;
  absl::flat_hash_map<ValueId, Tensor> unrounded_;
  // The results of products, with the operands if it is a MatMul.
  absl::flat_hash_map<ValueId, std::vector<Tensor>> products_;
};

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_HALF_CHAINS_H_

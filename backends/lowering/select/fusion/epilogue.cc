#include "sluice/backends/lowering/select/fusion/epilogue.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::lowering {
namespace {

constexpr int32_t kNoSuccessor = -1;
constexpr int32_t kSeveral = -2;

// By op: the one op that reads its results or is ordered after it.
std::vector<int32_t> SoleSuccessors(const FlatGraph& graph) {
  const std::vector<int32_t> producers = Makers(graph);
  std::vector<int32_t> successors(graph.ops.size(), kNoSuccessor);
  auto link = [&](int32_t before, int32_t after) {
    if (before == kNoMaker) return;
    int32_t& sole = successors[before];
    sole = sole == kNoSuccessor || sole == after ? after : kSeveral;
  };
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    const FlatOp& op = graph.ops[i];
    for (int32_t before : op.after) link(before, i);
    for (ValueId operand : op.operands) link(producers[operand.index()], i);
  }
  for (ValueId output : graph.outputs)
    link(producers[output.index()], kSeveral);
  return successors;
}

// Whether `addend` has one element for each position along `axis` of `result`.
bool IsBias(const TensorType& addend, const TensorType& result, int axis) {
  const int own_axis = axis - (result.rank() - addend.rank());
  return own_axis >= 0 && addend.shape[own_axis] == result.shape[axis] &&
         addend.element_count() == result.shape[axis];
}

// Makes `next`, which alone follows the product so far, part of it if it fits.
bool Absorb(const FlatGraph& graph, const FlatOp& next, Product& product) {
  const ValueId sum = graph.ops[product.ops.back()].results[0];
  const TensorType& type = graph.type(sum);
  const auto* elementwise = next.As<prim::Elementwise>();
  if (elementwise == nullptr || product.ceiling.valid() ||
      graph.type(next.results[0]) != type ||
      std::ranges::count(next.operands, sum) != 1) {
    return false;
  }
  const ScalarFunction function = elementwise->function;
  const ValueId other = next.operands[next.operands.back() == sum ? 0 : 1];
  const bool is_bound = graph.type(other).element_count() == 1;
  if (function == ScalarFunction::kMin && is_bound) {
    product.ceiling = other;
    return true;
  }
  if (product.floor.valid()) return false;
  if (function == ScalarFunction::kMax && is_bound) {
    product.floor = other;
    return true;
  }
  if (product.relu) return false;
  if (function == ScalarFunction::kRelu) return product.relu = true;
  if (function != ScalarFunction::kAdd || product.residual.valid()) {
    return false;
  }
  const int channels =
      graph.ops[product.ops[0]].As<prim::Conv>() ? 1 : type.rank() - 1;
  if (!product.bias.valid() && IsBias(graph.type(other), type, channels)) {
    product.bias = other;
    return true;
  }
  if (graph.type(other) != type) return false;
  product.residual = other;
  return true;
}

}  // namespace

std::vector<Product> FindProducts(const FlatGraph& graph,
                                  const std::vector<OpFacts>& facts) {
  const std::vector<int32_t> successors = SoleSuccessors(graph);
  std::vector<bool> absorbed(graph.ops.size());
  std::vector<Product> products;
  // Backwards: of two products that are added, the later takes the earlier as
  // its residual, and neither is delayed.
  for (auto i = static_cast<int32_t>(graph.ops.size()); i-- > 0;) {
    if (!graph.ops[i].traits.is_product || facts[i].kind != OpClass::kOther)
      continue;
    Product product = {{i}};
    Time deadline = facts[i].deadline;
    for (int32_t next = successors[i];
         next >= 0 && !absorbed[next] && TimeOf(next) <= deadline &&
         Absorb(graph, graph.ops[next], product);
         next = successors[next]) {
      product.ops.push_back(next);
      absorbed[next] = true;
      deadline = std::min(deadline, facts[next].deadline);
    }
    products.push_back(std::move(product));
  }
  return products;
}

}  // namespace sluice::lowering

#include "sluice/backends/lowering/select/fusion/epilogue.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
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

int ChannelAxis(const FlatGraph& graph, const FlatOp& product) {
  return product.As<prim::Conv>() ? 1
                                  : graph.type(product.results[0]).rank() - 1;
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
  const int channels = ChannelAxis(graph, graph.ops[product.ops[0]]);
  if (!product.bias.valid() && IsBias(graph.type(other), type, channels)) {
    product.bias = other;
    return true;
  }
  if (graph.type(other) != type) return false;
  product.residual = other;
  return true;
}

// Takes the ops that follow a product of 8-bit integers into it, one by one.
class IntegerEpilogue {
 public:
  IntegerEpilogue(const FlatGraph& graph, absl::Span<const int32_t> followers,
                  Product product)
      : graph_(graph), followers_(followers), product_(std::move(product)) {}

  Product Absorb() && {
    using enum ScalarFunction;
    Take(kAdd, &product_.bias, kByChannel);
    Product whole = product_;
    if (!TakeCast(kF32) || !Take(kMul, &product_.scale, kOne | kByChannel))
      return whole;
    Take(kAdd, &product_.offset, kByChannel);
    product_.relu = Take(kRelu);
    whole = product_;
    const bool quantizes = Take(kRound) && Take(kAdd, &product_.zero, kOne) &&
                           (TakeCast(kU8) || TakeCast(kI8));
    return quantizes ? product_ : whole;
  }

 private:
  // What the other operand of a function may be.
  static constexpr int kOne = 1;
  static constexpr int kByChannel = 2;

  ValueId sum() const { return graph_.ops[product_.ops.back()].results[0]; }

  // Null unless it reads the result so far, and keeps its shape.
  const FlatOp* Next() const {
    const size_t taken = product_.ops.size() - 1;
    if (taken == followers_.size()) return nullptr;
    const FlatOp& op = graph_.ops[followers_[taken]];
    const bool goes_on =
        op.traits.kind == OpClass::kMap &&
        std::ranges::count(op.operands, sum()) == 1 &&
        graph_.type(op.results[0]).shape == graph_.type(sum()).shape;
    return goes_on ? &op : nullptr;
  }

  bool Advance() {
    product_.ops.push_back(followers_[product_.ops.size() - 1]);
    return true;
  }

  bool TakeCast(DType dtype) {
    const auto* cast = Next() != nullptr ? Next()->As<prim::Cast>() : nullptr;
    return cast != nullptr && cast->dtype == dtype && Advance();
  }

  bool Take(ScalarFunction function, ValueId* part = nullptr, int forms = 0) {
    const FlatOp* op = Next();
    const auto* applied = op != nullptr ? op->As<prim::Elementwise>() : nullptr;
    if (applied == nullptr || applied->function != function) return false;
    if (part == nullptr) return Advance();
    const ValueId other = op->operands[op->operands[0] == sum() ? 1 : 0];
    const TensorType& type = graph_.type(other);
    const int channels = ChannelAxis(graph_, graph_.ops[product_.ops[0]]);
    if (!((forms & kOne) != 0 && type.element_count() == 1) &&
        !((forms & kByChannel) != 0 &&
          IsBias(type, graph_.type(sum()), channels)))
      return false;
    *part = other;
    return Advance();
  }

  const FlatGraph& graph_;
  absl::Span<const int32_t> followers_;
  Product product_;
};

Product WithEpilogue(const FlatGraph& graph, int32_t op,
                     absl::Span<const int32_t> followers) {
  Product product = {{op}};
  const FlatOp& first = graph.ops[op];
  if (graph.type(first.operands[0]).dtype != graph.type(first.results[0]).dtype)
    return IntegerEpilogue(graph, followers, std::move(product)).Absorb();
  for (const int32_t next : followers) {
    if (!Absorb(graph, graph.ops[next], product)) break;
    product.ops.push_back(next);
  }
  return product;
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
    constexpr int kLongestEpilogue = 8;
    absl::InlinedVector<int32_t, kLongestEpilogue> followers;
    Time deadline = facts[i].deadline;
    for (int32_t next = successors[i];
         next >= 0 && !absorbed[next] && TimeOf(next) <= deadline &&
         followers.size() < kLongestEpilogue;
         next = successors[next]) {
      followers.push_back(next);
      deadline = std::min(deadline, facts[next].deadline);
    }
    for (const int32_t op :
         products.emplace_back(WithEpilogue(graph, i, followers)).ops)
      absorbed[op] = true;
  }
  return products;
}

}  // namespace sluice::lowering

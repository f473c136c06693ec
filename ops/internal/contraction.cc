#include "sluice/ops/internal/contraction.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/batching.h"
#include "sluice/ops/internal/state.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/ops/scopes.h"

namespace sluice::internal {
namespace {

constexpr prim::Elementwise kMul = {ScalarFunction::kMul};

bool Has(const Tensor& x, const Dim& dim) {
  return IndexOf(x.dims(), dim) >= 0;
}

bool IsSettled(const std::weak_ptr<TensorState>& product) {
  return product.expired() || product.lock()->factors.empty();
}

// x as [batch..., positional axes up to `rank`..., rows, columns].
Tensor AsMatrices(const Tensor& x, const std::vector<Dim>& batch, int rank,
                  const std::vector<Dim>& rows,
                  const std::vector<Dim>& columns) {
  const int64_t named = std::ssize(x.dims());
  Ints permutation;
  for (const Dim& dim : batch) permutation.push_back(IndexOf(x.dims(), dim));
  permutation = Joined(permutation, Consecutive(named, named + x.rank()));
  for (const Dim& dim : rows) permutation.push_back(IndexOf(x.dims(), dim));
  for (const Dim& dim : columns) permutation.push_back(IndexOf(x.dims(), dim));

  Shape shape = SizesOf(batch);
  shape.resize(batch.size() + rank - x.rank(), 1);
  shape = Joined(Joined(shape, x.shape()),
                 {ElementCount(SizesOf(rows)), ElementCount(SizesOf(columns))});
  return Reshaped(Transposed(Unnamed(x), permutation), shape);
}

}  // namespace

bool MayContract(const Tensor& a, const Tensor& b) {
  const size_t shared = std::ranges::count_if(
      a.dims(), [&](const Dim& dim) { return Has(b, dim); });
  return shared > 0 && shared < std::max(a.dims().size(), b.dims().size());
}

Result DeferProduct(const Tensor& a, const Tensor& b) {
  SLUICE_ASSIGN_OR_RETURN(TensorType type, PositionalResult(kMul, {a, b}));
  // Factors are never deferred themselves, so nothing here recurses.
  ValueOf(a);
  ValueOf(b);
  const TensorState& first = Access::StateOf(a);
  Tensor product = Access::MakeTensor({.builder = first.builder,
                                       .draft = first.draft,
                                       .type = std::move(type),
                                       .dims = AllDims({a, b}),
                                       .factors = {a, b},
                                       .context = ThreadScopes().context});
  std::erase_if(first.draft->products, IsSettled);
  first.draft->products.push_back(Access::Pointer(product));
  return product;
}

void Multiply(const Tensor& product) {
  TensorState& state = *Access::Pointer(product);
  const Tensor a = state.factors[0];
  const Tensor b = state.factors[1];
  const InContext as_written(state.context);
  const Tensor result =
      Compose("Mul", {a, b}, [&] { return Emit(kMul, {a, b}); });
  if (!result.ok()) return;
  state.value = Access::StateOf(result).value;
  state.factors.clear();
}

void ProtectFactors(const Primitive& primitive,
                    absl::Span<const Tensor> operands, bool in_place) {
  BuilderState& builder = *OpCall::Current().builder();
  auto& products = builder.draft().products;
  if (products.empty() || !builder.CheckCallees(primitive).ok()) return;
  const std::vector<int32_t> slots =
      in_place ? std::vector{0} : primitive.ByRefSlots(builder.program);
  for (int32_t slot : slots) {
    if (slot < 0 || slot >= operands.size()) continue;
    const ValueId target = Access::StateOf(operands[slot]).value;
    std::erase_if(products, IsSettled);
    for (const std::weak_ptr<TensorState>& product : products) {
      TensorState& state = *product.lock();
      const InContext as_written(state.context);
      for (Tensor& factor : state.factors) {
        if (Access::StateOf(factor).value == target) factor = Copy(factor);
      }
    }
  }
}

Tensor Contract(const Tensor& x, Ints& axes) {
  const TensorState& state = Access::StateOf(x);
  // Another context runs at another time, when variables may have changed.
  if (state.factors.empty() || state.context != ThreadScopes().context)
    return x;
  const Tensor& a = state.factors[0];
  const Tensor& b = state.factors[1];

  std::vector<Dim> batch, rows, inner, columns, kept;
  Ints remaining;
  for (int axis = 0; axis < x.dims().size(); ++axis) {
    const Dim& dim = x.dims()[axis];
    const bool is_summed = std::ranges::count(axes, axis) > 0;
    const bool is_shared = Has(a, dim) && Has(b, dim);
    if (is_shared && is_summed) {
      inner.push_back(dim);
      continue;
    }
    (is_shared ? batch : Has(a, dim) ? rows : columns).push_back(dim);
    if (is_summed) remaining.push_back(std::ssize(kept));
    kept.push_back(dim);
  }
  if (inner.empty()) return x;
  for (int64_t axis : axes) {
    if (axis >= x.dims().size()) remaining.push_back(axis - std::ssize(inner));
  }
  axes = std::move(remaining);

  const Tensor matrices =
      Emit(prim::MatMul{}, {AsMatrices(a, batch, x.rank(), rows, inner),
                            AsMatrices(b, batch, x.rank(), inner, columns)});

  // From [batch..., positional..., rows..., columns...] back to the Dims'
  // order.
  std::vector<Dim> outer = rows;
  outer.insert(outer.end(), columns.begin(), columns.end());
  const int64_t leading = std::ssize(batch) + x.rank();
  Ints permutation;
  for (const Dim& dim : kept) {
    const int64_t in_batch = IndexOf(batch, dim);
    permutation.push_back(in_batch >= 0 ? in_batch
                                        : leading + IndexOf(outer, dim));
  }
  permutation = Joined(permutation, Consecutive(std::ssize(batch), leading));
  const Shape shape = Joined(Joined(SizesOf(batch), x.shape()), SizesOf(outer));
  return Named(Transposed(Reshaped(matrices, shape), permutation), kept);
}

}  // namespace sluice::internal

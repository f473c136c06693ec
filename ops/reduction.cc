#include "sluice/ops/reduction.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/contraction.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/movement.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice {
namespace {

using internal::Compose;
using internal::Emit;
using internal::Ints;
using internal::Named;
using internal::Result;
using internal::Unnamed;
using internal::UnnamedAxes;
using internal::UnnamedAxis;

// `axes` are those of Unnamed(x).
Tensor ReduceUnnamed(const Tensor& x, Ints axes, Combiner combiner,
                     bool keep_dims) {
  std::ranges::sort(axes);
  std::vector<Dim> dims;
  for (int axis = 0; axis < x.dims().size(); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) dims.push_back(x.dims()[axis]);
  }
  Tensor result = Emit(prim::Reduce{combiner, axes, keep_dims}, {Unnamed(x)});
  // A Dim has one size, so a reduced one cannot stay.
  if (keep_dims && result.ok()) {
    const Shape positional(result.shape().end() - x.rank(),
                           result.shape().end());
    result = internal::Reshaped(
        result, internal::Joined(internal::SizesOf(dims), positional));
  }
  return Named(result, dims);
}

Tensor Reduce(std::string_view name, Combiner combiner, const Operand& x,
              const Axes& axes, ReduceOptions options) {
  return Compose(name, {x}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(Ints listed, UnnamedAxes(x, axes));
    Tensor terms = x;
    if (combiner == Combiner::kSum) {
      terms = internal::Contract(x, listed);
      if (terms != x && listed.empty()) return terms;
    }
    return ReduceUnnamed(terms, listed, combiner, options.keep_dims);
  });
}

Tensor FindFirst(std::string_view name, Combiner combiner, const Operand& x,
                 const Axis& along, ReduceOptions options) {
  return Compose(name, {x}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(const int64_t axis, UnnamedAxis(x, along));
    const Tensor whole = Unnamed(x);
    SLUICE_RETURN_IF_ERROR(whole.status());
    const int64_t extent = whole.shape()[axis];
    if (extent == 0) return InvalidArgument("the axis is empty");

    // Along a long row, one pass that skips ahead beats the two below.
    constexpr int64_t kLongRow = 512;
    if (x.dtype() == kF32 && axis == whole.rank() - 1 && extent >= kLongRow &&
        x.rank() > 0) {
      const Tensor first =
          Emit(prim::ArgSort{x.rank() - 1, 1, /*descending=*/true},
               {combiner == Combiner::kMax ? x : -x});
      return options.keep_dims ? first : Squeeze(first, -1);
    }

    Tensor found = Equal(whole, ReduceUnnamed(whole, {axis}, combiner, true));
    if (IsFloat(x.dtype())) found = found | IsNan(whole);
    Shape line(whole.rank(), 1);
    line[axis] = extent;
    const Tensor places = Emit(prim::Iota{kI64, line, axis}, {});
    return ReduceUnnamed(Named(Select(found, places, extent), x.dims()), {axis},
                         Combiner::kMin, options.keep_dims);
  });
}

Tensor Scan(std::string_view name, Combiner combiner, const Operand& x,
            const Axis& along, ScanOptions options) {
  return Compose(name, {x}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(const int64_t axis, UnnamedAxis(x, along));
    return Named(
        Emit(prim::Scan{combiner, axis, options.reverse}, {Unnamed(x)}),
        x.dims());
  });
}

}  // namespace

Tensor Sum(const Operand& x, const Axes& axes, ReduceOptions options) {
  return Reduce("Sum", Combiner::kSum, x, axes, options);
}

Tensor Product(const Operand& x, const Axes& axes, ReduceOptions options) {
  return Reduce("Product", Combiner::kProduct, x, axes, options);
}

Tensor Min(const Operand& x, const Axes& axes, ReduceOptions options) {
  return Reduce("Min", Combiner::kMin, x, axes, options);
}

Tensor Max(const Operand& x, const Axes& axes, ReduceOptions options) {
  return Reduce("Max", Combiner::kMax, x, axes, options);
}

Tensor Mean(const Operand& x, const Axes& axes, ReduceOptions options) {
  return Compose("Mean", {x}, [&](const Tensor& x) -> Result {
    SLUICE_RETURN_IF_ERROR(internal::CheckFloat(x));
    SLUICE_ASSIGN_OR_RETURN(const Ints listed, UnnamedAxes(x, axes));
    const Shape shape =
        internal::Joined(internal::SizesOf(x.dims()), x.shape());
    double count = 1;
    for (int64_t axis : listed) count *= static_cast<double>(shape[axis]);
    return internal::Narrowed(Sum(internal::Widened(x), axes, options) / count,
                              x.dtype());
  });
}

Tensor ArgMin(const Operand& x, const Axis& axis, ReduceOptions options) {
  return FindFirst("ArgMin", Combiner::kMin, x, axis, options);
}

Tensor ArgMax(const Operand& x, const Axis& axis, ReduceOptions options) {
  return FindFirst("ArgMax", Combiner::kMax, x, axis, options);
}

Tensor CumSum(const Operand& x, const Axis& axis, ScanOptions options) {
  return Scan("CumSum", Combiner::kSum, x, axis, options);
}

Tensor CumProduct(const Operand& x, const Axis& axis, ScanOptions options) {
  return Scan("CumProduct", Combiner::kProduct, x, axis, options);
}

}  // namespace sluice

#include "sluice/ops/indexing.h"

#include <cstdint>
#include <string_view>
#include <vector>

#include "sluice/ir/status_macros.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/movement.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice {
namespace {

using internal::AsTensor;
using internal::Compose;
using internal::Emit;
using internal::Ints;
using internal::PositionalAxes;
using internal::Reshaped;
using internal::Result;
using internal::WrapAxis;

std::vector<Tensor> WithStarts(std::vector<Tensor> operands,
                               const Operands& starts) {
  for (const Operand& start : starts.flat()) {
    operands.push_back(AsTensor(start, kI64));
  }
  return operands;
}

Tensor UpdateSlice(std::string_view name, const Operand& x,
                   const Operand& slice, const Axes& axes,
                   const Operands& starts, bool in_place) {
  const Operands all = {x, slice, starts};
  return Compose(name, all.flat(), [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(const Ints listed, PositionalAxes(axes, x.rank()));
    return Emit(prim::DynamicUpdate{listed},
                WithStarts({x, AsTensor(slice, x.dtype())}, starts), in_place);
  });
}

Tensor ScatterInto(std::string_view name, const Operand& x,
                   const Operand& indices, const Operand& updates, int64_t axis,
                   Combiner combiner, bool in_place) {
  return Compose(name, {x, indices, updates}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(axis, WrapAxis(axis, x.rank()));
    const Tensor places = AsTensor(indices, kI64);
    Tensor values = AsTensor(updates, x.dtype());
    if (values.rank() == 0) values = Broadcast(values, places.shape());
    return Emit(prim::Scatter{axis, combiner}, {x, places, values}, in_place);
  });
}

}  // namespace

Tensor DynamicSlice(const Operand& x, const Axes& axes, const Operands& starts,
                    const Shape& sizes) {
  const Operands all = {x, starts};
  return Compose("DynamicSlice", all.flat(), [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(const Ints listed, PositionalAxes(axes, x.rank()));
    return Emit(prim::DynamicSlice{listed, sizes}, WithStarts({x}, starts));
  });
}

Tensor DynamicUpdate(const Operand& x, const Operand& slice, const Axes& axes,
                     const Operands& starts) {
  return UpdateSlice("DynamicUpdate", x, slice, axes, starts, false);
}

Tensor DynamicUpdateInPlace(const Operand& x, const Operand& slice,
                            const Axes& axes, const Operands& starts) {
  return UpdateSlice("DynamicUpdateInPlace", x, slice, axes, starts, true);
}

Tensor Gather(const Operand& x, const Operand& indices, int64_t axis) {
  return Compose("Gather", {x, indices}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(axis, WrapAxis(axis, x.rank()));
    return Emit(prim::Gather{axis}, {x, AsTensor(indices, kI64)});
  });
}

Tensor Take(const Operand& x, const Operand& indices, int64_t axis) {
  return Compose("Take", {x, indices}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(axis, WrapAxis(axis, x.rank()));
    const Tensor places = AsTensor(indices, kI64);
    Shape line(x.rank(), 1);
    line[axis] = places.type().element_count();
    Shape shape = x.shape();
    shape.insert(shape.erase(shape.begin() + axis), places.shape().begin(),
                 places.shape().end());
    return Reshaped(Gather(x, Reshaped(places, line), axis), shape);
  });
}

Tensor Scatter(const Operand& x, const Operand& indices, const Operand& updates,
               int64_t axis, Combiner combiner) {
  return ScatterInto("Scatter", x, indices, updates, axis, combiner, false);
}

Tensor ScatterInPlace(const Operand& x, const Operand& indices,
                      const Operand& updates, int64_t axis, Combiner combiner) {
  return ScatterInto("ScatterInPlace", x, indices, updates, axis, combiner,
                     true);
}

}  // namespace sluice

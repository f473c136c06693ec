#include "sluice/ops/sorting.h"

#include <cstdint>

#include "sluice/ir/status_macros.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice {

using internal::Compose;
using internal::Emit;
using internal::Named;
using internal::Result;
using internal::Unnamed;
using internal::UnnamedAxis;

Tensor Sort(const Operand& x, const Axis& axis, SortOptions options) {
  return Compose("Sort", {x}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(const int64_t along, UnnamedAxis(x, axis));
    const Tensor order = ArgSort(x, axis, options);
    return Named(Emit(prim::Gather{along}, {Unnamed(x), Unnamed(order)}),
                 x.dims());
  });
}

Tensor ArgSort(const Operand& x, const Axis& axis, SortOptions options) {
  return Compose("ArgSort", {x}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(const int64_t along, UnnamedAxis(x, axis));
    const Tensor whole = Unnamed(x);
    SLUICE_RETURN_IF_ERROR(whole.status());
    return Named(
        Emit(prim::ArgSort{along, whole.shape()[along], options.descending},
             {whole}),
        x.dims());
  });
}

TopKResult TopK(const Operand& x, int64_t k, int64_t axis,
                TopKOptions options) {
  Tensor indices;
  const Tensor values = Compose("TopK", {x}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(axis, internal::WrapAxis(axis, x.rank()));
    indices = Emit(prim::ArgSort{axis, k, options.largest}, {x});
    return Emit(prim::Gather{axis}, {x, indices});
  });
  return {values, values.ok() ? indices : values};
}

}  // namespace sluice

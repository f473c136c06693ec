// Between positional and named axes: binding by indexing, and Order.

#include <cstdint>
#include <vector>

#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/ops/tensor.h"

namespace sluice {

using internal::Compose;
using internal::IndexOf;
using internal::Ints;
using internal::Result;

Tensor Tensor::operator[](const DimList& list) const {
  return Compose("operator[]", {{*this, list.where}}, [&]() -> Result {
    if (list.dims.size() > rank()) {
      return InvalidArgument(list.dims.size(), " Dims are too many for ",
                             rank(), " positional axes");
    }
    std::vector<Dim> named = dims();
    for (int axis = 0; axis < list.dims.size(); ++axis) {
      const Dim& dim = list.dims[axis];
      if (dim.is_bound()) SLUICE_RETURN_IF_ERROR(dim.Bind(shape()[axis]));
      if (IndexOf(named, dim) >= 0) {
        return InvalidArgument("Dim ", Quoted(dim.label()),
                               " already names another axis");
      }
      named.push_back(dim);
    }
    Tensor result = internal::Named(*this, named);
    for (int axis = 0; result.ok() && axis < list.dims.size(); ++axis) {
      SLUICE_RETURN_IF_ERROR(list.dims[axis].Bind(shape()[axis]));
    }
    return result;
  });
}

Tensor Tensor::Order(const std::vector<DimList>& axes, Location where) const {
  return Compose("Order", {{*this, where}}, [&]() -> Result {
    std::vector<Dim> listed;
    for (const DimList& axis : axes) {
      listed.insert(listed.end(), axis.dims.begin(), axis.dims.end());
    }
    SLUICE_ASSIGN_OR_RETURN(const Ints moved,
                            internal::UnnamedAxes(*this, listed));
    const Tensor whole = internal::Unnamed(*this);
    SLUICE_RETURN_IF_ERROR(whole.status());
    std::vector<Dim> kept;
    Ints permutation;
    for (int axis = 0; axis < dims().size(); ++axis) {
      if (IndexOf(listed, dims()[axis]) >= 0) continue;
      kept.push_back(dims()[axis]);
      permutation.push_back(axis);
    }
    const int64_t named = std::ssize(dims());
    permutation =
        internal::Joined(internal::Joined(permutation, moved),
                         internal::Consecutive(named, named + rank()));
    Shape merged = internal::SizesOf(kept);
    for (const DimList& axis : axes) {
      merged.push_back(ElementCount(internal::SizesOf(axis.dims)));
    }
    merged = internal::Joined(merged, shape());

    // At least one op, so that the result is always a tensor of its own.
    Tensor result = internal::Transposed(whole, permutation);
    if (result == whole || result.shape() != merged) {
      result = internal::Emit(prim::Reshape{merged}, {result});
    }
    return internal::Named(result, kept);
  });
}

}  // namespace sluice

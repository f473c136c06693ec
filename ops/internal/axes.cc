#include "sluice/ops/internal/axes.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <variant>
#include <vector>

#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/internal/state.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::internal {

absl::StatusOr<int64_t> WrapAxis(int64_t axis, int rank) {
  if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  return InvalidArgument("axis ", axis, " is out of range for rank ", rank);
}

absl::StatusOr<Ints> PositionalAxes(const Axes& axes, int rank) {
  if (!axes.list) return Consecutive(0, rank);
  Ints result;
  for (const Axis& axis : *axes.list) {
    if (const Dim* dim = std::get_if<Dim>(&axis.value)) {
      return InvalidArgument("it takes positional axes, not Dim ",
                             Quoted(dim->label()));
    }
    SLUICE_ASSIGN_OR_RETURN(const int64_t index,
                            WrapAxis(std::get<int64_t>(axis.value), rank));
    if (std::ranges::count(result, index) > 0) {
      return InvalidArgument("axis ", index, " is listed twice");
    }
    result.push_back(index);
  }
  return result;
}

absl::StatusOr<int64_t> UnnamedAxis(const Tensor& x, const Axis& axis) {
  if (const Dim* dim = std::get_if<Dim>(&axis.value)) {
    if (const int64_t index = IndexOf(x.dims(), *dim); index >= 0) return index;
    return InvalidArgument(x, " has no Dim ", Quoted(dim->label()));
  }
  SLUICE_ASSIGN_OR_RETURN(const int64_t index,
                          WrapAxis(std::get<int64_t>(axis.value), x.rank()));
  return std::ssize(x.dims()) + index;
}

absl::StatusOr<Ints> UnnamedAxes(const Tensor& x, const Axes& axes) {
  const int64_t named = std::ssize(x.dims());
  if (!axes.list) return Consecutive(named, named + x.rank());
  Ints result;
  for (const Axis& axis : *axes.list) {
    SLUICE_ASSIGN_OR_RETURN(const int64_t index, UnnamedAxis(x, axis));
    if (std::ranges::count(result, index) > 0) {
      return index < named
                 ? InvalidArgument("Dim ", Quoted(x.dims()[index].label()),
                                   " is listed twice")
                 : InvalidArgument("axis ", index - named, " is listed twice");
    }
    result.push_back(index);
  }
  return result;
}

Tensor Unnamed(const Tensor& x) { return x.dims().empty() ? x : Named(x, {}); }

Tensor Named(const Tensor& x, std::vector<Dim> dims) {
  const ValueId value = ValueOf(x);
  const OpCall& call = OpCall::Current();
  if (!call.ok()) return Inert(call.status());
  return Access::MakeTensor(call.builder(), call.builder()->draft(), value,
                            std::move(dims));
}

int64_t IndexOf(const std::vector<Dim>& dims, const Dim& dim) {
  const auto found = std::ranges::find(dims, dim);
  return found == dims.end() ? -1 : found - dims.begin();
}

Shape SizesOf(const std::vector<Dim>& dims) {
  Shape sizes;
  for (const Dim& dim : dims) sizes.push_back(dim.size().value());
  return sizes;
}

Tensor Reshaped(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : Emit(prim::Reshape{shape}, {x});
}

Tensor Transposed(const Tensor& x, const Ints& permutation) {
  if (std::ranges::is_sorted(permutation)) return x;
  return Emit(prim::Transpose{permutation}, {x});
}

Tensor MoveAxis(const Tensor& x, int64_t from, int64_t to) {
  if (!x.ok()) return x;
  const int rank = x.rank();
  from = (from + rank) % rank;
  Ints order = Consecutive(0, rank);
  order.erase(order.begin() + from);
  order.insert(order.begin() + (to + rank) % rank, from);
  return Transposed(x, order);
}

Ints Consecutive(int64_t first, int64_t end) {
  Ints list(end - first);
  std::iota(list.begin(), list.end(), first);
  return list;
}

Ints Joined(Ints front, const Ints& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

}  // namespace sluice::internal

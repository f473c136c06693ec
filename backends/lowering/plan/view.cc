#include "sluice/backends/lowering/plan/view.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <vector>

namespace sluice::lowering {

Strides RowMajorStrides(const Shape& shape) {
  std::vector<int64_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  return DenseStrides(shape, order);
}

Strides DenseStrides(const Shape& shape, const std::vector<int64_t>& order) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= std::max<int64_t>(shape[*axis], 1);
  }
  return strides;
}

bool IsRowMajor(const View& view) {
  int64_t stride = 1;
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (view.shape[axis] != 1 && view.strides[axis] != stride) return false;
    stride *= view.shape[axis];
  }
  return true;
}

bool IsDense(const View& view) {
  return IsRowMajor(Transposed(view, AxisOrder(view)));
}

std::vector<int64_t> AxisOrder(const View& view) {
  std::vector<int64_t> order(view.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    return std::abs(view.strides[a]) > std::abs(view.strides[b]);
  });
  return order;
}

View Transposed(const View& view, const std::vector<int64_t>& permutation) {
  View result = view;
  for (int axis = 0; axis < view.rank(); ++axis) {
    result.shape[axis] = view.shape[permutation[axis]];
    result.strides[axis] = view.strides[permutation[axis]];
  }
  return result;
}

View BroadcastTo(const View& view, const Shape& shape) {
  View result = {view.address, view.dtype, shape, Strides(shape.size())};
  const int added = result.rank() - view.rank();
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] != 1)
      result.strides[added + axis] = view.strides[axis];
  }
  return result;
}

View Sliced(View view, int axis, int64_t start, int64_t size, int64_t step) {
  if (size > 0) {
    view.address.offset += start * view.strides[axis] * ByteSize(view.dtype);
  }
  if (size > 1) view.strides[axis] *= step;
  view.shape[axis] = size;
  return view;
}

std::optional<View> Reshaped(const View& view, const Shape& shape) {
  View result = {view.address, view.dtype, shape, RowMajorStrides(shape)};
  if (ElementCount(shape) == 0) return result;
  // Walking outwards, `run` elements that lie `stride` apart are yet to be
  // dealt.
  int source = view.rank();
  int64_t run = 1;
  int64_t stride = 1;
  for (int axis = result.rank() - 1; axis >= 0; --axis) {
    while (run % shape[axis] != 0) {
      if (view.shape[--source] == 1) continue;
      if (run == 1) stride = view.strides[source];
      if (view.strides[source] != stride * run) return std::nullopt;
      run *= view.shape[source];
    }
    result.strides[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  return result;
}

bool HasOrder(const View& view, const std::vector<int64_t>& order) {
  return IsRowMajor(order.empty() ? view : Transposed(view, order));
}

std::vector<int64_t> ChannelsLast(int rank) {
  std::vector<int64_t> order = {0};
  for (int axis = 2; axis < rank; ++axis) order.push_back(axis);
  order.push_back(1);
  return order;
}

}  // namespace sluice::lowering

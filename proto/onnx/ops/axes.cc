#include "sluice/proto/onnx/ops/axes.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace sluice::onnx {

Ints Consecutive(int64_t first, int64_t end) {
  Ints list(std::max<int64_t>(end - first, 0));
  std::iota(list.begin(), list.end(), first);
  return list;
}

int64_t Extent(const Tensor& x, int64_t axis) {
  if (axis < 0) axis += x.rank();
  return axis >= 0 && axis < x.rank() ? x.shape()[axis] : 1;
}

int64_t Extent(const Tensor& x, int64_t first, int64_t end) {
  int64_t product = 1;
  for (int64_t axis = first; axis < end; ++axis) product *= Extent(x, axis);
  return product;
}

Tensor ReplaceAxes(const Tensor& x, int64_t first, int64_t end,
                   const Shape& extents) {
  Shape shape;
  for (int64_t i = 0; i < first; ++i) shape.push_back(Extent(x, i));
  shape.insert(shape.end(), extents.begin(), extents.end());
  for (int64_t i = end; i < x.rank(); ++i) shape.push_back(Extent(x, i));
  return shape == x.shape() ? x : Reshape(x, shape);
}

Tensor MergeAxes(const Tensor& x, int64_t first, int64_t end) {
  return ReplaceAxes(x, first, end, {Extent(x, first, end)});
}

Tensor SplitAxis(const Tensor& x, int64_t axis, int64_t parts) {
  return ReplaceAxes(x, axis, axis + 1,
                     {parts, Extent(x, axis) / std::max<int64_t>(parts, 1)});
}

Tensor MoveAxis(const Tensor& x, int64_t from, int64_t to) {
  if (from == to) return x;
  Ints order = Consecutive(0, x.rank());
  std::erase(order, from);
  order.insert(order.begin() + std::min(to, std::ssize(order)), from);
  return Transpose(x, order);
}

Tensor Along(const Tensor& values, int64_t axis, int rank) {
  Shape shape(std::max<int64_t>(rank - axis, 1), 1);
  shape.front() = values.type().element_count();
  return Reshape(values, shape);
}

Tensor Positions(Context& n, const Tensor& x, int64_t axis) {
  return Along(n.builder().Iota({kI64, {Extent(x, axis)}}), axis, x.rank());
}

Tensor Row(const Tensor& x, const Tensor& index) {
  if (Extent(x, 0) == 0) return Sum(x, 0);  // For a loop that never runs.
  return Squeeze(DynamicSlice(x, 0, index, {1}), 0);
}

Tensor PadOrCrop(const Tensor& x, const Ints& low, const Ints& high,
                 const Operand& value) {
  Ints before;
  Ints after;
  std::vector<SliceRange> kept(low.size());
  bool pads = false;
  bool crops = false;
  for (int i = 0; i < low.size(); ++i) {
    before.push_back(std::max<int64_t>(low[i], 0));
    after.push_back(std::max<int64_t>(high[i], 0));
    if (low[i] < 0) kept[i].start = -low[i];
    if (high[i] < 0) kept[i].stop = high[i];
    pads |= low[i] > 0 || high[i] > 0;
    crops |= low[i] < 0 || high[i] < 0;
  }
  const Tensor padded = pads ? Pad(x, before, after, value) : x;
  return crops ? Slice(padded, kept) : padded;
}

Tensor As(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : Cast(x, dtype);
}

Tensor Widen(const Tensor& x) {
  return x.dtype() == kF16 || x.dtype() == kBF16 ? Cast(x, kF32) : x;
}

}  // namespace sluice::onnx

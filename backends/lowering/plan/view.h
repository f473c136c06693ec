// Where a tensor's elements lie: a buffer, an offset and a stride for each
// axis.

#ifndef SLUICE_BACKENDS_LOWERING_PLAN_VIEW_H_
#define SLUICE_BACKENDS_LOWERING_PLAN_VIEW_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "sluice/ir/dtype.h"
#include "sluice/ir/id.h"
#include "sluice/ir/tensor_type.h"

namespace sluice::lowering {

using BufferId = Id<struct BufferTag>;  // Into Plan::buffers.

// In elements. A stride may be 0 or negative.
using Strides = std::vector<int64_t>;

struct Address {
  BufferId buffer;
  int64_t offset = 0;  // In bytes.

  bool operator==(const Address&) const = default;
};

struct View {
  Address address;  // Of the element whose coordinates are all 0.
  DType dtype = kF32;
  Shape shape;
  Strides strides;

  int rank() const { return static_cast<int>(shape.size()); }
  TensorType type() const { return {dtype, shape}; }

  bool operator==(const View&) const = default;
};

Strides RowMajorStrides(const Shape& shape);

// Whether the elements are adjacent and in row-major order.
bool IsRowMajor(const View& view);

// Whether the elements are adjacent, with the axes in any order.
bool IsDense(const View& view);

// The axes from the largest stride to the smallest.
std::vector<int64_t> AxisOrder(const View& view);

// Adjacent elements, with the axes of `order` from outermost to innermost.
Strides DenseStrides(const Shape& shape, const std::vector<int64_t>& order);

// Whether `view` is dense in `order`, or row-major if that is empty.
bool HasOrder(const View& view, const std::vector<int64_t>& order);

// {0, 2, 3, ..., 1}.
std::vector<int64_t> ChannelsLast(int rank);

// Axis i of the result is axis permutation[i] of `view`.
View Transposed(const View& view, const std::vector<int64_t>& permutation);
View BroadcastTo(const View& view, const Shape& shape);
View Sliced(View view, int axis, int64_t start, int64_t size, int64_t step = 1);
// Nothing if no strides give these elements that shape.
std::optional<View> Reshaped(const View& view, const Shape& shape);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_PLAN_VIEW_H_

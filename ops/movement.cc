#include "sluice/ops/movement.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <utility>
#include <vector>

#include "sluice/ir/errors.h"
#include "sluice/ir/limits.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice {
namespace {

using internal::AsTensor;
using internal::AsTensors;
using internal::Compose;
using internal::Emit;
using internal::Ints;
using internal::OpCall;
using internal::PositionalAxes;
using internal::Result;
using internal::WrapAxis;

Result SliceRanges(const Tensor& x, std::vector<SliceRange> ranges) {
  if (ranges.size() > x.rank()) {
    return InvalidArgument(ranges.size(), " ranges are too many for rank ",
                           x.rank());
  }
  ranges.resize(x.rank());
  prim::Slice slice;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const SliceRange& range = ranges[axis];
    if (range.step == 0) return InvalidArgument("a step cannot be 0");
    const int64_t step =
        std::clamp(range.step, -kMaxTensorBytes, kMaxTensorBytes);
    // Going backwards, the positions run from the last element to one before
    // the first.
    const int64_t extent = x.shape()[axis];
    const int64_t lowest = step > 0 ? 0 : -1;
    const int64_t highest = lowest + extent;
    auto place = [&](int64_t bound) {
      return std::clamp(bound < 0 ? bound + extent : bound, lowest, highest);
    };
    const auto [begin, end] =
        step > 0 ? std::pair(lowest, highest) : std::pair(highest, lowest);
    const int64_t start = range.start ? place(*range.start) : begin;
    const int64_t stop = range.stop ? place(*range.stop) : end;
    const int64_t length = step > 0 ? stop - start : start - stop;
    const int64_t size = length > 0 ? (length - 1) / std::abs(step) + 1 : 0;
    slice.starts.push_back(size > 0 ? start : 0);
    slice.sizes.push_back(size);
    slice.steps.push_back(size > 1 ? step : 1);
  }
  return Emit(std::move(slice), {x});
}

}  // namespace

Tensor Broadcast(const Operand& x, const Shape& shape) {
  return Compose("Broadcast", {x}, [&](const Tensor& x) {
    return Emit(prim::Broadcast{shape}, {x});
  });
}

Tensor Reshape(const Operand& x, Shape shape) {
  return Compose("Reshape", {x}, [&](const Tensor& x) -> Result {
    if (std::ranges::count(shape, -1) > 1) {
      return InvalidArgument("shape ", ShapeToString(shape),
                             " has more than one -1");
    }
    if (auto open = std::ranges::find(shape, -1); open != shape.end()) {
      const Shape given = shape;
      *open = 1;
      SLUICE_RETURN_IF_ERROR(TensorType{x.dtype(), shape}.Validate());
      const int64_t count = x.type().element_count();
      const int64_t others = ElementCount(shape);
      if (others == 0 || count % others != 0) {
        return InvalidArgument("no one extent for the -1 gives shape ",
                               ShapeToString(given), " ", count, " elements");
      }
      *open = count / others;
    }
    return Emit(prim::Reshape{shape}, {x});
  });
}

Tensor Squeeze(const Operand& x, const Axes& axes) {
  return Compose("Squeeze", {x}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(const Ints listed, PositionalAxes(axes, x.rank()));
    Shape shape;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const int64_t extent = x.shape()[axis];
      const bool is_listed = std::ranges::count(listed, axis) > 0;
      if (is_listed && extent == 1) continue;
      if (is_listed && axes.list) {
        return InvalidArgument("axis ", axis, " has extent ", extent,
                               ", not 1");
      }
      shape.push_back(extent);
    }
    return Emit(prim::Reshape{shape}, {x});
  });
}

Tensor ExpandDims(const Operand& x, int64_t axis) {
  return Compose("ExpandDims", {x}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(axis, WrapAxis(axis, x.rank() + 1));
    Shape shape = x.shape();
    shape.insert(shape.begin() + axis, 1);
    return Emit(prim::Reshape{shape}, {x});
  });
}

Tensor Transpose(const Operand& x, const Axes& permutation) {
  return Compose("Transpose", {x}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(Ints axes, PositionalAxes(permutation, x.rank()));
    return Emit(prim::Transpose{std::move(axes)}, {x});
  });
}

Tensor SwapAxes(const Operand& x, int64_t a, int64_t b) {
  return Compose("SwapAxes", {x}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(a, WrapAxis(a, x.rank()));
    SLUICE_ASSIGN_OR_RETURN(b, WrapAxis(b, x.rank()));
    Ints permutation = internal::Consecutive(0, x.rank());
    std::swap(permutation[a], permutation[b]);
    return Emit(prim::Transpose{permutation}, {x});
  });
}

Tensor Reverse(const Operand& x, const Axes& axes) {
  return Compose("Reverse", {x}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(const Ints listed, PositionalAxes(axes, x.rank()));
    std::vector<SliceRange> ranges(x.rank());
    for (int64_t axis : listed) ranges[axis].step = -1;
    return SliceRanges(x, std::move(ranges));
  });
}

Tensor Slice(const Operand& x, const std::vector<SliceRange>& ranges) {
  return Compose("Slice", {x},
                 [&](const Tensor& x) { return SliceRanges(x, ranges); });
}

Tensor Slice(const Operand& x, int64_t axis, const SliceRange& range) {
  return Compose("Slice", {x}, [&](const Tensor& x) -> Result {
    SLUICE_ASSIGN_OR_RETURN(axis, WrapAxis(axis, x.rank()));
    std::vector<SliceRange> ranges(axis);
    ranges.push_back(range);
    return SliceRanges(x, std::move(ranges));
  });
}

Tensor Pad(const Operand& x, const std::vector<int64_t>& low,
           const std::vector<int64_t>& high, const Operand& value,
           std::vector<int64_t> interior) {
  return Compose("Pad", {x, value}, [&](const Tensor& x) {
    if (interior.empty()) interior.resize(x.rank());
    return Emit(prim::Pad{low, high, interior},
                {x, AsTensor(value, x.dtype())});
  });
}

Tensor Concat(const Operands& pieces, int64_t axis, Location where) {
  return OpCall("Concat", pieces.flat(), where).Run([&]() -> Result {
    const std::vector<Tensor> tensors = AsTensors(pieces.flat());
    if (!tensors.empty()) {
      SLUICE_ASSIGN_OR_RETURN(axis, WrapAxis(axis, tensors.front().rank()));
    }
    return Emit(prim::Concat{axis}, tensors);
  });
}

Tensor Stack(const Operands& pieces, int64_t axis, Location where) {
  return OpCall("Stack", pieces.flat(), where).Run([&]() -> Result {
    std::vector<Tensor> tensors = AsTensors(pieces.flat());
    for (const Tensor& tensor : tensors) {
      if (tensor.shape() == tensors.front().shape()) continue;
      return InvalidArgument(tensors.front(), " and ", tensor,
                             " differ in shape");
    }
    for (Tensor& tensor : tensors) tensor = ExpandDims(tensor, axis);
    return Concat(tensors, axis);
  });
}

}  // namespace sluice

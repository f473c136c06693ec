#include "sluice/transforms/caches/padding.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/types/span.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::transforms {
namespace {

Lines WithoutOnes(Lines extents) {
  std::erase(extents, Line{0, 1});
  return extents;
}

// The elements from the one axis that varies on, which are adjacent.
std::optional<Line> RunOf(const Lines& extents) {
  if (std::ranges::count_if(extents, &Line::varies) != 1) return std::nullopt;
  auto axis = std::ranges::find_if(extents, &Line::varies);
  Line run = *axis;
  while (++axis != extents.end())
    run = {run.slope * axis->offset, run.offset * axis->offset};
  return run;
}

}  // namespace

std::vector<int64_t> AllAxes(const Lines& extents) {
  std::vector<int64_t> axes(extents.size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Tensor Padder::ValueOf(Line line) {
  if (!line.varies()) return builder_.Constant(Array::Scalar(line.offset));
  return (line.slope == 1 ? length_ : length_ * line.slope) + line.offset;
}

int64_t Padder::RoomFor(Line extent) const {
  return std::max(extent.slope * capacity_, extent.At(longest_));
}

Shape Padder::RoomFor(const Lines& extents) const {
  Shape shape;
  for (const Line extent : extents) shape.push_back(RoomFor(extent));
  return shape;
}

Tensor Padder::Positions(Line extent, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[axis] = RoomFor(extent);
  return builder_.Iota({kI64, shape}, axis);
}

Tensor Padder::IsInside(const Lines& extents,
                        const std::vector<int64_t>& axes) {
  Tensor all;
  for (const int64_t axis : axes) {
    if (!extents[axis].varies()) continue;
    const Tensor inside = Positions(extents[axis], axis, std::ssize(extents)) <
                          ValueOf(extents[axis]);
    all = all.ok() ? all & inside : inside;
  }
  return all;
}

Tensor Padder::Filled(const Padded& x, const std::vector<int64_t>& axes,
                      double fill) {
  if (x.fill == fill) return x.tensor;
  const Tensor inside = IsInside(x.extents, axes);
  if (!inside.ok()) return x.tensor;
  return Select(inside, x.tensor,
                builder_.Constant(Array::Scalar(fill).Cast(x.tensor.dtype())));
}

absl::StatusOr<Tensor> Padder::Reshape(const Padded& x, const Lines& extents) {
  const Shape shape = RoomFor(extents);
  const std::optional<Line> from = RunOf(x.extents);
  const std::optional<Line> to = RunOf(extents);
  if (WithoutOnes(x.extents) == WithoutOnes(extents) || (from && from == to))
    return sluice::Reshape(x.tensor, shape);
  if (!from || !to)
    return absl::UnimplementedError("it regroups several axes that vary");
  // The padding falls in other places, so each element is looked up.
  const Tensor place = builder_.Iota({kI64, {ElementCount(shape)}});
  const Tensor number =
      place / RoomFor(*to) * ValueOf(*to) + place % RoomFor(*to);
  const Tensor source =
      number / ValueOf(*from) * RoomFor(*from) + number % ValueOf(*from);
  return sluice::Reshape(Take(sluice::Reshape(x.tensor, {-1}), source), shape);
}

Tensor Padder::Slice(const Padded& x, const Lines& starts,
                     const std::vector<int64_t>& steps, const Lines& extents) {
  Tensor result = x.tensor;
  for (int64_t axis = 0; axis < extents.size(); ++axis) {
    const int64_t size = RoomFor(extents[axis]);
    const int64_t room = x.tensor.shape()[axis];
    const int64_t last = starts[axis].offset + (size - 1) * steps[axis];
    if (!starts[axis].varies() && (size == 0 || (last >= 0 && last < room))) {
      prim::Slice slice = {Shape(extents.size()), result.shape(),
                           Shape(extents.size(), 1)};
      slice.starts[axis] = starts[axis].offset;
      slice.sizes[axis] = size;
      slice.steps[axis] = steps[axis];
      if (size != room || steps[axis] != 1)
        result = builder_.Apply(slice, result).output(0);
    } else if (!extents[axis].varies() && steps[axis] == 1) {
      result = DynamicSlice(result, axis, ValueOf(starts[axis]), {size});
    } else {
      result = Take(
          result,
          builder_.Iota({kI64, {size}}) * steps[axis] + ValueOf(starts[axis]),
          axis);
    }
  }
  return result;
}

Tensor Padder::Concat(const std::vector<Padded>& pieces, int64_t axis,
                      const Lines& extents) {
  Tensor result = pieces.front().tensor;
  std::vector<int64_t> high(extents.size());
  high[axis] = RoomFor(extents[axis]) - result.shape()[axis];
  if (high[axis] > 0)
    result = Pad(result, std::vector<int64_t>(extents.size()), high);
  Line start = pieces.front().extents[axis];
  for (const Padded& piece : absl::MakeSpan(pieces).subspan(1)) {
    const Line extent = piece.extents[axis];
    if (extent.varies()) {
      const Tensor own =
          Positions(extents[axis], axis, std::ssize(extents)) - ValueOf(start);
      result = Select(own < 0, result, sluice::Gather(piece.tensor, own, axis));
    } else if (extent.offset > 0) {
      result = DynamicUpdate(result, piece.tensor, axis, ValueOf(start));
    }
    start = {start.slope + extent.slope, start.offset + extent.offset};
  }
  return result;
}

Tensor Padder::Wrapped(const Tensor& indices, Line extent) {
  const Tensor wide = Cast(indices, kI64);
  return Select(wide < 0, wide + ValueOf(extent), wide);
}

Tensor Padder::Gather(const Padded& x, const Tensor& indices, int64_t axis) {
  const Line extent = x.extents[axis];
  if (!extent.varies()) return sluice::Gather(x.tensor, indices, axis);
  return sluice::Gather(
      x.tensor, Clamp(Wrapped(indices, extent), 0, ValueOf(extent) - 1), axis);
}

Tensor Padder::Scatter(const Padded& x, const Tensor& indices,
                       const Padded& updates, int64_t axis, Combiner combiner) {
  // An index past the room is dropped.
  const int64_t nowhere = x.tensor.shape()[axis];
  const Tensor wrapped = Wrapped(indices, x.extents[axis]);
  Tensor counts = wrapped >= 0;
  if (const Tensor inside = IsInside(updates.extents, AllAxes(updates.extents));
      inside.ok())
    counts = counts & inside;
  return builder_
      .Apply(prim::Scatter{axis, combiner},
             {x.tensor, Select(counts, wrapped, nowhere), updates.tensor})
      .output(0);
}

}  // namespace sluice::transforms

// Ops whose results have a size that depends on data. Each is computed for the
// largest size, and cut down once a run has told the count.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/ir/limits.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"

namespace sluice::onnx {
namespace {

Results CutToCount(Context& n, Scope::Padded padded) {
  if (!n.ok()) return Tensor();
  const std::optional<Array> count = n.scope().Known(padded.count);
  if (!count) {
    n.scope().NotePadded(std::move(padded));
    return n.Refuse("the size of its result is computed during the run");
  }
  for (int i = 0; i < padded.tensors.size(); ++i) {
    if (const std::optional<int64_t> axis = padded.axes[i]) {
      padded.tensors[i] =
          Slice(padded.tensors[i], *axis, {0, count->values<int64_t>()[0]});
    }
  }
  return std::move(padded.tensors);
}

// The row-major positions at which an input is not zero, unless only a run can
// tell them.
std::optional<Ints> NonZeroPositions(Context& n, int input) {
  if (n.scope().ends_stages() && !n.scope().Known(n.Input(input)))
    return std::nullopt;
  const Array flags = n.Unwrap(n.Known(input).Cast(kBool));
  Ints positions;
  if (!n.AllowTable(flags.element_count())) return positions;
  for (int64_t i = 0; i < flags.element_count(); ++i) {
    if (flags.values<bool>()[i]) positions.push_back(i);
  }
  return positions;
}

// The first input, or without an "axis", all of its elements along axis 0.
std::pair<Tensor, int64_t> SlicesOf(Context& n) {
  const std::optional<int64_t> axis = n.Find<int64_t>("axis");
  const Tensor x = n.Input(0);
  if (axis) return {x, n.Axis(*axis, x.rank())};
  return {Reshape(x, {x.type().element_count()}), 0};
}

Results ImportCompress(Context& n) {
  const auto [x, axis] = SlicesOf(n);
  if (const std::optional<Ints> positions = NonZeroPositions(n, 1))
    return Take(x, n.Constant(*positions), axis);
  // The mask may be shorter than the axis, or longer.
  const Tensor mask = n.Input(1, 1, 1);
  const int64_t bound = std::min(Extent(mask, 0), Extent(x, axis));
  const auto [values, count] = Compress(
      Slice(x, axis, {0, bound}), Slice(mask, 0, {0, bound}), bound, axis);
  return CutToCount(n, {{values}, {axis}, count});
}

Results ImportNonZero(Context& n) {
  const Tensor x = n.Input(0, 1, kMaxRank);
  const std::optional<Ints> positions = NonZeroPositions(n, 0);
  if (!positions) {
    const auto [rows, count] = NonZero(x, x.type().element_count());
    return CutToCount(n, {{SwapAxes(rows, 0, 1)}, {1}, count});
  }
  Ints coordinates;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t stride = Extent(x, axis + 1, x.rank());
    for (int64_t i : *positions)
      coordinates.push_back(i / stride % Extent(x, axis));
  }
  return Reshape(n.Constant(coordinates), {x.rank(), std::ssize(*positions)});
}

Results ImportUnique(Context& n) {
  const auto [x, axis] = SlicesOf(n);
  const UniqueResult unique = Unique(MoveAxis(x, axis, 0), Extent(x, axis),
                                     {.sorted = n.Flag("sorted", true)});
  return CutToCount(n, {{MoveAxis(unique.values, 0, axis), unique.first_indices,
                         unique.inverse, unique.occurrences},
                        {axis, 0, std::nullopt, 0},
                        unique.count});
}

Results ImportNonMaxSuppression(Context& n) {
  Tensor boxes = n.Input(0, 3, 3);
  const Tensor scores = n.Input(1, 3, 3);
  if (n.Flag("center_point_box")) {
    const Tensor centre = Slice(boxes, 2, {0, 2});
    const Tensor half = Slice(boxes, 2, {2}) / 2;
    boxes = Concat({centre - half, centre + half}, 2);
  }
  SuppressionOptions options = {.iou_threshold = 0.0};
  if (n.Has(3)) options.iou_threshold = n.Input(3);
  if (n.Has(4)) options.score_threshold = n.Input(4);
  const int64_t bound =
      std::clamp<int64_t>(n.Has(2) ? n.KnownInt(2) : 0, 0, Extent(scores, 2));
  const auto [picks, counts] =
      NonMaxSuppression(ExpandDims(boxes, 1), scores, bound, options);

  // Each pick becomes a row with its batch and its class.
  const Tensor rows = Stack({n.builder().Iota(picks.type(), 0),
                             n.builder().Iota(picks.type(), 1), picks},
                            3);
  const Tensor is_picked =
      n.builder().Iota(picks.type(), 2) < ExpandDims(counts, 2);
  const auto [values, count] =
      Compress(MergeAxes(rows, 0, 3), MergeAxes(is_picked, 0, 3),
               picks.type().element_count());
  return CutToCount(n, {{values}, {0}, count});
}

constexpr OpRow kSelectionRows[] = {
    {"Compress", ImportCompress},
    {"NonMaxSuppression", ImportNonMaxSuppression, 10},
    {"NonZero", ImportNonZero},
    {"Unique", ImportUnique, 11},
};

}  // namespace

OpRows SelectionOps() { return kSelectionRows; }

}  // namespace sluice::onnx

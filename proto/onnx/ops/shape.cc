// Ops that rearrange elements in a way that is known at import.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "sluice/ir/limits.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"

namespace sluice::onnx {
namespace {

Results ImportReshape(Context& n) {
  const Tensor x = n.Input(0);
  Shape shape = n.KnownInts(1);
  const bool zero_copies = !n.Flag("allowzero");
  for (int i = 0; i < shape.size(); ++i) {
    if (shape[i] != 0 || !zero_copies) continue;
    if (i >= x.rank()) return n.Invalid(x, " has no axis ", i, " to copy");
    shape[i] = Extent(x, i);
  }
  return Reshape(x, shape);
}

Results ImportFlatten(Context& n) {
  const Tensor x = n.Input(0);
  int64_t axis = n.Int("axis", 1);
  if (axis != x.rank()) axis = n.Axis(axis, x.rank());
  return Reshape(x, {Extent(x, 0, axis), Extent(x, axis, x.rank())});
}

Results ImportSqueeze(Context& n) {
  Ints axes = n.MovedInts("axes", 13, 1).value_or(Ints());
  // ONNX Runtime takes an axis that is listed twice.
  for (int64_t& axis : axes) axis = n.Axis(axis, n.Input(0).rank());
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  return Squeeze(n.Input(0), axes.empty() ? Axes::All() : axes);
}

Results ImportUnsqueeze(Context& n) {
  const Tensor x = n.Input(0);
  const std::optional<Ints> given = n.MovedInts("axes", 13, 1);
  if (!given || given->size() > kMaxRank) {
    return n.Invalid("it needs a list of at most ", kMaxRank, " axes");
  }
  Ints axes = n.Axes(*given, x.rank() + static_cast<int>(given->size()));
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return Reshape(x, shape);
}

Results ImportTranspose(Context& n) {
  const Tensor x = n.Input(0);
  Ints reversed = Consecutive(0, x.rank());
  std::ranges::reverse(reversed);
  return Transpose(x, n.Get<Ints>("perm", reversed));
}

Results ImportExpand(Context& n) {
  const Tensor x = n.Input(0);
  return Broadcast(x, n.Unwrap(BroadcastShapes(x.shape(), n.KnownInts(1))));
}

// Joins `count` copies of x along an axis.
Tensor Repeated(const Tensor& x, int64_t axis, int64_t count) {
  if (count == 1) return x;
  Shape shape = x.shape();
  shape.insert(shape.begin() + std::min<int64_t>(axis, x.rank()), count);
  return MergeAxes(Broadcast(ExpandDims(x, axis), shape), axis, axis + 2);
}

Results ImportTile(Context& n) {
  Tensor x = n.Input(0);
  const Ints counts = n.KnownInts(1);
  if (counts.size() != x.rank()) return n.Invalid("it needs a count per axis");
  for (int i = 0; i < counts.size(); ++i) x = Repeated(x, i, counts[i]);
  return x;
}

Results ImportConcat(Context& n) {
  Tensors pieces = n.Inputs();
  // PyTorch lets an empty vector stand for no piece, whatever the others' rank.
  if (std::ranges::any_of(pieces,
                          [](const Tensor& x) { return x.rank() > 1; })) {
    std::erase_if(pieces,
                  [](const Tensor& x) { return x.shape() == Shape{0}; });
  }
  return Concat(pieces, n.Int("axis"));
}

Results ImportSplit(Context& n) {
  const Tensor x = n.Input(0);
  const int64_t axis = n.Axis(n.Int("axis", 0), x.rank());
  const int64_t count = n.Count("num_outputs", n.output_count());
  Ints sizes = n.MovedInts("split", 13, 1).value_or(Ints());
  if (sizes.empty() && count == n.output_count()) {
    const int64_t size = (Extent(x, axis) + count - 1) / count;
    for (int64_t left = Extent(x, axis); sizes.size() < count;) {
      left -= sizes.emplace_back(std::min(size, left));
    }
  }
  if (sizes.size() != n.output_count()) {
    return n.Invalid("it needs one output for each piece");
  }
  return Split(x, sizes, axis);
}

Results ImportSlice(Context& n) {
  const Tensor x = n.Input(0);
  const std::optional<Ints> starts = n.MovedInts("starts", 10, 1);
  const std::optional<Ints> ends = n.MovedInts("ends", 10, 2);
  if (!starts || !ends) return n.Invalid("it needs starts and ends");
  const int64_t count = std::ssize(*starts);
  const Ints axes = n.Axes(
      n.MovedInts("axes", 10, 3).value_or(Consecutive(0, count)), x.rank());
  const Ints steps = n.Has(4) ? n.KnownInts(4) : Ints(count, 1);
  if (ends->size() != count || axes.size() != count || steps.size() != count) {
    return n.Invalid("its starts, ends, axes and steps differ in length");
  }
  std::vector<SliceRange> ranges(x.rank());
  for (int i = 0; i < count; ++i) {
    // Unlike Python, ONNX starts inside the axis even when going backwards.
    ranges[axes[i]] = {std::max((*starts)[i], -Extent(x, axes[i])), (*ends)[i],
                       steps[i]};
    // For ONNX Runtime, these mean "to the end" in either direction.
    if (steps[i] < 0 && ((*ends)[i] == INT64_MAX || (*ends)[i] == INT32_MAX))
      ranges[axes[i]].stop.reset();
  }
  return Slice(x, ranges);
}

// Which element of an axis the padding at position `i` repeats.
int64_t PaddingSource(std::string_view mode, int64_t i, int64_t extent) {
  if (mode == "edge" || extent == 1)
    return std::clamp<int64_t>(i, 0, extent - 1);
  const int64_t period = mode == "wrap" ? extent : 2 * (extent - 1);
  const int64_t phase = (i % period + period) % period;
  return phase < extent ? phase : period - phase;
}

Results ImportPad(Context& n) {
  Tensor x = n.Input(0);
  const std::string_view mode =
      n.Choice("mode", {"constant", "edge", "reflect", "wrap"});
  const Ints pads = n.MovedInts("pads", 11, 1).value_or(Ints());
  const Ints axes =
      n.Has(3) ? n.Axes(n.KnownInts(3), x.rank()) : Consecutive(0, x.rank());
  const Tensor value = n.Has(2) ? Reshape(n.Input(2), {})
                                : n.Scalar(n.Float("value", 0), x.dtype());
  if (pads.size() != 2 * axes.size()) {
    return n.Invalid("it needs two pads per axis");
  }
  Ints low(x.rank());
  Ints high(x.rank());
  for (int i = 0; i < pads.size(); ++i) {
    if (pads[i] < -kMaxTensorBytes || pads[i] > kMaxTensorBytes) {
      return n.Invalid("a pad of ", pads[i], " is out of range");
    }
    (i < axes.size() ? low : high)[axes[i % axes.size()]] = pads[i];
  }
  if (mode == "constant") return PadOrCrop(x, low, high, value);

  const auto cropping = [](Ints amounts) {
    for (int64_t& amount : amounts) amount = std::min<int64_t>(amount, 0);
    return amounts;
  };
  x = PadOrCrop(x, cropping(low), cropping(high));
  for (int64_t axis : axes) {
    low[axis] = std::max<int64_t>(low[axis], 0);
    high[axis] = std::max<int64_t>(high[axis], 0);
    if (low[axis] == 0 && high[axis] == 0) continue;
    const int64_t extent = Extent(x, axis);
    if (extent == 0)
      return n.Refuse("mode ", mode, " cannot pad an empty axis");
    if (!n.AllowTable(low[axis] + extent + high[axis])) break;
    const auto margin = [&](int64_t first, int64_t end) {
      Ints sources = Consecutive(first, end);
      for (int64_t& i : sources) i = PaddingSource(mode, i, extent);
      return Take(x, n.Constant(sources), axis);
    };
    x = Concat({margin(-low[axis], 0), x, margin(extent, extent + high[axis])},
               axis);
  }
  return x;
}

Results ImportCenterCropPad(Context& n) {
  const Tensor x = n.Input(0);
  const Ints sizes = n.KnownInts(1);
  const Ints axes =
      n.Axes(n.Get<Ints>("axes", Consecutive(0, x.rank())), x.rank());
  if (sizes.size() != axes.size()) return n.Invalid("it needs a size per axis");
  Ints low(x.rank());
  Ints high(x.rank());
  for (int i = 0; i < axes.size(); ++i) {
    if (sizes[i] < 0) return n.Invalid("a size is negative: ", sizes[i]);
    const int64_t growth = sizes[i] - Extent(x, axes[i]);
    low[axes[i]] = growth / 2;
    high[axes[i]] = growth - growth / 2;
  }
  return PadOrCrop(x, low, high);
}

Results ImportDepthToSpace(Context& n) {
  const Tensor x = n.Input(0, 4, 4);
  const int64_t block = n.Count("blocksize");
  const int64_t depth = Extent(x, 1) / (block * block);
  const Tensor blocks =
      n.Choice("mode", {"DCR", "CRD"}) == "DCR"
          ? Transpose(ReplaceAxes(x, 1, 2, {block, block, depth}),
                      {0, 3, 4, 1, 5, 2})
          : Transpose(ReplaceAxes(x, 1, 2, {depth, block, block}),
                      {0, 1, 4, 2, 5, 3});
  return MergeAxes(MergeAxes(blocks, 4, 6), 2, 4);
}

Results ImportSpaceToDepth(Context& n) {
  const Tensor x = n.Input(0, 4, 4);
  const int64_t block = n.Count("blocksize");
  const Tensor blocks = ReplaceAxes(
      x, 2, 4, {Extent(x, 2) / block, block, Extent(x, 3) / block, block});
  return MergeAxes(n.Choice("mode", {"DCR", "CRD"}) == "DCR"
                       ? Transpose(blocks, {0, 3, 5, 1, 2, 4})
                       : Transpose(blocks, {0, 1, 3, 5, 2, 4}),
                   1, 4);
}

Results ImportTrilu(Context& n) {
  const Tensor x = n.Input(0, 2, kMaxRank);
  if (!n.ok()) return x;
  const Tensor columns = Positions(n, x, x.rank() - 1);
  const Tensor diagonal = columns - Positions(n, x, x.rank() - 2);
  const Tensor k = n.Has(1) ? Reshape(n.Input(1), {}) : n.Scalar(0, kI64);
  return Select(n.Flag("upper", true) ? diagonal >= k : diagonal <= k, x, 0);
}

constexpr OpRow kShapeRows[] = {
    {"CenterCropPad", ImportCenterCropPad},
    {"Concat", ImportConcat, 4},
    {"DepthToSpace", ImportDepthToSpace},
    {"Expand", ImportExpand},
    {"Flatten", ImportFlatten},
    {"Pad", ImportPad, 2},
    {"Reshape", ImportReshape, 5},
    {"Slice", ImportSlice},
    {"SpaceToDepth", ImportSpaceToDepth},
    {"Split", ImportSplit, 2},
    {"Squeeze", ImportSqueeze},
    {"Tile", ImportTile, 6},
    {"Transpose", ImportTranspose},
    {"Trilu", ImportTrilu},
    {"Unsqueeze", ImportUnsqueeze},
};

}  // namespace

OpRows ShapeOps() { return kShapeRows; }

}  // namespace sluice::onnx

// Ops that find elements by index.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "sluice/ir/limits.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"
#include "sluice/proto/onnx/ops/quantized/fusion.h"

namespace sluice::onnx {
namespace {

Results ImportGather(Context& n) {
  const Tensor x = n.Input(0);
  const Tensor indices = n.Input(1);
  const int64_t axis = n.Axis(n.Int("axis", 0), x.rank());
  // One fixed index is a slice, which needs no copy.
  if (indices.rank() == 0 && n.scope().Known(indices)) {
    const int64_t extent = Extent(x, axis);
    const int64_t index = n.KnownInt(1);
    if (index < -extent || index >= extent) {
      return n.Invalid("index ", index, " is outside axis ", axis, " of ", x);
    }
    const int64_t start = index < 0 ? index + extent : index;
    return Squeeze(Slice(x, axis, {start, start + 1}), axis);
  }
  if (std::optional<Tensor> rows = TakeOfQuantized(n, x, indices, axis))
    return *rows;
  return Take(x, indices, axis);
}

Results ImportGatherElements(Context& n) {
  const Tensor x = n.Input(0);
  const Tensor indices = n.Input(1);
  const int64_t axis = n.Axis(n.Int("axis", 0), x.rank());
  std::vector<SliceRange> covered(x.rank());
  for (int i = 0; i < x.rank(); ++i) {
    if (i != axis) covered[i].stop = Extent(indices, i);
  }
  return Gather(Slice(x, covered), indices, axis);
}

// Turns the coordinates in the last axis of `indices`, which address the axes
// of x from `first` on, into positions in those axes merged.
Tensor FlatIndices(Context& n, const Tensor& x, const Tensor& indices,
                   int64_t first) {
  const int64_t end = first + Extent(indices, -1);
  if (end > x.rank())
    return n.Invalid(indices, " addresses more axes than ", x);
  const Tensor wide = As(indices, kI64);
  Tensor flat = Sum(Slice(wide, -1, {0, 0}), -1, kKeep);
  Tensor is_outside;
  for (int64_t axis = first; axis < end; ++axis) {
    Tensor i = Slice(wide, -1, {axis - first, axis - first + 1});
    i = Select(i < 0, i + Extent(x, axis), i);
    flat = axis == first ? i : flat * Extent(x, axis) + i;
    const Tensor is_below = i < 0;
    const Tensor is_bad = is_below | (i >= Extent(x, axis));
    is_outside = axis == first ? is_bad : is_outside | is_bad;
  }
  // A coordinate that is out of range must not pass for another element.
  if (is_outside.ok()) flat = Select(is_outside, kMaxTensorBytes, flat);
  return Squeeze(flat, -1);
}

Results ImportGatherND(Context& n) {
  const Tensor x = n.Input(0);
  const Tensor indices = n.Input(1);
  const int64_t batch = n.Axis(n.Int("batch_dims", 0), indices.rank());
  const Tensor flat = FlatIndices(n, x, indices, batch);
  if (!n.ok()) return flat;
  const int64_t end = batch + Extent(indices, -1);
  const Tensor table = MergeAxes(MergeAxes(x, end, x.rank()), batch, end);
  const Tensor rows =
      Gather(table, ExpandDims(MergeAxes(flat, batch, flat.rank()), -1), batch);
  Shape shape = flat.shape();
  shape.insert(shape.end(), x.shape().begin() + end, x.shape().end());
  return Reshape(rows, shape);
}

Combiner Reduction(Context& n) {
  const std::string_view name =
      n.Choice("reduction", {"none", "add", "mul", "min", "max"});
  if (name == "add") return Combiner::kSum;
  if (name == "mul") return Combiner::kProduct;
  if (name == "min") return Combiner::kMin;
  return name == "max" ? Combiner::kMax : Combiner::kReplace;
}

// f16 and bf16 are combined in f32, since a sum of ones would stop at 2,048.
Tensor Scattered(Context& n, const Tensor& x, const Tensor& indices,
                 const Tensor& updates, int64_t axis) {
  const Combiner combiner = Reduction(n);
  if ((combiner != Combiner::kSum && combiner != Combiner::kProduct) ||
      x.dtype() != updates.dtype()) {
    return Scatter(x, indices, updates, axis, combiner);
  }
  const Tensor wide = Widen(x);
  return As(Scatter(wide, indices, Widen(updates), axis, combiner), x.dtype());
}

Results ImportScatterElements(Context& n) {
  return Scattered(n, n.Input(0), n.Input(1), n.Input(2), n.Int("axis", 0));
}

Results ImportScatterND(Context& n) {
  const Tensor x = n.Input(0);
  const Tensor indices = n.Input(1, 1, kMaxRank);
  const Tensor flat = FlatIndices(n, x, indices, 0);
  if (!n.ok()) return flat;
  const int64_t end = Extent(indices, -1);
  const int64_t count = flat.type().element_count();
  const int64_t width = Extent(x, end, x.rank());
  return Reshape(Scattered(n, Reshape(x, {Extent(x, 0, end), width}),
                           Reshape(flat, {count, 1}),
                           Reshape(n.Input(2), {count, width}), 0),
                 x.shape());
}

Results ImportTensorScatter(Context& n) {
  const Tensor cache = n.Input(0);
  const Tensor update = n.Input(1);
  const int64_t axis = n.Axis(n.Int("axis", -2), cache.rank());
  Tensor places = Positions(n, update, axis);
  if (n.Has(2)) places = places + Along(n.Input(2), 0, update.rank());
  if (n.Choice("mode", {"linear", "circular"}) == "circular") {
    places = places % Extent(cache, axis);
  }
  return Scatter(cache, Broadcast(places, update.shape()), update, axis);
}

Results ImportOneHot(Context& n) {
  const Array known = n.Unwrap(n.Known(1).Cast(kI64));
  if (known.element_count() != 1) return n.Invalid("it needs one depth");
  const int64_t depth = known.values<int64_t>()[0];
  Tensor indices = As(n.Input(0), kI64);
  const int rank = indices.rank() + 1;
  const int64_t axis = n.Axis(n.Int("axis", -1), rank);
  if (n.opset() >= 11) indices = Select(indices < 0, indices + depth, indices);
  const Tensor classes = Along(n.builder().Iota({kI64, {depth}}), axis, rank);
  const Tensor values = Reshape(n.Input(2), {2});
  const Tensor off = Slice(values, 0, {0, 1});
  const Tensor on = Slice(values, 0, {1, 2});
  return Select(Equal(ExpandDims(indices, axis), classes), on, off);
}

Results ImportReverseSequence(Context& n) {
  const Tensor x = n.Input(0);
  const Ints axes =
      n.Axes({n.Int("batch_axis", 1), n.Int("time_axis", 0)}, x.rank());
  if (!n.ok()) return x;
  const Tensor length = Along(n.Input(1), axes[0], x.rank());
  const Tensor time = Positions(n, x, axes[1]);
  const Tensor source = Select(time < length, length - 1 - time, time);
  return Gather(x, Broadcast(source, x.shape()), axes[1]);
}

constexpr OpRow kIndexingRows[] = {
    {"Gather", ImportGather},
    {"GatherElements", ImportGatherElements},
    {"GatherND", ImportGatherND},
    {"OneHot", ImportOneHot},
    {"ReverseSequence", ImportReverseSequence},
    {"Scatter", ImportScatterElements},
    {"ScatterElements", ImportScatterElements},
    {"ScatterND", ImportScatterND},
    {"TensorScatter", ImportTensorScatter},
};

}  // namespace

OpRows IndexingOps() { return kIndexingRows; }

}  // namespace sluice::onnx

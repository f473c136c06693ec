#include "sluice/ops/selection.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "sluice/ir/control_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/indexing.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/gradients/saving.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/movement.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/ops/reduction.h"
#include "sluice/ops/sorting.h"

namespace sluice {
namespace {

using internal::AsTensor;
using internal::Compose;
using internal::Emit;
using internal::Reshaped;
using internal::Result;
using internal::Tensors;

Tensor CountingUp(int64_t count) {
  return Emit(prim::Iota{kI64, {count}, 0}, {});
}

Tensor FilledWith(int64_t value, const TensorType& type) {
  return Broadcast(AsTensor(value, type.dtype), type.shape);
}

absl::Status CheckSelection(const Tensors& operands, int64_t bound) {
  for (const Tensor& operand : operands)
    SLUICE_RETURN_IF_ERROR(internal::CheckUnnamed(operand));
  if (bound < 0)
    return InvalidArgument("the bound must not be negative, but is ", bound);
  return TensorType{kI64, {bound}}.Validate();
}

// Of the true elements of a vector.
PaddedTensor TruePositions(const Tensor& mask, int64_t bound) {
  const int64_t length = mask.type().element_count();
  if (length == 0 || bound == 0)
    return {FilledWith(0, {kI64, {bound}}), AsTensor(0, kI64)};
  const Tensor ranks = CumSum(Cast(mask, kI64), 0);
  // What does not count goes to a spare element at the end.
  const Tensor places = Select(mask, Minimum(ranks - 1, bound), bound);
  const Tensor positions = Scatter(FilledWith(0, {kI64, {bound + 1}}), places,
                                   CountingUp(length), 0);
  return {Slice(positions, 0, {0, bound}),
          Minimum(Reshape(Slice(ranks, 0, {-1}), {}), bound)};
}

// The slices at the positions that count.
Tensor TakeCounted(const Tensor& x, const PaddedTensor& positions,
                   int64_t axis) {
  const int64_t bound = positions.values.type().element_count();
  TensorType type = x.type();
  if (std::exchange(type.shape[axis], bound) == 0) return FilledWith(0, type);
  Shape along(x.rank(), 1);
  along[axis] = bound;
  return Select(Reshaped(CountingUp(bound) < positions.count, along),
                Take(x, positions.values, axis), 0);
}

// The order of the rows of a matrix, as in a dictionary. Equal rows keep
// theirs.
Tensor SortRows(const Tensor& rows) {
  const auto [count, width] = std::pair(rows.shape()[0], rows.shape()[1]);
  if (width == 1) return ArgSort(Reshape(rows, {count}));
  if (width == 0) return CountingUp(count);
  // A stable sort by each column in turn, from the last.
  const Tensors start = {CountingUp(count), AsTensor(width - 1, kI64), rows};
  const GraphId pass = internal::Define(
      "sort by a column", internal::ParametersLike(start),
      [&](const Tensors& in) {
        const Tensor column =
            Reshape(DynamicSlice(in[2], 1, in[1], {1}), {in[0].shape()[0]});
        return Tensors{Take(in[0], ArgSort(Take(column, in[0]))), in[1] - 1};
      });
  return internal::OutputsOf(prim::Repeat{pass, width}, start, 1)[0];
}

// For each row, the first that equals it; and the order that sorts the rows.
std::pair<Tensor, Tensor> FirstEqualRows(const Tensor& rows) {
  const int64_t count = rows.shape()[0];
  const Tensor order = SortRows(rows);
  const Tensor sorted = Take(rows, order);
  const Tensor differs =
      Max(NotEqual(Slice(sorted, 0, {1}), Slice(sorted, 0, {0, -1})), 1);
  const Tensor begins = Pad(differs, {1}, {0}, true);
  const Tensor start = Emit(prim::Scan{Combiner::kMax, 0},
                            {Select(begins, CountingUp(count), 0)});
  return {Scatter(order, order, Take(order, start), 0), order};
}

// A box by its lowest and highest coordinates, and its area.
enum Side : uint8_t { kLow0, kLow1, kHigh0, kHigh1, kArea, kSides };

Tensors SidesOf(const Tensor& boxes) {
  Tensors corners;
  for (int i = 0; i < 4; ++i)
    corners.push_back(Squeeze(Slice(boxes, -1, {i, i + 1}), -1));
  Tensors sides = {
      Minimum(corners[0], corners[2]), Minimum(corners[1], corners[3]),
      Maximum(corners[0], corners[2]), Maximum(corners[1], corners[3])};
  sides.push_back((sides[kHigh0] - sides[kLow0]) *
                  (sides[kHigh1] - sides[kLow1]));
  return sides;
}

// Whether each box overlaps the one at `pick` too much.
Tensor Overlaps(absl::Span<const Tensor> sides, const Tensor& pick,
                const Tensor& threshold) {
  const auto picked = [&](Side side) { return Gather(sides[side], pick, -1); };
  const auto shared = [&](Side low, Side high) {
    return Relu(Minimum(sides[high], picked(high)) -
                Maximum(sides[low], picked(low)));
  };
  const Tensor intersection = shared(kLow0, kHigh0) * shared(kLow1, kHigh1);
  // Two empty boxes give NaN, which is above no threshold.
  return intersection / (sides[kArea] + picked(kArea) - intersection) >
         threshold;
}

// A loop that picks, in each row, the first box that is still open, and closes
// those that overlap it. The boxes are sorted. It gives -1 for no pick.
Tensor PickBoxes(const Tensor& open, const Tensors& sides,
                 const Tensor& threshold, int64_t bound) {
  const int64_t boxes = open.shape().back();
  // An open box holds its position, and a closed one the number of boxes.
  const Tensor positions =
      Select(open, Emit(prim::Iota{kI32, {boxes}, 0}, {}), boxes);
  const auto first_of = [](const Tensor& positions) {
    return Min(positions, -1, {.keep_dims = true});
  };
  TensorType type = {kI32, open.shape()};
  type.shape.back() = bound;
  Tensors state = {positions, first_of(positions), FilledWith(-1, type),
                   AsTensor(0, kI64), threshold};
  state.insert(state.end(), sides.begin(), sides.end());
  const GraphId pass = internal::Define(
      "pick a box", internal::ParametersLike(state), [&](const Tensors& in) {
        const Tensor& pick = in[1];
        const Tensor left =
            Select(Equal(in[0], pick) |
                       Overlaps(absl::MakeSpan(in).last(kSides), pick, in[4]),
                   boxes, in[0]);
        const Tensor next = first_of(left);
        return Tensors{
            Min(next) < boxes, left, next,
            DynamicUpdate(in[2], Select(pick < boxes, pick, -1), -1, in[3]),
            in[3] + 1};
      });
  state.insert(state.begin(), Min(state[1]) < boxes);
  return internal::OutputsOf(prim::While{pass, bound}, state, 3)[2];
}

}  // namespace

PaddedTensor Compress(const Operand& x, const Operand& mask, int64_t bound,
                      int64_t axis) {
  Tensor count;
  const Tensor values =
      Compose("Compress", {x, mask}, [&](const Tensor& x) -> Result {
        const Tensor flags = AsTensor(mask);
        SLUICE_RETURN_IF_ERROR(CheckSelection({x, flags}, bound));
        SLUICE_ASSIGN_OR_RETURN(axis, internal::WrapAxis(axis, x.rank()));
        const TensorType expected = {kBool, {x.shape()[axis]}};
        if (flags.type() != expected)
          return InvalidArgument("the mask must be ", expected);
        const PaddedTensor positions = TruePositions(flags, bound);
        count = positions.count;
        return TakeCounted(x, positions, axis);
      });
  return {values, values.ok() ? count : values};
}

PaddedTensor NonZero(const Operand& x, int64_t bound) {
  Tensor count;
  const Tensor values = Compose("NonZero", {x}, [&](const Tensor& x) -> Result {
    SLUICE_RETURN_IF_ERROR(CheckSelection({x}, bound));
    const PaddedTensor positions = TruePositions(
        Reshaped(internal::Narrowed(x, kBool), {x.type().element_count()}),
        bound);
    count = positions.count;
    if (x.rank() == 0) return FilledWith(0, {kI64, {bound, 0}});
    Tensors coordinates(x.rank());
    Tensor rest = positions.values;
    for (int axis = x.rank() - 1; axis > 0; --axis) {
      coordinates[axis] = rest % x.shape()[axis];
      rest = rest / x.shape()[axis];
    }
    coordinates[0] = rest;
    return Stack(coordinates, 1);
  });
  return {values, values.ok() ? count : values};
}

UniqueResult Unique(const Operand& x, int64_t bound, UniqueOptions options) {
  UniqueResult result;
  const Tensor values = Compose("Unique", {x}, [&](const Tensor& x) -> Result {
    SLUICE_RETURN_IF_ERROR(CheckSelection({x}, bound));
    if (x.rank() == 0) return InvalidArgument("it needs an axis");
    const int64_t slices = x.shape()[0];
    const Tensor zeros = FilledWith(0, {kI64, {bound}});
    if (slices == 0) {
      result = {{}, AsTensor(0, kI64), zeros, Copy(zeros), CountingUp(0)};
      return TakeCounted(x, {zeros, result.count}, 0);
    }
    const auto [firsts, sorted] = FirstEqualRows(
        Reshaped(x, {slices, x.type().element_count() / slices}));
    const Tensor order = options.sorted ? sorted : CountingUp(slices);
    const Tensor is_first = Equal(Take(firsts, order), order);
    const PaddedTensor places = TruePositions(is_first, bound);
    result.count = places.count;
    result.first_indices = TakeCounted(order, places, 0);
    result.inverse = Take(
        Scatter(order, order, CumSum(Cast(is_first, kI64), 0) - 1, 0), firsts);
    result.occurrences =
        bound == 0 ? zeros
                   : Scatter(zeros, result.inverse, 1, 0, Combiner::kSum);
    return TakeCounted(x, {result.first_indices, result.count}, 0);
  });
  if (!values.ok()) return {values, values, values, values, values};
  result.values = values;
  return result;
}

PaddedTensor NonMaxSuppression(const Operand& boxes, const Operand& scores,
                               int64_t bound,
                               const SuppressionOptions& options) {
  Tensor count;
  const std::vector<Operand> given = {boxes, scores, options.iou_threshold,
                                      options.score_threshold};
  const Tensor values = Compose("NonMaxSuppression", given, [&]() -> Result {
    Tensors operands = internal::AsTensors(given);
    SLUICE_RETURN_IF_ERROR(CheckSelection(operands, bound));
    for (int i = 0; i < operands.size(); ++i) {
      SLUICE_RETURN_IF_ERROR(internal::CheckFloat(operands[i]));
      // A literal is not to be rounded to the dtype of the boxes.
      operands[i] = given[i].is_literal()
                        ? AsTensor(given[i], operands[0].dtype())
                        : internal::Widened(operands[i]);
    }
    const Shape& shape = operands[1].shape();
    Shape all = shape;
    all.push_back(4);
    const Shape& own = operands[0].shape();
    if (shape.empty() || own.size() < 2 ||
        !std::equal(own.end() - 2, own.end(), all.end() - 2) ||
        BroadcastShapes(own, all).value_or(Shape()) != all) {
      return InvalidArgument(
          "the boxes must be [..., N, 4], and the scores [..., N]");
    }
    for (const Tensor& threshold : {operands[2], operands[3]}) {
      if (threshold.type().element_count() != 1)
        return InvalidArgument("a threshold must be one number, not ",
                               threshold);
    }
    TensorType type = {kI64, shape};
    type.shape.back() = bound;
    if (operands[1].type().element_count() == 0 || bound == 0) {
      count = FilledWith(0, {kI64, {shape.begin(), shape.end() - 1}});
      return FilledWith(0, type);
    }
    const Tensor order = ArgSort(operands[1], -1, {.descending = true});
    Tensors sides = SidesOf(Broadcast(operands[0], all));
    for (Tensor& side : sides) side = Gather(side, order, -1);
    const Tensor open =
        Gather(operands[1], order, -1) > Reshaped(operands[3], {});
    SLUICE_RETURN_IF_ERROR(open.status());
    const Tensor picks =
        PickBoxes(open, sides, Relu(Reshaped(operands[2], {})), bound);
    count = Sum(Cast(picks >= 0, kI64), -1);
    return Select(picks >= 0, Gather(order, picks, -1), 0);
  });
  return {values, values.ok() ? count : values};
}

}  // namespace sluice

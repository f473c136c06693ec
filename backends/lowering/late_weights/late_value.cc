#include "sluice/backends/lowering/late_weights/late_value.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/graph/lowered_ops.h"

namespace sluice::lowering {
namespace {

constexpr int64_t kLostAxis = -1;

// The axis of the stage's operand that becomes `axis` of its result.
int64_t AxisBefore(const LateValue::Stage& stage, int64_t axis) {
  if (const auto* transpose = stage.op->As<prim::Transpose>())
    return transpose->permutation[axis];
  const auto* reshape = stage.op->As<prim::Reshape>();
  if (reshape == nullptr) return axis;
  const Shape& after = reshape->shape;
  const int64_t outer = ElementCount({after.begin(), after.begin() + axis});
  int64_t passed = 1;
  for (int64_t i = 0; i < std::ssize(stage.shape); ++i) {
    if (passed == outer && stage.shape[i] == after[axis]) return i;
    passed *= stage.shape[i];
  }
  return kLostAxis;
}

}  // namespace

std::optional<LateValue> LateValue::Through(const FlatOp& op,
                                            const Shape& operand_shape) const {
  // A long chain would be written out again for each of its readers.
  constexpr int kMostStages = 16;
  const auto* reshape = op.As<prim::Reshape>();
  const bool is_stage = reshape != nullptr || op.As<prim::Cast>() ||
                        op.As<prim::Transpose>() || op.As<prim::Slice>();
  if (!is_stage || stages.size() >= kMostStages) return std::nullopt;
  LateValue result = *this;
  const bool is_row_major = std::ranges::all_of(stages, [](const Stage& stage) {
    return stage.op->As<prim::Cast>() != nullptr;
  });
  if (reshape != nullptr && is_row_major) {
    result.constant = constant.Reshape(reshape->shape).value();
    for (Stage& cast : result.stages) cast.shape = reshape->shape;
  } else {
    result.stages.push_back({&op, operand_shape});
  }
  return result;
}

ValueId FetchWriter::Whole(int64_t depth) {
  if (depth == 0) return FetchPart({.count = value_.constant.shape()[0]});
  const LateValue::Stage& stage = value_.stages[depth - 1];
  if (const auto* slice = stage.op->As<prim::Slice>()) {
    for (int64_t axis = 0; axis < std::ssize(stage.shape); ++axis) {
      if (slice->sizes[axis] < stage.shape[axis] && HasParts(depth, axis))
        return Part(depth, {axis, slice->sizes[axis]});
    }
  }
  return writer_.Add(stage.op->source->primitive, {Whole(depth - 1)});
}

bool FetchWriter::HasParts(int64_t depth, int64_t axis) const {
  while (depth > 0 && axis != kLostAxis)
    axis = AxisBefore(value_.stages[--depth], axis);
  return axis != kLostAxis;
}

ValueId FetchWriter::Part(int64_t depth, Positions positions) {
  if (depth == 0) return FetchPart(positions);
  const LateValue::Stage& stage = value_.stages[depth - 1];
  const int64_t axis = positions.axis;
  positions.axis = AxisBefore(stage, axis);
  Primitive primitive = stage.op->source->primitive;
  if (const auto* reshape = stage.op->As<prim::Reshape>()) {
    prim::Reshape part = *reshape;
    part.shape[axis] = positions.count;
    primitive = std::move(part);
  } else if (const auto* slice = stage.op->As<prim::Slice>()) {
    prim::Slice others = *slice;
    positions = BeforeSlice(positions, std::exchange(others.starts[axis], 0),
                            std::exchange(others.steps[axis], 1));
    others.sizes[axis] = positions.count;
    const ValueId part = Part(depth - 1, positions);
    const bool is_all =
        writer_.type(part).shape == others.sizes &&
        std::ranges::count(others.steps, 1) == std::ssize(others.steps);
    return is_all ? part : writer_.Add(std::move(others), {part});
  }
  return writer_.Add(std::move(primitive), {Part(depth - 1, positions)});
}

ValueId FetchWriter::FetchPart(const Positions& positions) {
  TensorType type = value_.constant.type();
  type.shape[positions.axis] = positions.count;
  std::vector<ValueId> operands = {writer_.AddConstant(value_.constant)};
  Primitive primitive = Fetch{.axis = positions.axis};
  if (positions.list.valid()) {
    primitive = FetchRows{.axis = positions.axis};
    operands.push_back(positions.list);
  } else if (positions.start.valid() || type != value_.constant.type()) {
    operands.push_back(Start(positions));
  }
  if (operands.size() > 1) {
    pieces_ =
        ElementCount({type.shape.begin(), type.shape.begin() + positions.axis +
                                              positions.list.valid()});
  }
  return copy_ = writer_.Add(std::move(primitive), operands, {type}).results[0];
}

Positions FetchWriter::BeforeSlice(Positions positions, int64_t start,
                                   int64_t step) {
  using enum ScalarFunction;
  ValueId& list = positions.list;
  if (!list.valid() && step == 1) {
    positions.offset += start;
    return positions;
  }
  if (!list.valid()) {
    list = writer_.Add(prim::Iota{kI64, {positions.count}}, {});
    list = writer_.Add(prim::Elementwise{kAdd}, {list, Start(positions)});
  }
  list = writer_.Add(prim::Elementwise{kMul}, {list, writer_.Integer(step)});
  list = writer_.Add(prim::Elementwise{kAdd}, {list, writer_.Integer(start)});
  return positions;
}

ValueId FetchWriter::Start(const Positions& positions) {
  if (!positions.start.valid()) return writer_.Integer(positions.offset);
  if (positions.offset == 0) return positions.start;
  return writer_.Add(prim::Elementwise{ScalarFunction::kAdd},
                     {positions.start, writer_.Integer(positions.offset)});
}

}  // namespace sluice::lowering

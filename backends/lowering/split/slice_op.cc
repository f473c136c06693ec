#include "sluice/backends/lowering/split/slice_op.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/graph/lowered_ops.h"
#include "sluice/backends/lowering/split/slice_bodies.h"

namespace sluice::lowering {
namespace {

// Most primitives take a slice as they take the whole. The others name extents
// or positions, and are changed to suit.
class SliceWriter {
 public:
  SliceWriter(GraphWriter& writer, OpSlice slice)
      : writer_(writer),
        slice_(std::move(slice)),
        operands_(slice_.operands),
        axis_(slice_.dimension.results[0].axis) {
    for (int i = 0; i < slice_.op.results.size(); ++i) {
      TensorType& type =
          types_.emplace_back(slice_.graph.type(slice_.op.results[i]));
      const Reach& reach = slice_.dimension.results[i];
      if (!reach.is_whole())
        type.shape[reach.axis] = reach.Of(slice_.positions).size();
    }
  }

  std::vector<ValueId> Write(const auto* op) {
    return slice_.op.bodies.empty()
               ? Add(*op)
               : WriteSliceWithBodies(writer_, slice_, types_);
  }
  std::vector<ValueId> Write(const prim::Broadcast*) {
    return Filled(operands_[0]);
  }
  std::vector<ValueId> Write(const prim::Assign*) {
    return Filled(operands_[1]);
  }
  std::vector<ValueId> Write(const prim::Reshape*) {
    return Add(prim::Reshape{shape()});
  }
  std::vector<ValueId> Write(const prim::Reduce* op) { return AddSum(*op); }
  std::vector<ValueId> Write(const prim::MatMul* op) { return AddSum(*op); }

  std::vector<ValueId> Write(const prim::Iota* op) {
    if (op->axis != axis_) return Add(prim::Iota{op->dtype, shape(), op->axis});
    const ValueId begin = slice_.begin();
    const ValueId within = writer_.Add(prim::Iota{kI64, shape(), op->axis}, {});
    operands_ = {
        writer_.Add(prim::Elementwise{ScalarFunction::kAdd}, {within, begin})};
    return op->dtype == kI64 ? operands_ : Add(prim::Cast{op->dtype});
  }

  std::vector<ValueId> Write(const prim::Slice* op) {
    prim::Slice part = {op->starts, shape(), op->steps};
    part.starts[axis_] = 0;
    return Add(part);
  }

  std::vector<ValueId> Write(const prim::DynamicSlice* op) {
    prim::DynamicSlice part = *op;
    if (slice_.dimension.operands[0].is_whole()) {
      const int64_t place = AddStart(part.axes, axis_);
      part.sizes.insert(part.sizes.begin() + place, shape()[axis_]);
    }
    return Add(part);
  }

  std::vector<ValueId> Write(const prim::DynamicUpdate* op) {
    prim::DynamicUpdate part = *op;
    if (axis_ == Reach::kWhole)
      AddStart(part.axes, slice_.dimension.operands[1].axis);
    return Add(part);
  }

  std::vector<ValueId> Write(const prim::Pad* op) {
    if (!operands_[0].valid()) return Filled(operands_[1]);
    prim::Pad part = *op;
    FindPadding(part.low[axis_], part.high[axis_]);
    return Add(part);
  }

  std::vector<ValueId> Write(const prim::Concat* op) {
    std::erase(operands_, ValueId());
    return operands_.size() == 1 ? operands_ : Add(*op);
  }

  std::vector<ValueId> Write(const prim::Conv* op) {
    prim::Conv part = {SlidingOf(op->sliding), op->groups};
    if (axis_ == 1 && op->groups > 1) part.groups = slice_.positions.size();
    return AddSum(part);
  }

  std::vector<ValueId> Write(const prim::Pool* op) {
    return Add(prim::Pool{op->combiner, op->window, SlidingOf(op->sliding)});
  }

  std::vector<ValueId> Write(const Fetch*) {
    ValueId start = slice_.begin();
    if (operands_.size() > 1) {
      start = writer_.Add(prim::Elementwise{ScalarFunction::kAdd},
                          {operands_[1], start});
    }
    operands_ = {operands_[0], start};
    return Add(Fetch{.axis = axis_});
  }

 private:
  const Shape& shape() const { return types_[0].shape; }

  std::vector<ValueId> Add(Primitive primitive) {
    const auto& results =
        writer_.Add(std::move(primitive), operands_, types_).results;
    return {results.begin(), results.end()};
  }

  // Partial sums of 16-bit floats are not rounded.
  std::vector<ValueId> AddSum(Primitive primitive) {
    const DType wide = PartialType(types_[0].dtype);
    if (axis_ == Reach::kWhole &&
        std::exchange(types_[0].dtype, wide) != wide) {
      for (ValueId& operand : operands_)
        operand = writer_.Add(prim::Cast{wide}, {operand});
    }
    return Add(std::move(primitive));
  }

  std::vector<ValueId> Filled(ValueId value) {
    return {writer_.Add(prim::Broadcast{shape()}, {value})};
  }

  // For an op whose last operands are the starts along `axes`. Returns the
  // place of the new one among those.
  int64_t AddStart(prim::Ints& axes, int axis) {
    const auto next = std::ranges::lower_bound(axes, axis);
    const int64_t place = next - axes.begin();
    operands_.insert(operands_.end() - (axes.end() - next), slice_.begin());
    axes.insert(next, axis);
    return place;
  }

  // How far the slice sticks out of the first operand.
  void FindPadding(int64_t& low, int64_t& high) const {
    const Range reached = slice_.dimension.operands[0].Of(slice_.positions);
    const Range inside =
        reached.Within(slice_.graph.type(slice_.op.operands[0]).shape[axis_]);
    low = inside.begin - reached.begin;
    high = reached.end - inside.end;
  }

  prim::Sliding SlidingOf(prim::Sliding sliding) const {
    if (axis_ >= 2)
      FindPadding(sliding.pad_low[axis_ - 2], sliding.pad_high[axis_ - 2]);
    return sliding;
  }

  GraphWriter& writer_;
  OpSlice slice_;
  std::vector<ValueId>& operands_;
  const int axis_;  // Of the first result.
  std::vector<TensorType> types_;
};

}  // namespace

std::vector<ValueId> WriteSlice(GraphWriter& writer, OpSlice slice) {
  const Primitive& primitive = slice.op.source->primitive;
  SliceWriter slice_writer(writer, std::move(slice));
  return VisitPrimitive([&](const auto* op) { return slice_writer.Write(op); },
                        primitive);
}

}  // namespace sluice::lowering

#include "sluice/ops/internal/batching.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/indexing.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/movement.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::internal {
namespace {

// Each rule returns a tensor whose leading axes are `dims_`, named or not.
class Batcher {
 public:
  Batcher(absl::Span<const Tensor> operands, std::vector<Dim> dims,
          Shape result, bool in_place)
      : operands_(operands),
        dims_(std::move(dims)),
        batch_(SizesOf(dims_)),
        count_(std::ssize(dims_)),
        result_(std::move(result)),
        in_place_(in_place) {}

  Result operator()(const prim::Elementwise* op) { return Broadcasting(*op); }
  Result operator()(const prim::Cast* op) { return Broadcasting(*op); }
  Result operator()(const prim::Assign* op) { return Broadcasting(*op); }
  Result operator()(const prim::MatMul* op) { return Broadcasting(*op); }

  Result operator()(const prim::Broadcast* op) {
    return Broadcasting(prim::Broadcast{Joined(batch_, op->shape)});
  }

  Result operator()(const prim::Reshape* op) {
    return OnFirst(prim::Reshape{Joined(batch_, op->shape)});
  }

  Result operator()(const prim::Transpose* op) {
    return OnFirst(prim::Transpose{
        Joined(Consecutive(0, count_), Shifted(op->permutation))});
  }

  Result operator()(const prim::Slice* op) {
    return OnFirst(prim::Slice{After(0, op->starts), Joined(batch_, op->sizes),
                               After(1, op->steps)});
  }

  Result operator()(const prim::Reduce* op) {
    return OnFirst(
        prim::Reduce{op->combiner, Shifted(op->axes), op->keep_dims});
  }

  Result operator()(const prim::Scan* op) {
    return OnFirst(prim::Scan{op->combiner, count_ + op->axis, op->reverse});
  }

  Result operator()(const prim::ArgSort* op) {
    return OnFirst(prim::ArgSort{count_ + op->axis, op->count, op->descending});
  }

  Result operator()(const prim::Pad* op) {
    const Tensor& x = operands_[0];
    const Tensor& value = operands_[1];
    if (value.dims().empty()) {
      return Emit(prim::Pad{After(0, op->low), After(0, op->high),
                            After(0, op->interior)},
                  {Unnamed(x), value});
    }
    const Tensor inside = Pad(Broadcast(AsTensor(true), x.shape()), op->low,
                              op->high, false, op->interior);
    return Select(inside, Pad(x, op->low, op->high, 0, op->interior), value);
  }

  Result operator()(const prim::Concat* op) {
    std::vector<Tensor> pieces;
    for (const Tensor& piece : operands_) pieces.push_back(Expanded(piece));
    return Emit(prim::Concat{count_ + op->axis}, pieces);
  }

  Result operator()(const prim::Gather* op) {
    return Emit(prim::Gather{count_ + op->axis},
                {Aligned(operands_[0]), Aligned(operands_[1])});
  }

  Result operator()(const prim::Scatter* op) {
    return Emit(
        prim::Scatter{count_ + op->axis, op->combiner},
        {Expanded(operands_[0]), Aligned(operands_[1]), Expanded(operands_[2])},
        in_place_);
  }

  Result operator()(const prim::DynamicSlice* op) {
    const absl::Span<const Tensor> starts = operands_.subspan(1);
    if (AllDims(starts).empty()) {
      return Emit(prim::DynamicSlice{Shifted(op->axes), op->sizes},
                  Before(starts, {Unnamed(operands_[0])}));
    }
    Tensor slice = operands_[0];
    for (int i = 0; i < starts.size(); ++i) {
      const int64_t axis = op->axes[i];
      const Tensor start = Clamped(starts[i], axis, op->sizes[i]);
      slice = Gather(slice, Places(axis, op->sizes[i]) + start, axis);
    }
    return slice;
  }

  Result operator()(const prim::DynamicUpdate* op) {
    const Tensor& x = operands_[0];
    Tensor slice = operands_[1];
    std::vector<Tensor> starts(operands_.begin() + 2, operands_.end());
    // An empty slice changes nothing, wherever it starts.
    if (slice.type().element_count() == 0) {
      for (Tensor& start : starts) start = AsTensor(0);
    }
    if (AllDims(starts).empty()) {
      return Emit(prim::DynamicUpdate{Shifted(op->axes)},
                  Before(starts, {Expanded(x), Expanded(slice)}), in_place_);
    }
    Tensor inside = AsTensor(true);
    for (int i = 0; i < starts.size(); ++i) {
      const int64_t axis = op->axes[i];
      const int64_t size = operands_[1].shape()[axis];
      const Tensor start = Clamped(starts[i], axis, size);
      const Tensor offset = Places(axis, x.shape()[axis]) - start;
      const Tensor nearest = Clamp(offset, 0, size - 1);
      inside = inside & Equal(offset, nearest);
      slice = Gather(slice, nearest, axis);
    }
    const Tensor updated = Select(inside, slice, x);
    return in_place_ ? Assign(x, updated) : Aligned(updated);
  }

  Result operator()(const prim::Pool* op) {
    return Unfolded(Emit(*op, {Folded(Unnamed(operands_[0]), 0)}));
  }

  Result operator()(const prim::Conv* op) {
    const Tensor& weights = operands_[1];
    if (weights.dims().empty()) {
      return Unfolded(Emit(*op, {Folded(Unnamed(operands_[0]), 0), weights}));
    }
    // Each combination of the Dims gets its own groups of channels.
    const int64_t copies = ElementCount(batch_);
    if (copies == 0) {
      return Broadcast(AsTensor(0, weights.dtype()), Joined(batch_, result_));
    }
    Tensor x = Expanded(operands_[0]);
    x = Folded(MoveAxis(x, count_, 0), 1);
    int64_t groups = 0;
    if (__builtin_mul_overflow(op->groups, copies, &groups)) {
      return InvalidArgument(op->groups, " groups are too many");
    }
    const Tensor y = Emit(prim::Conv{op->sliding, groups},
                          {x, Folded(Expanded(weights), 0)});
    Shape shape = result_;
    shape.insert(shape.begin() + 1, batch_.begin(), batch_.end());
    return MoveAxis(Reshaped(y, shape), 0, count_);
  }

  // The axis of the pieces comes before the Dims' axes meanwhile.
  Result operator()(const prim::Collective* op) {
    Tensor x = Unnamed(operands_[0]);
    if (op->takes_pieces()) x = MoveAxis(x, count_, 0);
    Tensor y = Emit(*op, {x});
    return op->gives_pieces() ? MoveAxis(y, 0, count_) : y;
  }

  // These have no operands, or never come here.
  Result operator()(const prim::ReplicaIndex* /*op*/) { return Unsupported(); }
  Result operator()(const prim::Iota* /*op*/) { return Unsupported(); }
  Result operator()(const prim::Dequantize* /*op*/) { return Unsupported(); }
  Result operator()(const prim::Launch* /*op*/) { return Unsupported(); }
  Result operator()(const prim::Receive* /*op*/) { return Unsupported(); }
  Result operator()(const prim::Send* /*op*/) { return Unsupported(); }
  Result operator()(const prim::Call* /*op*/) { return Unsupported(); }
  Result operator()(const prim::If* /*op*/) { return Unsupported(); }
  Result operator()(const prim::Switch* /*op*/) { return Unsupported(); }
  Result operator()(const prim::Repeat* /*op*/) { return Unsupported(); }
  Result operator()(const prim::While* /*op*/) { return Unsupported(); }

  // x, unnamed, with an axis of full size for each Dim.
  Tensor Expanded(const Tensor& x) const {
    const Tensor aligned = Aligned(x);
    const Shape shape = Joined(batch_, x.shape());
    return aligned.shape() == shape ? aligned : Broadcast(aligned, shape);
  }

 private:
  static absl::Status Unsupported() {
    return InvalidArgument("it cannot take named axes");
  }

  int rank() const { return static_cast<int>(result_.size()); }

  Ints Shifted(Ints axes) const {
    for (int64_t& axis : axes) axis += count_;
    return axes;
  }

  // `list` after one `filler` for each Dim.
  Ints After(int64_t filler, const Ints& list) const {
    return Joined(Ints(count_, filler), list);
  }

  static std::vector<Tensor> Before(absl::Span<const Tensor> back,
                                    std::vector<Tensor> front) {
    front.insert(front.end(), back.begin(), back.end());
    return front;
  }

  // x, unnamed, with an axis for each Dim and the result's positional rank.
  // Axes that it lacks have extent 1.
  Tensor Aligned(const Tensor& x) const {
    Ints permutation;
    Shape shape;
    for (int i = 0; i < count_; ++i) {
      const int64_t axis = IndexOf(x.dims(), dims_[i]);
      if (axis >= 0) permutation.push_back(axis);
      shape.push_back(axis >= 0 ? batch_[i] : 1);
    }
    const int64_t named = std::ssize(x.dims());
    permutation = Joined(permutation, Consecutive(named, named + x.rank()));
    shape.resize(count_ + rank() - x.rank(), 1);
    return Reshaped(Transposed(Unnamed(x), permutation),
                    Joined(shape, x.shape()));
  }

  // Merges the Dims' axes, which start at `axis`, into the axis after them.
  Tensor Folded(const Tensor& x, int64_t axis) const {
    if (!x.ok()) return x;
    Shape shape = x.shape();
    shape.erase(shape.begin() + axis, shape.begin() + axis + count_);
    shape[axis] *= ElementCount(batch_);
    return Reshaped(x, shape);
  }

  Tensor Unfolded(const Tensor& x) const {
    return Reshaped(x, Joined(batch_, result_));
  }

  Tensor OnFirst(const Primitive& op) const {
    return Emit(op, {Unnamed(operands_[0])});
  }

  // For an op that broadcasts the leading axes of its operands.
  Tensor Broadcasting(const Primitive& op) const {
    std::vector<Tensor> aligned;
    for (const Tensor& x : operands_) {
      aligned.push_back(x.dims().empty() ? x : Aligned(x));
    }
    return Emit(op, aligned, in_place_);
  }

  // 0, 1, ... along one positional axis.
  Tensor Places(int64_t axis, int64_t count) const {
    Shape line(rank(), 1);
    line[axis] = count;
    return Emit(prim::Iota{kI64, line, axis}, {});
  }

  // An i64 start for a slice of `size` that lies inside the first operand.
  Tensor Clamped(Tensor start, int64_t axis, int64_t size) const {
    const int64_t last = operands_[0].shape()[axis] - size;
    if (start.dtype() == kU64) start = Minimum(start, last);
    return Clamp(Cast(Reshaped(start, {}), kI64), 0, last);
  }

  const absl::Span<const Tensor> operands_;
  const std::vector<Dim> dims_;
  const Shape batch_;
  const int64_t count_;
  const Shape result_;
  const bool in_place_;
};

}  // namespace

std::vector<Dim> AllDims(absl::Span<const Tensor> operands) {
  std::vector<Dim> dims;
  for (const Tensor& operand : operands) {
    for (const Dim& dim : operand.dims()) {
      if (IndexOf(dims, dim) < 0) dims.push_back(dim);
    }
  }
  return dims;
}

Tensor WithDims(const Tensor& x, const std::vector<Dim>& dims) {
  if (!x.ok() || x.dims() == dims) return x;
  return Named(Batcher({}, dims, x.shape(), false).Expanded(x), dims);
}

absl::StatusOr<TensorType> PositionalResult(const Primitive& primitive,
                                            absl::Span<const Tensor> operands) {
  std::vector<TensorType> types;
  for (const Tensor& operand : operands) types.push_back(operand.type());
  SLUICE_ASSIGN_OR_RETURN(
      types, primitive.Infer(types, OpCall::Current().builder()->program));
  SLUICE_RETURN_IF_ERROR(types.front().Validate());
  return types.front();
}

Result EmitBatched(const Primitive& primitive,
                   absl::Span<const Tensor> operands, bool in_place) {
  SLUICE_ASSIGN_OR_RETURN(const TensorType type,
                          PositionalResult(primitive, operands));
  const std::vector<Dim> dims = AllDims(operands);
  const TensorType whole = {type.dtype, Joined(SizesOf(dims), type.shape)};
  SLUICE_RETURN_IF_ERROR(whole.Validate());
  const Tensor& target = operands.front();
  if (in_place && dims != target.dims()) {
    return InvalidArgument("the result has Dim ", Quoted(dims.back().label()),
                           ", so it cannot be stored in place in ", target);
  }
  if (in_place && type != target.type()) {
    return InvalidArgument("the result, ", type,
                           ", cannot be stored in place in ", target);
  }
  SLUICE_ASSIGN_OR_RETURN(
      const Tensor result,
      std::visit(Batcher(operands, dims, type.shape, in_place),
                 prim::Unwrap(primitive)));
  return Named(result, dims);
}

}  // namespace sluice::internal

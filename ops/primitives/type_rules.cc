// The Infer functions of primitives.h. Attributes may come from any file, so
// each is range-checked before it takes part in arithmetic.

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "sluice/ir/errors.h"
#include "sluice/ir/limits.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::prim {
namespace {

absl::Status CheckDomain(Domain domain, DType dtype) {
  if (Contains(domain, dtype)) return absl::OkStatus();
  return InvalidArgument("needs ", Describe(domain), ", not ", dtype);
}

absl::Status CheckSameDType(const TensorType& a, const TensorType& b) {
  if (a.dtype == b.dtype) return absl::OkStatus();
  return InvalidArgument("dtypes ", a.dtype, " and ", b.dtype,
                         " differ; cast one of them");
}

absl::Status CheckSameRank(const TensorType& a, const TensorType& b) {
  if (a.rank() == b.rank()) return absl::OkStatus();
  return InvalidArgument(a, " and ", b, " must have the same rank");
}

absl::Status CheckAxes(const Ints& axes, int rank) {
  std::vector<bool> seen(rank);
  for (int64_t axis : axes) {
    if (axis < 0 || axis >= rank) {
      return InvalidArgument("axis ", axis, " is out of range for rank ", rank);
    }
    if (seen[axis]) return InvalidArgument("axis ", axis, " is listed twice");
    seen[axis] = true;
  }
  return absl::OkStatus();
}

absl::Status CheckList(std::string_view name, const Ints& list, size_t length,
                       int64_t lowest) {
  if (list.size() != length) {
    return InvalidArgument(name, " needs ", length, " entries, not ",
                           list.size());
  }
  for (int64_t entry : list) {
    if (entry < lowest || entry > kMaxTensorBytes) {
      return InvalidArgument(name, " ", ShapeToString(list),
                             " must lie between ", lowest, " and ",
                             kMaxTensorBytes);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckBroadcastsTo(const Shape& from, const Shape& to) {
  if (auto both = BroadcastShapes(from, to); both.ok() && *both == to) {
    return absl::OkStatus();
  }
  return InvalidArgument("shape ", ShapeToString(from),
                         " does not broadcast to ", ShapeToString(to));
}

absl::Status CheckCombiner(Combiner combiner, DType dtype) {
  if (combiner > Combiner::kMax) {
    return InvalidArgument("cannot combine by ", NameOf(combiner));
  }
  return CheckDomain(
      combiner < Combiner::kMin ? Domain::kNumeric : Domain::kAny, dtype);
}

absl::Status CheckIndices(const TensorType& x, const TensorType& indices,
                          int64_t axis) {
  SLUICE_RETURN_IF_ERROR(CheckAxes({axis}, x.rank()));
  SLUICE_RETURN_IF_ERROR(CheckSameRank(x, indices));
  return Annotate(CheckDomain(Domain::kInteger, indices.dtype), "indices");
}

// The shape of x with `sizes` along `axes`, each of which needs a start.
Inferred InferWindow(const TensorType& x, const Ints& axes, const Ints& sizes,
                     TypeSpan starts) {
  SLUICE_RETURN_IF_ERROR(CheckAxes(axes, x.rank()));
  SLUICE_RETURN_IF_ERROR(CheckList("sizes", sizes, axes.size(), 0));
  if (starts.size() != axes.size()) {
    return InvalidArgument("needs ", axes.size(), " starts, not ",
                           starts.size());
  }
  TensorType window = x;
  for (int i = 0; i < axes.size(); ++i) {
    if (!IsInteger(starts[i].dtype) || starts[i].element_count() != 1) {
      return InvalidArgument("a start must be a one-element integer, not ",
                             starts[i]);
    }
    if (sizes[i] > x.shape[axes[i]]) {
      return InvalidArgument("a slice of ", sizes[i], " does not fit in axis ",
                             axes[i], " of ", x);
    }
    window.shape[axes[i]] = sizes[i];
  }
  return window;
}

// The extent that `count` elements cover when they lie `step` apart. It
// saturates at a value that no valid type has.
int64_t Reach(int64_t count, int64_t step) {
  if (count == 0) return 0;
  return count - 1 > kMaxTensorBytes / step ? 4 * kMaxTensorBytes
                                            : (count - 1) * step + 1;
}

// x with its spatial extents replaced by the number of window positions.
Inferred Slide(TensorType x, const Ints& window, const Sliding& sliding) {
  if (x.rank() < 3 || x.rank() > 5) {
    return InvalidArgument("needs [N, C] and one to three spatial axes, not ",
                           x);
  }
  const int count = x.rank() - 2;
  SLUICE_RETURN_IF_ERROR(CheckList("window", window, count, 1));
  SLUICE_RETURN_IF_ERROR(CheckList("strides", sliding.strides, count, 1));
  SLUICE_RETURN_IF_ERROR(CheckList("dilations", sliding.dilations, count, 1));
  SLUICE_RETURN_IF_ERROR(CheckList("pad_low", sliding.pad_low, count, 0));
  SLUICE_RETURN_IF_ERROR(CheckList("pad_high", sliding.pad_high, count, 0));
  for (int i = 0; i < count; ++i) {
    x.shape[2 + i] += sliding.pad_low[i] + sliding.pad_high[i];
  }
  SLUICE_RETURN_IF_ERROR(Annotate(x.Validate(), "after padding"));
  for (int i = 0; i < count; ++i) {
    int64_t& extent = x.shape[2 + i];
    const int64_t reach = Reach(window[i], sliding.dilations[i]);
    if (reach > extent) {
      return InvalidArgument("the window covers ", reach, " elements of axis ",
                             2 + i, ", which has ", extent, " after padding");
    }
    extent = (extent - reach) / sliding.strides[i] + 1;
  }
  return x;
}

// Keeps the count of a contraction's terms within 64 bits.
Inferred LimitWork(TensorType result, int64_t terms_per_element) {
  SLUICE_RETURN_IF_ERROR(result.Validate());
  if (terms_per_element > (INT64_MAX / 8) / (result.element_count() + 1)) {
    return InvalidArgument("it would combine more than 2^60 terms");
  }
  return result;
}

}  // namespace

Inferred Elementwise::Infer(TypeSpan operands) const {
  if (function > ScalarFunction::kSelect) {
    return InvalidArgument("unknown function");
  }
  const ScalarFunctionInfo& info = InfoOf(function);
  if (operands.size() != info.arity) {
    return InvalidArgument("needs ", info.arity, " operands, but has ",
                           operands.size());
  }
  TensorType result = operands.back();
  SLUICE_RETURN_IF_ERROR(CheckDomain(info.domain, result.dtype));
  for (int slot = 0; slot + 1 < info.arity; ++slot) {
    const TensorType& operand = operands[slot];
    if (function != ScalarFunction::kSelect || slot > 0) {
      SLUICE_RETURN_IF_ERROR(CheckSameDType(operand, result));
    } else if (operand.dtype != kBool) {
      return InvalidArgument("the condition must be bool, not ", operand.dtype);
    }
    SLUICE_ASSIGN_OR_RETURN(result.shape,
                            BroadcastShapes(operand.shape, result.shape));
  }
  if (info.returns_bool) result.dtype = kBool;
  return result;
}

Inferred Cast::Infer(const TensorType& x) const {
  return TensorType{dtype, x.shape};
}

Inferred Assign::Infer(const TensorType& target,
                       const TensorType& value) const {
  SLUICE_RETURN_IF_ERROR(CheckSameDType(target, value));
  SLUICE_RETURN_IF_ERROR(CheckBroadcastsTo(value.shape, target.shape));
  return target;
}

Inferred Iota::Infer() const {
  TensorType result = {dtype, shape};
  SLUICE_RETURN_IF_ERROR(CheckAxes({axis}, result.rank()));
  return result;
}

Inferred Broadcast::Infer(const TensorType& x) const {
  SLUICE_RETURN_IF_ERROR(CheckBroadcastsTo(x.shape, shape));
  return TensorType{x.dtype, shape};
}

Inferred Reshape::Infer(const TensorType& x) const {
  TensorType result = {x.dtype, shape};
  SLUICE_RETURN_IF_ERROR(result.Validate());
  if (result.element_count() != x.element_count()) {
    return InvalidArgument("shape ", ShapeToString(shape), " has ",
                           result.element_count(), " elements, not ",
                           x.element_count());
  }
  return result;
}

Inferred Transpose::Infer(const TensorType& x) const {
  SLUICE_RETURN_IF_ERROR(CheckAxes(permutation, x.rank()));
  SLUICE_RETURN_IF_ERROR(CheckList("permutation", permutation, x.rank(), 0));
  TensorType result = x;
  for (int i = 0; i < x.rank(); ++i) result.shape[i] = x.shape[permutation[i]];
  return result;
}

Inferred Slice::Infer(const TensorType& x) const {
  SLUICE_RETURN_IF_ERROR(CheckList("starts", starts, x.rank(), 0));
  SLUICE_RETURN_IF_ERROR(CheckList("sizes", sizes, x.rank(), 0));
  SLUICE_RETURN_IF_ERROR(CheckList("steps", steps, x.rank(), -kMaxTensorBytes));
  for (int i = 0; i < x.rank(); ++i) {
    if (steps[i] == 0) return InvalidArgument("a step cannot be 0");
    const int64_t room = steps[i] > 0 ? x.shape[i] - starts[i] : starts[i] + 1;
    if (sizes[i] > 0 && (starts[i] >= x.shape[i] ||
                         Reach(sizes[i], std::abs(steps[i])) > room)) {
      return InvalidArgument(sizes[i], " elements from ", starts[i], " by ",
                             steps[i], " leave axis ", i, " of ", x);
    }
  }
  return TensorType{x.dtype, sizes};
}

Inferred Pad::Infer(const TensorType& x, const TensorType& value) const {
  SLUICE_RETURN_IF_ERROR(CheckSameDType(x, value));
  if (value.rank() != 0) {
    return InvalidArgument("the padding value must have rank 0, not ", value);
  }
  SLUICE_RETURN_IF_ERROR(CheckList("low", low, x.rank(), 0));
  SLUICE_RETURN_IF_ERROR(CheckList("high", high, x.rank(), 0));
  SLUICE_RETURN_IF_ERROR(CheckList("interior", interior, x.rank(), 0));
  TensorType result = x;
  for (int i = 0; i < x.rank(); ++i) {
    result.shape[i] = low[i] + Reach(x.shape[i], interior[i] + 1) + high[i];
  }
  return result;
}

Inferred Concat::Infer(TypeSpan operands) const {
  if (operands.empty()) return InvalidArgument("needs at least one operand");
  TensorType result = operands[0];
  SLUICE_RETURN_IF_ERROR(CheckAxes({axis}, result.rank()));
  for (TensorType piece : operands.subspan(1)) {
    SLUICE_RETURN_IF_ERROR(CheckSameDType(result, piece));
    SLUICE_RETURN_IF_ERROR(CheckSameRank(result, piece));
    piece.shape[axis] = result.shape[axis] += piece.shape[axis];
    if (piece != result) {
      return InvalidArgument("shapes may differ only along axis ", axis);
    }
    SLUICE_RETURN_IF_ERROR(result.Validate());
  }
  return result;
}

Inferred DynamicSlice::Infer(TypeSpan operands) const {
  if (operands.empty()) return InvalidArgument("needs a tensor to slice");
  return InferWindow(operands[0], axes, sizes, operands.subspan(1));
}

Inferred DynamicUpdate::Infer(TypeSpan operands) const {
  if (operands.size() < 2) return InvalidArgument("needs a tensor and a slice");
  const TensorType& x = operands[0];
  const TensorType& slice = operands[1];
  SLUICE_RETURN_IF_ERROR(CheckSameDType(x, slice));
  SLUICE_RETURN_IF_ERROR(CheckSameRank(x, slice));
  SLUICE_RETURN_IF_ERROR(CheckAxes(axes, x.rank()));
  Ints sizes;
  for (int64_t axis : axes) sizes.push_back(slice.shape[axis]);
  SLUICE_ASSIGN_OR_RETURN(const TensorType window,
                          InferWindow(x, axes, sizes, operands.subspan(2)));
  if (window != slice) {
    return InvalidArgument("the slice must span the axes that have no start");
  }
  return x;
}

Inferred Gather::Infer(const TensorType& x, const TensorType& indices) const {
  SLUICE_RETURN_IF_ERROR(CheckIndices(x, indices, axis));
  TensorType result = x;
  result.shape[axis] = indices.shape[axis];
  SLUICE_ASSIGN_OR_RETURN(result.shape,
                          BroadcastShapes(result.shape, indices.shape));
  if (x.shape[axis] == 0 && std::ranges::count(result.shape, 0) == 0) {
    return InvalidArgument("there is nothing to gather along axis ", axis);
  }
  return result;
}

Inferred Scatter::Infer(const TensorType& x, const TensorType& indices,
                        const TensorType& updates) const {
  SLUICE_RETURN_IF_ERROR(CheckIndices(x, indices, axis));
  SLUICE_RETURN_IF_ERROR(CheckSameDType(x, updates));
  SLUICE_RETURN_IF_ERROR(CheckSameRank(x, updates));
  SLUICE_RETURN_IF_ERROR(CheckBroadcastsTo(indices.shape, updates.shape));
  if (combiner != Combiner::kReplace) {
    SLUICE_RETURN_IF_ERROR(CheckCombiner(combiner, x.dtype));
  }
  for (int i = 0; i < x.rank(); ++i) {
    if (i != axis && updates.shape[i] > x.shape[i]) {
      return InvalidArgument("the updates are too large along axis ", i);
    }
  }
  return x;
}

std::string_view Reduce::Label() const {
  if (combiner == Combiner::kMin) return "ReduceMin";
  if (combiner == Combiner::kMax) return "ReduceMax";
  return NameOf(combiner);
}

Inferred Reduce::Infer(const TensorType& x) const {
  SLUICE_RETURN_IF_ERROR(CheckCombiner(combiner, x.dtype));
  SLUICE_RETURN_IF_ERROR(CheckAxes(axes, x.rank()));
  TensorType result = {x.dtype, {}};
  for (int i = 0; i < x.rank(); ++i) {
    const bool reduced = std::ranges::count(axes, i) > 0;
    if (!reduced || keep_dims) result.shape.push_back(reduced ? 1 : x.shape[i]);
  }
  return result;
}

Inferred Scan::Infer(const TensorType& x) const {
  SLUICE_RETURN_IF_ERROR(CheckCombiner(combiner, x.dtype));
  SLUICE_RETURN_IF_ERROR(CheckAxes({axis}, x.rank()));
  return x;
}

Inferred ArgSort::Infer(const TensorType& x) const {
  SLUICE_RETURN_IF_ERROR(CheckAxes({axis}, x.rank()));
  if (count < 0 || count > x.shape[axis]) {
    return InvalidArgument("cannot take ", count, " of the ", x.shape[axis],
                           " elements along axis ", axis);
  }
  TensorType result = {kI64, x.shape};
  result.shape[axis] = count;
  return result;
}

Inferred Dequantize::Infer(TypeSpan operands) const {
  if (operands.size() != 2 && operands.size() != 3)
    return InvalidArgument("needs codes, scales and perhaps zeros");
  if (bits != 2 && bits != 4 && bits != 8)
    return InvalidArgument("a code has 2, 4 or 8 bits, not ", bits);
  SLUICE_RETURN_IF_ERROR(CheckDomain(Domain::kFloat, dtype));
  const TensorType& codes = operands[0];
  if (codes.dtype != kU8 || codes.rank() != 3) {
    return InvalidArgument("the codes must be u8[rows,blocks,bytes], not ",
                           codes);
  }
  const Shape blocks = {codes.shape[0], codes.shape[1]};
  if (!IsFloat(operands[1].dtype) || operands[1].shape != blocks) {
    return InvalidArgument("the scales must be floats of shape ",
                           ShapeToString(blocks), ", not ", operands[1]);
  }
  if (const TensorType zeros = {kU8, blocks};
      operands.size() == 3 && operands[2] != zeros) {
    return InvalidArgument("the zeros must be ", zeros, ", not ", operands[2]);
  }
  return TensorType{dtype,
                    {blocks[0], blocks[1] * codes.shape[2] * (8 / bits)}};
}

Inferred MatMul::Infer(const TensorType& a, const TensorType& b) const {
  SLUICE_RETURN_IF_ERROR(CheckSameDType(a, b));
  SLUICE_RETURN_IF_ERROR(CheckDomain(Domain::kNumeric, a.dtype));
  if (a.rank() < 2 || b.rank() < 2) {
    return InvalidArgument("both operands need at least two axes");
  }
  const auto a_matrix = a.shape.end() - 2;
  const auto b_matrix = b.shape.end() - 2;
  if (a_matrix[1] != b_matrix[0]) {
    return InvalidArgument("the contracted extents ", a_matrix[1], " and ",
                           b_matrix[0], " differ");
  }
  SLUICE_ASSIGN_OR_RETURN(Shape shape,
                          BroadcastShapes(Shape(a.shape.begin(), a_matrix),
                                          Shape(b.shape.begin(), b_matrix)));
  shape.insert(shape.end(), {a_matrix[0], b_matrix[1]});
  return LimitWork({a.dtype, std::move(shape)}, a_matrix[1]);
}

Inferred Conv::Infer(const TensorType& x, const TensorType& weights) const {
  SLUICE_RETURN_IF_ERROR(CheckSameDType(x, weights));
  SLUICE_RETURN_IF_ERROR(CheckDomain(Domain::kNumeric, x.dtype));
  SLUICE_RETURN_IF_ERROR(CheckSameRank(x, weights));
  const Ints window(weights.shape.begin() + std::min(2, weights.rank()),
                    weights.shape.end());
  SLUICE_ASSIGN_OR_RETURN(TensorType result, Slide(x, window, sliding));
  if (groups < 1 || x.shape[1] % groups != 0 ||
      weights.shape[0] % groups != 0) {
    return InvalidArgument(groups, " groups do not divide ", x.shape[1],
                           " input and ", weights.shape[0], " output channels");
  }
  if (weights.shape[1] != x.shape[1] / groups) {
    return InvalidArgument("the weights take ", weights.shape[1],
                           " channels a group, but the input has ",
                           x.shape[1] / groups);
  }
  result.shape[1] = weights.shape[0];
  return LimitWork(std::move(result), weights.shape[1] * ElementCount(window));
}

Inferred Pool::Infer(const TensorType& x) const {
  SLUICE_RETURN_IF_ERROR(CheckCombiner(combiner, x.dtype));
  SLUICE_ASSIGN_OR_RETURN(TensorType result, Slide(x, window, sliding));
  return LimitWork(std::move(result), ElementCount(window));
}

absl::StatusOr<std::vector<TensorType>> Launch::Infer(
    TypeSpan operands, const Program& /*program*/) const {
  if (kernel.empty()) return InvalidArgument("the kernel needs a name");
  if (extents.empty() || extents.size() > 4) {
    return InvalidArgument("a launch has 1 to 4 extents, not ", extents.size());
  }
  int64_t items = 1;
  for (int64_t extent : extents) {
    if (extent < 0) return InvalidArgument("an extent is negative: ", extent);
    if (__builtin_mul_overflow(items, std::max<int64_t>(extent, 1), &items)) {
      return InvalidArgument("the product of the extents ",
                             ShapeToString(extents), " is beyond 63 bits");
    }
  }
  if (block_size < 1 || block_size > 1024) {
    return InvalidArgument("a block has 1 to 1024 threads, not ", block_size);
  }
  if (!std::ranges::is_sorted(writes) ||
      !CheckAxes(writes, static_cast<int>(operands.size())).ok()) {
    return InvalidArgument("writes must list operand slots in ascending order");
  }
  return std::vector<TensorType>();
}

std::vector<int32_t> Launch::ByRefSlots(const Program& /*program*/) const {
  return {writes.begin(), writes.end()};
}

}  // namespace sluice::prim

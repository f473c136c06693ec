#include "sluice/backends/lowering/attention/matrices.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <vector>

#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {
namespace {

// Keeps the time of a search constant.
constexpr int kLongestTrace = 24;

bool HaveSameMatrixShape(const Shape& a, const Shape& b) {
  return a.size() >= 2 && b.size() >= 2 &&
         std::equal(a.end() - 2, a.end(), b.end() - 2);
}

// How a stack of shape `stack` broadcasts to one of shape `whole`.
std::vector<BatchRun> RunsOf(const Shape& stack, const Shape& whole) {
  const int64_t added = std::ssize(whole) - std::ssize(stack);
  std::vector<BatchRun> runs;
  for (int64_t axis = 0; axis + 2 < std::ssize(whole); ++axis) {
    if (whole[axis] == 1) continue;
    const bool repeats = axis < added || stack[axis - added] == 1;
    if (runs.empty() || runs.back().repeats != repeats)
      runs.push_back({1, repeats});
    runs.back().extent *= whole[axis];
  }
  return runs;
}

}  // namespace

Shape BatchOf(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Frame SwapOfLastAxes(int rank) {
  Frame permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  std::iter_swap(permutation.rbegin(), permutation.rbegin() + 1);
  return permutation;
}

Frame Permuted(const Frame& frame, const std::vector<int64_t>& permutation) {
  Frame result = permutation;
  if (!frame.empty()) {
    for (int64_t& axis : result) axis = frame[axis];
  }
  return std::ranges::is_sorted(result) ? Frame() : result;
}

Move MoveOf(const GraphIndex& index, const FlatOp& op) {
  if (op.operands.size() != 1 || op.results.size() != 1) return Move::kNone;
  const TensorType& from = index.type(op.operands[0]);
  const TensorType& to = index.type(op.results[0]);
  if (!IsFloat(from.dtype) || !IsFloat(to.dtype) || from.rank() < 2)
    return Move::kNone;
  if (const auto* transpose = op.As<prim::Transpose>()) {
    return transpose->permutation == SwapOfLastAxes(from.rank())
               ? Move::kTransposes
               : Move::kNone;
  }
  const bool keeps =
      op.As<prim::Cast>()
          ? RegisterType(from.dtype) == RegisterType(to.dtype)
          : (op.As<prim::Reshape>() || op.As<prim::Broadcast>()) &&
                HaveSameMatrixShape(from.shape, to.shape) &&
                from.element_count() == to.element_count();
  return keeps ? Move::kKeeps : Move::kNone;
}

Matrices TraceOperand(const GraphIndex& index, const FlatOp& product, int slot,
                      bool transposed, bool through_scales) {
  Matrices matrices = {.value = product.operands[slot],
                       .transposed = transposed,
                       .runs = RunsOf(index.shape(product.operands[slot]),
                                      index.shape(product.results[0]))};
  for (int i = 0; i < kLongestTrace; ++i) {
    const FlatOp* op = index.FreeMaker(matrices.value);
    if (op == nullptr || op->operands.empty()) break;
    const TensorType& to = index.type(matrices.value);
    const TensorType& from = index.type(op->operands[0]);
    const std::optional<Scaling> scaling =
        through_scales ? index.AsScaling(*op) : std::nullopt;
    if (scaling) {
      matrices.factor *= scaling->factor;
      matrices.value = scaling->operand;
      continue;
    }
    const Move move = MoveOf(index, *op);
    if (move != Move::kNone && (from.dtype == to.dtype || to.dtype == kF32)) {
      matrices.transposed ^= move == Move::kTransposes;
    } else if (op->As<prim::Broadcast>() &&
               HaveSameMatrixShape(from.shape, to.shape) &&
               std::ranges::none_of(matrices.runs, &BatchRun::repeats)) {
      matrices.runs = RunsOf(from.shape, to.shape);
    } else {
      break;
    }
    matrices.value = op->operands[0];
  }
  return matrices;
}

bool AreSame(const GraphIndex& index, const Matrices& a, const Matrices& b) {
  return a.transposed == b.transposed && a.factor == b.factor &&
         a.runs == b.runs && index.AreSame(a.value, b.value);
}

bool LiesByRows(const GraphIndex& index, const Matrices& matrices) {
  const int64_t last = index.type(matrices.value).rank() - 1;
  const int64_t axis = last - matrices.transposed;
  const FlatOp* op = index.Maker(matrices.value);
  const auto* transpose = op != nullptr ? op->As<prim::Transpose>() : nullptr;
  return (transpose != nullptr ? transpose->permutation[axis] : axis) == last;
}

std::optional<Shape> SharedBatch(const Matrices& matrices, const Shape& batch) {
  std::vector<BatchRun> runs = matrices.runs;
  Shape shared(batch.size(), 1);
  for (int64_t axis = std::ssize(batch) - 1; axis >= 0; --axis) {
    for (int64_t left = batch[axis]; left > 1;) {
      BatchRun& run = runs.back();
      const int64_t part = std::min(left, run.extent);
      // Only neighbours along an axis can share a matrix.
      if (std::max(left, run.extent) % part != 0 ||
          (run.repeats && shared[axis] > 1)) {
        return std::nullopt;
      }
      if (!run.repeats) shared[axis] *= part;
      left /= part;
      run.extent /= part;
      if (run.extent == 1) runs.pop_back();
    }
  }
  return shared;
}

ValueId AddMatrices(GraphWriter& writer, const Matrices& matrices, DType dtype,
                    const Shape& batch) {
  ValueId x = matrices.value;
  if (matrices.transposed) x = AddTransposed(writer, x);
  x = AddCast(writer, x, dtype);
  const Shape given = writer.type(x).shape;
  const auto stack_of = [&](Shape shape) {
    shape.insert(shape.end(), given.end() - 2, given.end());
    return shape;
  };
  if (ElementCount(BatchOf(given)) != ElementCount(batch)) {
    Shape stored;
    Shape whole;
    for (const auto& [extent, repeats] : matrices.runs) {
      stored.push_back(repeats ? 1 : extent);
      whole.push_back(extent);
    }
    x = writer.Add(prim::Broadcast{stack_of(whole)},
                   {AddReshape(writer, x, stack_of(stored))});
  }
  return AddReshape(writer, x, stack_of(batch));
}

ValueId AddCast(GraphWriter& writer, ValueId value, DType dtype) {
  return writer.type(value).dtype == dtype
             ? value
             : writer.Add(prim::Cast{dtype}, {value});
}

ValueId AddReshape(GraphWriter& writer, ValueId value, const Shape& shape) {
  return writer.type(value).shape == shape
             ? value
             : writer.Add(prim::Reshape{shape}, {value});
}

ValueId AddScaling(GraphWriter& writer, ValueId value, double factor) {
  if (factor == 1) return value;
  const DType dtype = RegisterType(writer.type(value).dtype);
  const ValueId wide = AddCast(writer, value, dtype);
  return writer.Add(prim::Elementwise{ScalarFunction::kMul},
                    {wide, AddLiteral(writer, factor, dtype)});
}

ValueId AddTransposed(GraphWriter& writer, ValueId matrices) {
  return writer.Add(
      prim::Transpose{SwapOfLastAxes(writer.type(matrices).rank())},
      {matrices});
}

ValueId AddLiteral(GraphWriter& writer, double value, DType dtype) {
  return writer.AddConstant(Array::Scalar(value).Cast(dtype).value());
}

}  // namespace sluice::lowering

#include "sluice/backends/lowering/select/steps/matmul_conv.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/backends/lowering/select/steps/expression.h"
#include "sluice/backends/lowering/select/steps/prepared_weights.h"
#include "sluice/backends/lowering/select/steps/windows.h"

namespace sluice::lowering {
namespace {

template <typename Step>
void Pack(StepWriter& writer, Step& step, const Needs& needs) {
  step.weights.address = Prepare(
      writer, step.weights,
      absl::StrCat(needs.packed_bytes, " ", needs.packed_layout),
      [&](StepWriter& ahead) {
        const Address packed = {ahead.AllocateBytes(needs.packed_bytes)};
        ahead.Write(PackStep{step, packed, needs.packed_layout});
        return packed;
      });
  step.packed = true;
}

// A temporary, so that the session holds only the narrow weights.
Form Widened(StepWriter& writer, const Form& weights, DType dtype) {
  View stored = weights.source;
  for (int axis = 0; axis < stored.rank(); ++axis) {
    if (stored.strides[axis] == 0) stored.shape[axis] = 1;
  }
  const View wide = writer.Allocate(
      {dtype, stored.shape},
      weights.order.empty() ? AxisOrder(stored) : weights.order);
  Expression e(writer.state().buffers, stored.shape);
  const Term element = e.Cast(e.Load(stored), dtype);
  writer.Write(std::move(e).Finish(element, wide));
  return {BroadcastTo(wide, weights.source.shape), weights.order};
}

// `make_step(input, weights, output)` gives the step over the operands as they
// lie, or over dense copies. Returns the result, unless the target refuses all.
std::optional<View> WriteLibraryStep(StepWriter& writer,
                                     const ProductOperands& operands,
                                     const TensorType& type, const Form& input,
                                     const Form& weights, auto make_step) {
  if (ElementCount(input.source.shape) == 0) return std::nullopt;
  const Address unplaced = {writer.state().selection.arena};
  const std::optional<Epilogue> epilogue = AsEpilogue(
      writer.state().buffers, operands, DenseView(unplaced, type, input.order));
  // Fewer copies come first, and for each choice the epilogue is tried first.
  for (int attempt = 0; attempt < 8; ++attempt) {
    const bool with_epilogue = (attempt & 1) == 0;
    const bool copy_weights = (attempt & 2) != 0;
    const bool copy_input = (attempt & 4) != 0;
    if (with_epilogue && !epilogue) continue;
    const TensorType stored = {with_epilogue ? operands.dtype : type.dtype,
                               type.shape};
    auto step =
        make_step(copy_input ? input.Dense(unplaced) : input.source,
                  copy_weights ? weights.Dense(unplaced) : weights.source,
                  DenseView(unplaced, stored, input.order));
    if (with_epilogue) step.epilogue = epilogue.value_or(Epilogue());
    step.stable_weights = writer.MayPack(weights.source);
    const std::optional<Needs> needs = writer.state().target.Query(step);
    if (!needs) continue;

    const View output = writer.Allocate(stored, input.order);
    step.output.address = output.address;
    if (copy_input) {
      step.input.address = writer.Clone(input.source, input.order).address;
    }
    if (copy_weights) step.weights.address = weights.WriteCopy(writer);
    if (step.stable_weights && needs->packed_bytes > 0)
      Pack(writer, step, *needs);
    writer.Write(std::move(step), needs->workspace_bytes);
    return with_epilogue ? output : WriteEpilogue(writer, operands, output);
  }
  return std::nullopt;
}

// The result has the order of the input.
View WriteProduct(StepWriter& writer, const ProductOperands& operands,
                  const TensorType& type, const Form& input, Form weights,
                  auto make_step) {
  const auto in_library = [&] {
    return WriteLibraryStep(writer, operands, type, input, weights, make_step);
  };
  std::optional<View> result = in_library();
  if (!result && IsFloat(type.dtype) && weights.source.dtype != type.dtype) {
    weights = Widened(writer, weights, type.dtype);
    result = in_library();
  }
  if (result) return *result;
  const View output = writer.Allocate(type, input.order);
  Expand(writer, make_step(input.source, weights.source, output));
  return WriteEpilogue(writer, operands, output);
}

// The operand with the batch axes of `result`, unless it is one matrix for all.
View Batched(const View& operand, const Shape& result) {
  Shape shape(operand.shape.end() - 2, operand.shape.end());
  if (ElementCount(shape) == ElementCount(operand.shape)) return operand;
  shape.insert(shape.begin(), result.begin(), result.end() - 2);
  return BroadcastTo(operand, shape);
}

// Brings the three views to one rank, with as few batch axes as their strides
// allow.
MatMulStep MakeMatMul(const View& a, const View& b, const View& output) {
  const Shape batch(output.shape.begin(), output.shape.end() - 2);
  auto with_batch = [](const View& matrices, Shape axes) {
    axes.insert(axes.end(), matrices.shape.end() - 2, matrices.shape.end());
    return axes;
  };
  const View left = BroadcastTo(a, with_batch(a, batch));
  const View right = BroadcastTo(b, with_batch(b, batch));
  auto reshape = [&](const Shape& axes) -> std::optional<MatMulStep> {
    auto input = Reshaped(left, with_batch(left, axes));
    auto weights = Reshaped(right, with_batch(right, axes));
    auto result = Reshaped(output, with_batch(output, axes));
    if (!input || !weights || !result) return std::nullopt;
    return MatMulStep{{*input, *weights, *result}};
  };

  Shape axes = batch;
  std::erase(axes, 1);
  std::optional<MatMulStep> merged;
  if (axes.size() > 1) merged = reshape({ElementCount(axes)});
  // Dropping axes of extent 1 cannot fail.
  MatMulStep step = merged ? *merged : reshape(axes).value_or(MatMulStep());

  // With one right-hand matrix for all, the batch is only more rows.
  if (step.output.rank() == 3 && step.weights.strides[0] == 0) {
    const int64_t rows = step.output.shape[0] * step.output.shape[1];
    if (auto input = Reshaped(step.input, {rows, step.input.shape[2]})) {
      step.input = *input;
      step.output = DenseView(output.address,
                              {output.dtype, {rows, output.shape.back()}});
      step.weights.shape.erase(step.weights.shape.begin());
      step.weights.strides.erase(step.weights.strides.begin());
    }
  }
  return step;
}

}  // namespace

View WriteMatMul(StepWriter& writer, const ProductOperands& operands,
                 const TensorType& type) {
  return WriteProduct(writer, operands, type,
                      {Batched(operands.input, type.shape)},
                      {Batched(operands.weights, type.shape)}, MakeMatMul);
}

View AsColumns(StepWriter& writer, const View& weights) {
  std::vector<int64_t> order(weights.rank());
  std::iota(order.begin(), order.end(), 0);
  std::iter_swap(order.rbegin(), order.rbegin() + 1);
  const bool stays = weights.strides[order.back()] == 1 || !IsDense(weights) ||
                     writer.PhaseOf(weights) != Phase::kSetup ||
                     !writer.MayPack(weights);
  if (stays) return weights;
  // A large matrix streams well either way. And the originals are in memory too
  // while the copies are made, or for good if another op reads them.
  constexpr int64_t kMostBytes = int64_t{16} << 20;
  constexpr int64_t kMostBytesInAll = int64_t{256} << 20;
  const int64_t bytes = weights.type().byte_size();
  int64_t& total = writer.state().transposed_bytes;
  if (bytes > kMostBytes || total + bytes > kMostBytesInAll) return weights;
  const Form form = {weights, order};
  const size_t known = writer.state().prepared.size();
  const Address copy = form.WriteCopy(writer);
  if (writer.state().prepared.size() > known) total += bytes;
  return form.Dense(copy);
}

View WriteConv(StepWriter& writer, const prim::Conv& conv,
               const ProductOperands& operands, const TensorType& type) {
  const std::vector<int64_t> order = ChannelsLast(type.rank());
  const View input = writer.Arranged(operands.input, order);
  return WriteProduct(
      writer, operands, type, {input, order}, {operands.weights, order},
      [&](const View& x, const View& weights, const View& output) {
        return ConvStep{{x, weights, output}, conv.sliding, conv.groups};
      });
}

}  // namespace sluice::lowering

#include "sluice/backends/lowering/select/steps/matmul_conv.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/backends/lowering/select/steps/expression.h"
#include "sluice/backends/lowering/select/steps/windows.h"

namespace sluice::lowering {
namespace {

// The value of a bound, or `otherwise` if there is none. NaN if it is unknown.
double ValueOf(const BufferTable& buffers, const std::optional<View>& bound,
               double otherwise) {
  if (!bound) return otherwise;
  const BufferTable::Entry& buffer = buffers[bound->address.buffer];
  const bool is_known = buffer.kind == Buffer::Kind::kConstant &&
                        buffer.data->element_count() == 1 &&
                        buffer.data->dtype() == bound->dtype &&
                        IsFloat(bound->dtype);
  return is_known ? buffer.data->Cast(kF64).value().values<double>()[0] : NAN;
}

// The parts of the epilogue, if they are as a library needs them.
std::optional<Epilogue> AsEpilogue(const BufferTable& buffers,
                                   const ProductOperands& operands,
                                   const View& output) {
  Epilogue epilogue = {.relu = operands.relu};
  if (operands.floor || operands.ceiling) {
    auto& [floor, ceiling] = epilogue.clamp.emplace();
    floor = ValueOf(buffers, operands.floor, floor);
    ceiling = ValueOf(buffers, operands.ceiling, ceiling);
    if (std::isnan(floor) || std::isnan(ceiling)) return std::nullopt;
  }
  if (const auto& bias = operands.bias) {
    if (!IsRowMajor(*bias)) return std::nullopt;
    epilogue.bias = bias->address;
  }
  if (const auto& residual = operands.residual) {
    if (!HasOrder(*residual, AxisOrder(output))) return std::nullopt;
    epilogue.residual = residual->address;
  }
  return epilogue;
}

// Applies the epilogue to `product` as a step of its own.
View WriteEpilogue(StepWriter& writer, const ProductOperands& operands,
                   const View& product) {
  if (!operands.bias && !operands.residual && !operands.relu &&
      !operands.floor && !operands.ceiling) {
    return product;
  }
  Expression e(writer.state().buffers, product.shape);
  Term sum = e.Load(product);
  const auto apply = [&](ScalarFunction function,
                         const std::optional<View>& operand) {
    if (operand) sum = e.Apply(function, {sum, e.Load(*operand)});
  };
  apply(ScalarFunction::kAdd, operands.bias);
  apply(ScalarFunction::kAdd, operands.residual);
  if (operands.relu) sum = e.Apply(ScalarFunction::kRelu, {sum});
  apply(ScalarFunction::kMax, operands.floor);
  apply(ScalarFunction::kMin, operands.ceiling);
  View result = writer.Allocate(product.type(), AxisOrder(product));
  writer.Write(std::move(e).Finish(sum, result));
  return result;
}

// Makes stable weights into `form` ahead of the run, once for all their users.
Address Prepare(StepWriter& writer, const View& weights, std::string_view form,
                auto make) {
  const std::string key =
      absl::StrCat(weights.address.buffer, "+", weights.address.offset, " ",
                   weights.type(), ShapeToString(weights.strides), form);
  Address& prepared = writer.state().prepared[key];
  if (!prepared.buffer.valid()) {
    StepWriter ahead = writer.At(writer.PhaseOf(weights));
    prepared = make(ahead);
  }
  return prepared;
}

// An operand of a step, and what to copy if the library wants it dense.
struct Form {
  View source;
  std::vector<int64_t> order;

  // As the library would see a copy at `address`.
  View Dense(Address address) const {
    return DenseView(address, source.type(), order);
  }

  Address WriteCopy(StepWriter& writer) const {
    if (writer.PhaseOf(source) == Phase::kRun) {
      return writer.Clone(source, order).address;
    }
    return Prepare(
        writer, source, ShapeToString(order),
        [&](StepWriter& ahead) { return ahead.Clone(source, order).address; });
  }
};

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

// `make_step(input, weights)` gives the step over the operands as they lie, or
// over dense copies. Returns the result.
View WriteProduct(StepWriter& writer, const ProductOperands& operands,
                  const View& output, const Form& input, const Form& weights,
                  auto make_step) {
  const std::optional<Epilogue> epilogue =
      AsEpilogue(writer.state().buffers, operands, output);
  const bool is_empty = ElementCount(input.source.shape) == 0;
  // Fewer copies come first, and for each choice the epilogue is tried first.
  for (int attempt = 0; attempt < 8 && !is_empty; ++attempt) {
    const bool with_epilogue = (attempt & 1) == 0;
    const bool copy_weights = (attempt & 2) != 0;
    const bool copy_input = (attempt & 4) != 0;
    if (with_epilogue && !epilogue) continue;
    const Address unplaced = {writer.state().selection.arena};
    auto step =
        make_step(copy_input ? input.Dense(unplaced) : input.source,
                  copy_weights ? weights.Dense(unplaced) : weights.source);
    if (with_epilogue) step.epilogue = epilogue.value_or(Epilogue());
    step.stable_weights = writer.MayPack(weights.source);
    const std::optional<Needs> needs = writer.state().target.Query(step);
    if (!needs) continue;

    if (copy_input) {
      step.input.address = writer.Clone(input.source, input.order).address;
    }
    if (copy_weights) step.weights.address = weights.WriteCopy(writer);
    if (step.stable_weights && needs->packed_bytes > 0)
      Pack(writer, step, *needs);
    writer.Write(std::move(step), needs->workspace_bytes);
    return with_epilogue ? output : WriteEpilogue(writer, operands, output);
  }
  Expand(writer, make_step(input.source, weights.source));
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
  const View output = writer.Allocate(type);
  return WriteProduct(
      writer, operands, output, {Batched(operands.input, type.shape)},
      {Batched(operands.weights, type.shape)},
      [&](const View& a, const View& b) { return MakeMatMul(a, b, output); });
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
  const View output = writer.Allocate(type, order);
  return WriteProduct(
      writer, operands, output, {input, order}, {operands.weights, order},
      [&](const View& x, const View& weights) {
        return ConvStep{{x, weights, output}, conv.sliding, conv.groups};
      });
}

}  // namespace sluice::lowering

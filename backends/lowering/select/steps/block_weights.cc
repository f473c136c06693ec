#include "sluice/backends/lowering/select/steps/block_weights.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/select/steps/expression.h"
#include "sluice/backends/lowering/select/steps/matmul_conv.h"
#include "sluice/backends/lowering/select/steps/prepared_weights.h"

namespace sluice::lowering {
namespace {

// Computes the elements of a matrix in an expression whose last axes are its
// rows, their blocks and the bytes of those.
class BlockDecoder {
 public:
  BlockDecoder(absl::Span<const View> blocks, int64_t bits)
      : codes_(blocks[0]), scales_(ForAllBytes(blocks[1])), bits_(bits) {
    if (blocks.size() > 2) zeros_ = ForAllBytes(blocks[2]);
  }

  int64_t codes_per_byte() const { return 8 / bits_; }

  // Of the code in place `part` of each byte.
  Term Element(Expression& e, int64_t part) const {
    using enum ScalarFunction;
    const auto integer = [&](int64_t value) { return e.Literal(kI32, value); };
    Term code = e.Cast(e.Load(codes_), kI32);
    if (part > 0) code = e.Apply(kShiftRight, {code, integer(part * bits_)});
    if (part + 1 < codes_per_byte())
      code = e.Apply(kAnd, {code, integer((1 << bits_) - 1)});
    const Term zero =
        zeros_ ? e.Cast(e.Load(*zeros_), kI32) : integer(1 << (bits_ - 1));
    const DType dtype = RegisterType(scales_.dtype);
    const Term steps = e.Cast(e.Apply(kSub, {code, zero}), dtype);
    return e.Apply(kMul, {steps, e.Cast(e.Load(scales_), dtype)});
  }

  // Of a matrix [rows, all codes]: what lies at place `part` of each byte.
  View PartOf(View matrix, int64_t part) const {
    const int64_t bytes = codes_.shape[2];
    matrix = Sliced(matrix, 1, part, codes_.shape[1] * bytes, codes_per_byte());
    const int64_t stride = matrix.strides[1];
    return {matrix.address,
            matrix.dtype,
            {matrix.shape[0], codes_.shape[1], bytes},
            {matrix.strides[0], bytes * stride, stride}};
  }

  View WriteMatrix(StepWriter& writer, DType dtype) const {
    const Shape& shape = codes_.shape;
    View matrix = writer.Allocate(
        {dtype, {shape[0], shape[1] * shape[2] * codes_per_byte()}});
    for (int64_t part = 0; part < codes_per_byte(); ++part) {
      Expression e(writer.state().buffers, shape);
      const Term element = e.Cast(Element(e, part), dtype);
      writer.Write(std::move(e).Finish(element, PartOf(matrix, part)));
    }
    return matrix;
  }

  // input [M, K] by the matrix's transpose, as a sum for each element.
  void WriteSums(StepWriter& writer, const View& input,
                 const View& output) const {
    Shape extents = codes_.shape;
    extents.insert(extents.begin(), input.shape[0]);
    Expression e(writer.state().buffers, extents, Axis(2) | Axis(3));
    Term sum;
    for (int64_t part = 0; part < codes_per_byte(); ++part) {
      View x = PartOf(input, part);
      x.shape.insert(x.shape.begin() + 1, 1);
      x.strides.insert(x.strides.begin() + 1, 0);
      const Term factor = e.Load(x);
      const Term term =
          e.Apply(ScalarFunction::kMul, {factor, Element(e, part)});
      sum = part == 0 ? term : e.Apply(ScalarFunction::kAdd, {sum, term});
    }
    sum = e.Reduce(Combiner::kSum, sum);
    writer.Write(std::move(e).Finish(sum, output));
  }

 private:
  static View ForAllBytes(View view) {
    view.shape.push_back(1);
    view.strides.push_back(0);
    return view;
  }

  View codes_;
  View scales_;
  std::optional<View> zeros_;
  int64_t bits_;
};

View InRowMajorOrder(StepWriter& writer, const View& weights) {
  const Form form = {weights};
  return form.Dense(IsRowMajor(weights) ? weights.address
                                        : form.WriteCopy(writer));
}

}  // namespace

Results WriteSteps(StepWriter& writer, const prim::Dequantize& dequantize,
                   const Site& site) {
  return {BlockDecoder(site.operands, dequantize.bits)
              .WriteMatrix(writer, dequantize.dtype)};
}

View WriteBlockMatMul(StepWriter& writer, const BlockMatMul& product,
                      const ProductOperands& operands,
                      absl::Span<const View> blocks, const TensorType& type) {
  std::vector<View> stored;
  for (const View& view : blocks)
    stored.push_back(InRowMajorOrder(writer, view));
  const int64_t columns = type.shape.back();
  const int64_t rows = type.element_count() / columns;
  BlockMatMulStep step = {.scales = stored[1], .bits = product.bits};
  step.weights = stored[0];
  if (stored.size() > 2) step.zeros = stored[2];
  const bool is_taken = writer.state().target.TakesBlocks(step);

  // Beyond these, decoding the weights once is cheaper than for each row.
  constexpr int64_t kFewRows = 4;
  const BlockDecoder decoder(stored, product.bits);
  if (!is_taken && rows > kFewRows) {
    ProductOperands wide = operands;
    wide.weights = Transposed(decoder.WriteMatrix(writer, kF32), {1, 0});
    return WriteMatMul(writer, wide, type);
  }

  const View input = writer.Arranged(operands.input);
  View output = writer.Allocate(type);
  step.input = DenseView(input.address, {kF32, {rows, input.shape.back()}});
  step.output = DenseView(output.address, {kF32, {rows, columns}});
  if (!is_taken) {
    decoder.WriteSums(writer, step.input, step.output);
    return WriteEpilogue(writer, operands, output);
  }
  const std::optional<Epilogue> epilogue =
      AsEpilogue(writer.state().buffers, operands, output);
  step.epilogue = epilogue.value_or(Epilogue());
  writer.Write(std::move(step));
  return epilogue ? output : WriteEpilogue(writer, operands, output);
}

}  // namespace sluice::lowering

#include "sluice/proto/onnx/ops/quantized/conversions.h"

#include <cstdint>
#include <optional>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/ops/axes.h"

namespace sluice::onnx {

Quantized QuantizedInput(Context& n, int codes, int scale, int zero,
                         int64_t axis) {
  Quantized x = {n.Input(codes), n.Input(scale), n.OptionalInput(zero), axis};
  if (!IsInteger(x.codes.dtype()) || !IsFloat(x.scale.dtype()))
    n.Invalid("input ", codes, " must hold integers, and its scale floats");
  return x;
}

Tensor UnpackBytes(const Tensor& bytes, int64_t bits) {
  if (bits == 8) return bytes;
  Tensors parts;
  for (int64_t shift = 0; shift < 8; shift += bits)
    parts.push_back((bytes >> shift) & ((1 << bits) - 1));
  return MergeAxes(Stack(parts, -1), bytes.rank() - 1, bytes.rank() + 1);
}

Tensor SignedNibbles(const Tensor& codes) { return Cast(codes ^ 8, kI8) - 8; }

Tensor Unpacked(Context& n, int input) {
  const std::optional<Nibbles> nibbles = n.AcceptNibbles(input);
  if (!nibbles) return n.Input(input);
  const Tensor all = UnpackBytes(n.Input(input), 4);
  const Tensor codes =
      Reshape(Slice(all, 0, {0, ElementCount(nibbles->shape)}), nibbles->shape);
  return nibbles->is_signed ? SignedNibbles(codes) : codes;
}

Tensor Spread(Context& n, const Tensor& parameter, const Tensor& x,
              int64_t axis, int64_t block) {
  if (parameter.type().element_count() == 1) return Reshape(parameter, {});
  axis = n.Axis(axis, x.rank());
  if (block == 0) {
    // A batch of matrices may have parameters for each.
    if (parameter.rank() > 1 && parameter.rank() == x.rank()) return parameter;
    return Along(Reshape(parameter, {Extent(x, axis)}), axis, x.rank());
  }
  const Tensor positions = n.builder().Iota({kI64, {Extent(x, axis)}});
  return Take(parameter, positions / block, axis);
}

Tensor ToFloats(Context& n, const Quantized& x) {
  const auto spread = [&](const Tensor& parameter) {
    return Spread(n, parameter, x.codes, x.axis, x.block);
  };
  const Tensor scale = Widen(spread(x.scale));
  // Floats hold the differences of bytes exactly, and save a conversion.
  const DType exact = ByteSize(x.codes.dtype()) == 1 ? scale.dtype() : kI32;
  Tensor steps = As(x.codes, exact);
  if (x.zero.ok()) steps = steps - As(spread(x.zero), exact);
  Tensor floats = As(steps, scale.dtype()) * scale;
  n.scope().NoteQuantized(floats, x);
  return floats;
}

namespace {

// x / scale. Where x was just made of integers, each of those needs only one
// factor, as in ONNX Runtime.
Tensor InSteps(Context& n, const Tensor& x, const Tensor& scale) {
  if (const std::optional<Quantized> sums = n.scope().FindQuantized(x);
      sums && sums->codes.dtype() == kI32 && !sums->zero.ok() &&
      sums->block == 0 && x.dtype() == kF32) {
    const Tensor factor = Widen(Spread(n, sums->scale, x, sums->axis)) / scale;
    return Cast(sums->codes, kF32) * factor;
  }
  const auto* terms = n.scope().QuantizedTermsOf(x);
  if (terms == nullptr) return Widen(x / scale);
  Tensors scaled;
  for (const Quantized& term : *terms) {
    Tensor steps = Cast(term.codes, kF32);
    // Taken off later, a large term's zero point would swamp the other term.
    if (term.zero.ok()) {
      const Tensor zero = Cast(Reshape(term.zero, {}), kF32);
      if (n.scope().Known(zero) != Array::Scalar(0.0F)) steps = steps - zero;
    }
    scaled.push_back(steps * (Widen(Reshape(term.scale, {})) / scale));
  }
  return scaled[0] + scaled[1];
}

}  // namespace

Tensor ToIntegers(Context& n, const Tensor& x, const Tensor& scale,
                  const Tensor& zero, DType dtype) {
  const Tensor steps = InSteps(n, x, scale);
  const Tensor rounded = Round(steps);
  return Cast(rounded + (zero.ok() ? As(zero, steps.dtype())
                                   : n.Scalar(0, steps.dtype())),
              dtype);
}

Quantized QuantizeDynamically(const Tensor& x) {
  const Tensor low = Minimum(Min(x), 0);
  const Tensor range = Maximum(Max(x), 0) - low;
  const Tensor scale = Select(Equal(range, 0), 1, range / 255);
  const Tensor zero = Cast(Round(-low / scale), kU8);
  const Tensor rounded = Round(x / scale);
  return {Cast(rounded + Cast(zero, x.dtype()), kU8), scale, zero};
}

}  // namespace sluice::onnx

// Ops whose results come from attributes and shapes, not from data.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>
#include <vector>

#include "absl/numeric/int128.h"
#include "sluice/ir/limits.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"

namespace sluice::onnx {
namespace {

Results ImportConstant(Context& n) {
  if (auto value = n.Find<Array>("value")) {
    // Some exporters write their weights so.
    const bool is_weight = n.scope().options().for_training &&
                           IsFloat(value->dtype()) &&
                           value->element_count() > 1 && n.output_count() == 1;
    return is_weight ? n.scope().Initializer(n.node().outputs[0], *value)
                     : n.builder().Constant(*value);
  }
  if (auto value = n.Find<int64_t>("value_int")) {
    return n.builder().Constant(Array::Scalar(*value));
  }
  if (auto value = n.Find<float>("value_float")) {
    return n.builder().Constant(Array::Scalar(*value));
  }
  if (auto values = n.Find<Ints>("value_ints")) return n.Constant(*values);
  if (auto values = n.Find<std::vector<float>>("value_floats")) {
    return n.Constant(*values);
  }
  return n.Refuse("it has no dense numeric value; strings and sparse tensors ",
                  "are not supported");
}

Results ImportConstantOfShape(Context& n) {
  const Array value = n.Get<Array>("value", Array::Scalar(0.0f));
  return Broadcast(Reshape(n.builder().Constant(value), {}), n.KnownInts(0));
}

Results ImportShape(Context& n) {
  const Tensor x = n.Input(0);
  return Slice(n.Constant(x.shape()), 0,
               {n.Find<int64_t>("start"), n.Find<int64_t>("end")});
}

Results ImportSize(Context& n) {
  return n.builder().Constant(Array::Scalar(n.Input(0).type().element_count()));
}

double KnownNumber(Context& n, int input) {
  const std::vector<double> values = n.KnownFloats(input);
  if (values.size() == 1) return values.front();
  n.Invalid("input ", input, " must have one element");
  return 0;
}

// Integers count exactly, and floats in their own precision but at least f32.
double RangeLength(Context& n) {
  const DType dtype = n.Input(0).dtype();
  if (IsInteger(dtype)) {
    const absl::int128 first = n.KnownInt(0);
    const absl::int128 span = n.KnownInt(1) - first;
    const absl::int128 step = n.KnownInt(2);
    if (step == 0) return NAN;
    const absl::int128 count = (span + step - (step > 0 ? 1 : -1)) / step;
    return static_cast<double>(count);
  }
  const double first = KnownNumber(n, 0);
  const double span = KnownNumber(n, 1) - first;
  const double step = KnownNumber(n, 2);
  if (step == 0) return NAN;
  if (dtype == kF64) return std::ceil(span / step);
  return std::ceil(static_cast<float>(span) / static_cast<float>(step));
}

Results ImportRange(Context& n) {
  n.Ignore({"stash_type"});
  const double count = RangeLength(n);
  if (!(count <= kMaxTensorBytes)) return n.Invalid("the range has no end");
  const Tensor start = Widen(Reshape(n.Input(0), {}));
  const Tensor steps = n.builder().Iota(
      {start.dtype(), {static_cast<int64_t>(std::max(count, 0.0))}});
  return As(start + steps * Widen(Reshape(n.Input(2), {})), n.Input(0).dtype());
}

Results ImportEyeLike(Context& n) {
  const Tensor x = n.Input(0, 2, 2);
  const Tensor rows = Positions(n, x, 0);
  return Cast(Equal(Positions(n, x, 1) - rows, n.Int("k", 0)),
              n.DTypeOf("dtype", x.dtype()));
}

// a0 - a1 cos(t) + a2 cos(2 t), over one turn of t.
Results CosineWindow(Context& n, double a0, double a1, double a2) {
  const int64_t size = n.KnownInt(0);
  if (!n.AllowTable(size)) return Tensor();
  const int64_t period = n.Flag("periodic", true) ? size : size - 1;
  std::vector<double> window;
  for (int64_t i = 0; i < size; ++i) {
    const double t = 2 * std::numbers::pi * static_cast<double>(i) /
                     static_cast<double>(period);
    window.push_back(a0 - a1 * std::cos(t) + a2 * std::cos(2 * t));
  }
  return Cast(n.Constant(window), n.DTypeOf("output_datatype", kF32));
}

Results ImportHammingWindow(Context& n) {
  if (n.opset() < 29) return CosineWindow(n, 25.0 / 46, 21.0 / 46, 0);
  return CosineWindow(n, n.Float("alpha", 0.54f), n.Float("beta", 0.46f), 0);
}

constexpr OpRow kSourceRows[] = {
    {"BlackmanWindow",
     [](Context& n) { return CosineWindow(n, 0.42, 0.5, 0.08); }},
    {"Constant", ImportConstant},
    {"ConstantOfShape", ImportConstantOfShape},
    {"EyeLike", ImportEyeLike},
    {"HammingWindow", ImportHammingWindow},
    {"HannWindow", [](Context& n) { return CosineWindow(n, 0.5, 0.5, 0); }},
    {"Range", ImportRange},
    {"Shape", ImportShape},
    {"Size", ImportSize},
};

}  // namespace

OpRows SourceOps() { return kSourceRows; }

}  // namespace sluice::onnx

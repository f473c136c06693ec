// Layers, losses and random numbers.

#include <cstdint>
#include <optional>
#include <utility>

#include "python/bindings/module.h"

namespace sluice::python {
namespace {

using Optional = const std::optional<Tensor>&;

void DefineWindows(nb::module_& m) {
  const nb::tuple none;
  m.def(
      "conv",
      [](const Operand& x, const Operand& weights, Optional bias,
         const Ints& strides, const Ints& padding, const Ints& padding_high,
         const Ints& dilations, int64_t groups) {
        return Conv(x, weights,
                    {bias, strides, padding, padding_high, dilations, groups});
      },
      "x"_a, "weights"_a, "bias"_a = nb::none(), nb::kw_only(),
      "strides"_a = none, "padding"_a = none, "padding_high"_a = none,
      "dilations"_a = none, "groups"_a = 1,
      "[N, C, spatial...] cross-correlated with [O, C / groups, window...].");
  for (const auto& [name, pool] : {std::pair("max_pool", &MaxPool),
                                   std::pair("average_pool", &AveragePool)}) {
    m.def(
        name,
        [pool](const Operand& x, const Ints& window, const Ints& strides,
               const Ints& padding, const Ints& padding_high,
               const Ints& dilations, bool count_padding) {
          return pool(
              x, window,
              {strides, padding, padding_high, dilations, count_padding});
        },
        "x"_a, "window"_a, nb::kw_only(), "strides"_a = none,
        "padding"_a = none, "padding_high"_a = none, "dilations"_a = none,
        "count_padding"_a = false,
        "Combines each window of [N, C, spatial...]. The strides are the "
        "window by default.");
  }
}

void DefineNorms(nb::module_& m) {
  m.def("softmax", Softmax, "x"_a, "axes"_a = -1,
        "exp(x), scaled to add up to 1.");
  m.def("log_softmax", LogSoftmax, "x"_a, "axes"_a = -1,
        "The logarithm of the softmax.");
  for (const auto& [name, norm] :
       {std::pair("layer_norm", &LayerNorm), std::pair("rms_norm", &RmsNorm)}) {
    m.def(
        name,
        [norm](const Operand& x, Optional scale, Optional bias,
               const Axes& axes, double epsilon) {
          return norm(x, {scale, bias, axes, epsilon});
        },
        "x"_a, "scale"_a = nb::none(), "bias"_a = nb::none(), nb::kw_only(),
        "axes"_a = -1, "epsilon"_a = 1e-5,
        "Normalises over `axes`, and then scales and shifts.");
  }
  m.def(
      "batch_norm",
      [](const Operand& x, const Operand& mean, const Operand& variance,
         Optional scale, Optional bias, bool training, double momentum,
         double epsilon, int64_t axis) {
        return BatchNorm(x, mean, variance,
                         {scale, bias, training, momentum, epsilon, axis});
      },
      "x"_a, "running_mean"_a, "running_variance"_a, "scale"_a = nb::none(),
      "bias"_a = nb::none(), nb::kw_only(), "training"_a = false,
      "momentum"_a = 0.1, "epsilon"_a = 1e-5, "axis"_a = 1,
      "Normalises each channel. In training it takes the batch's statistics, "
      "and updates the running ones.");
}

void DefineRandom(nb::module_& m) {
  m.def("fold_in", FoldIn, "key"_a, "data"_a,
        "A new key for each integer of `data`.");
  m.def("random_bits", RandomBits, "key"_a, "type"_a,
        "Integers with every bit random.");
  m.def("random_uniform", RandomUniform, "key"_a, "type"_a,
        "Floats in [0, 1).");
  m.def("random_normal", RandomNormal, "key"_a, "type"_a,
        "Floats with mean 0 and variance 1.");
  m.def("dropout", Dropout, "x"_a, "rate"_a, "key"_a,
        "Each element is 0 with probability `rate`, and else divided by 1 - "
        "rate.");
  m.def(
      "sample",
      [](const Operand& logits, const Operand& key, const Operand& temperature,
         std::optional<int64_t> top_k, double top_p) {
        return Sample(logits, key, {temperature, top_k, top_p});
      },
      "logits"_a, "key"_a, nb::kw_only(), "temperature"_a = 1.0,
      "top_k"_a = nb::none(), "top_p"_a = 1.0,
      "An i64 position for each row, drawn by the softmax.");
}

}  // namespace

void DefineLayers(nb::module_& m) {
  DefineWindows(m);
  DefineNorms(m);
  DefineRandom(m);
  m.def(
      "attention",
      [](const Operand& query, const Operand& key, const Operand& value,
         Optional mask, Optional bias, std::optional<double> scale,
         double softcap, bool causal, std::optional<int64_t> window,
         Optional length) {
        return Attention(query, key, value,
                         {mask, bias, scale, softcap, causal, window, length});
      },
      "query"_a, "key"_a, "value"_a, nb::kw_only(), "mask"_a = nb::none(),
      "bias"_a = nb::none(), "scale"_a = nb::none(), "softcap"_a = 0.0,
      "causal"_a = false, "window"_a = nb::none(), "length"_a = nb::none(),
      "softmax(scale * query key^T + bias) value, in linear memory.");
  m.def(
      "rotary",
      [](const Operand& x, const Operand& positions, double base,
         bool interleaved, std::optional<int64_t> width) {
        return Rotary(x, positions, {base, interleaved, width});
      },
      "x"_a, "positions"_a, nb::kw_only(), "base"_a = 10000.0,
      "interleaved"_a = false, "width"_a = nb::none(),
      "Turns pair i of the last axis by position * base^(-2i / width).");
  m.def(
      "dequantize",
      [](const Operand& codes, const Operand& scales, int64_t bits,
         Optional zeros, DType dtype) {
        return Dequantize(codes, scales, {bits, zeros, dtype});
      },
      "codes"_a, "scales"_a, nb::kw_only(), "bits"_a = 4,
      "zeros"_a = nb::none(), "dtype"_a = kF32,
      "The matrix of (code - zero) * scale, from u8 [rows, blocks, bytes].");
  m.def("cross_entropy", CrossEntropy, "logits"_a, "targets"_a,
        "The loss of each row, from labels or probabilities. A negative label "
        "is ignored.");
}

}  // namespace sluice::python

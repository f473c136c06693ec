// Activations, norms and products, as ONNX Runtime's optimisers join them.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"

namespace sluice::onnx {
namespace {

template <auto kActivation>
Results ImportBiased(Context& n) {
  const Tensor x = Widen(n.Input(0));
  return As(kActivation(n.Has(1) ? x + Widen(n.Input(1)) : x),
            n.Input(0).dtype());
}

Results ImportQuickGelu(Context& n) {
  const Tensor x = Widen(n.Input(0));
  const float alpha = n.Float("alpha", 1.702F);
  return As(alpha == 1 ? Silu(x) : x * Sigmoid(x * alpha), n.Input(0).dtype());
}

NormOptions NormOf(Context& n, int scale, std::optional<int> shift) {
  NormOptions options = {.scale = Widen(n.Input(scale, 1, 1)),
                         .epsilon = n.Float("epsilon", 1e-12F)};
  if (shift && n.Has(*shift)) options.bias = Widen(n.Input(*shift, 1, 1));
  return options;
}

// The two outputs between the result and the sum are for training.
template <bool kIsSimplified>
Results ImportSkipNorm(Context& n) {
  const DType dtype = n.Input(0).dtype();
  const int bias = kIsSimplified ? 3 : 4;
  Tensor sum = Widen(n.Input(0));
  if (n.Has(bias)) sum = sum + Widen(n.Input(bias, 1, 1));
  sum = sum + Widen(n.Input(1));
  const Tensor y = kIsSimplified ? RmsNorm(sum, NormOf(n, 2, std::nullopt))
                                 : LayerNorm(sum, NormOf(n, 2, 3));
  return {As(y, dtype), Tensor(), Tensor(), As(sum, dtype)};
}

Results ImportEmbedNorm(Context& n) {
  n.Ignore({"mask_index_type"});  // It only says whether output 1 is wanted.
  const Tensor words = n.Input(0, 2, 2);
  const auto look_up = [&](int table, const Tensor& indices) {
    return Widen(Take(n.Input(table, 2, 2), indices));
  };
  Tensor sum = look_up(2, words);
  if (!n.Has(8) && Extent(words, 1) > Extent(n.Input(3), 0)) {
    return n.Invalid("there are ", Extent(words, 1), " tokens, but only ",
                     Extent(n.Input(3), 0), " positions");
  }
  sum = sum + look_up(3, n.Has(8) ? n.Input(8, 2, 2) : Positions(n, words, 1));
  if (n.Has(1) && n.Has(4)) sum = sum + look_up(4, n.Input(1, 2, 2));
  const Tensor lengths = n.Has(7)
                             ? Sum(Cast(Equal(n.Input(7, 2, 2), 1), kI32), 1)
                             : n.builder().Zeros({kI32, {Extent(words, 0)}});
  const DType dtype = n.Input(2).dtype();
  return {As(LayerNorm(sum, NormOf(n, 5, 6)), dtype), lengths, As(sum, dtype)};
}

std::string_view ActivationOf(Context& n) {
  return n.Choice("activation",
                  {"Identity", "Clip", "Elu", "HardSigmoid", "HardSwish",
                   "LeakyRelu", "Relu", "Selu", "Sigmoid", "Softplus",
                   "Softsign", "Tanh", "ThresholdedRelu"});
}

Results ImportFusedConv(Context& n) {
  const std::string_view activation = ActivationOf(n);
  const auto numbers =
      n.Get<std::vector<float>>("activation_params", std::vector<float>());
  Tensor y = n.Delegate("Conv", {n.Input(0), n.Input(1), n.OptionalInput(2)},
                        n.TakeAttributes());
  if (n.Has(3)) y = y + n.Input(3);
  if (activation == "Clip" && numbers.size() == 2)
    return Clamp(y, numbers[0], numbers[1]);
  if (activation == "Clip" || numbers.size() > 2)
    return n.Invalid("activation_params does not suit ", activation);
  NodeAttributes attributes;
  for (int i = 0; i < numbers.size(); ++i)
    attributes[i == 0 ? "alpha" : "beta"] = numbers[i];
  return n.Delegate(activation, {y}, attributes);
}

Results ImportFusedGemm(Context& n) {
  const std::string_view activation = ActivationOf(n);
  NodeAttributes attributes;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (const std::optional<float> number = n.Find<float>("activation_" + name))
      attributes[name] = *number;
  }
  const Tensor y = n.Delegate(
      "Gemm", {n.Input(0), n.Input(1), n.OptionalInput(2)}, n.TakeAttributes());
  return n.Delegate(activation, {y}, attributes);
}

Results ImportFusedMatMul(Context& n) {
  const float alpha = n.Float("alpha", 1);
  const auto matrices = [&](int input, const std::string& letter) {
    Tensor x = alpha != 1 ? Widen(n.Input(input)) : n.Input(input);
    if (n.Flag("transBatch" + letter) && x.rank() > 2)
      x = MoveAxis(x, 0, x.rank() - 2);
    return n.Flag("trans" + letter) && x.rank() > 1 ? SwapAxes(x, -2, -1) : x;
  };
  const Tensor y = n.Delegate("MatMul", {matrices(0, "A"), matrices(1, "B")});
  return alpha == 1 ? y : As(y * alpha, n.Input(0).dtype());
}

constexpr OpRow kContribFusedRows[] = {
    {"com.microsoft.BiasGelu", ImportBiased<Gelu>},
    {"com.microsoft.EmbedLayerNormalization", ImportEmbedNorm},
    {"com.microsoft.FastGelu", ImportBiased<GeluTanh>},
    {"com.microsoft.FusedConv", ImportFusedConv},
    {"com.microsoft.FusedGemm", ImportFusedGemm},
    {"com.microsoft.FusedMatMul", ImportFusedMatMul},
    {"com.microsoft.Gelu", ImportBiased<Gelu>},
    {"com.microsoft.QuickGelu", ImportQuickGelu},
    {"com.microsoft.SkipLayerNormalization", ImportSkipNorm<false>},
    {"com.microsoft.SkipSimplifiedLayerNormalization", ImportSkipNorm<true>},
};

}  // namespace

OpRows ContribFusedOps() { return kContribFusedRows; }

}  // namespace sluice::onnx

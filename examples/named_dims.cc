// Multi-head attention with named dimensions, checked against the positional
// form.

#include <cmath>
#include <cstdint>
#include <iostream>
#include <random>
#include <utility>

#include "absl/log/check.h"
#include "sluice/sluice.h"

namespace {

using namespace sluice;  // NOLINT(google-build-using-namespace)

constexpr int64_t kBatch = 2;
constexpr int64_t kTokens = 48;
constexpr int64_t kHeads = 4;
constexpr int64_t kFeatures = 16;
constexpr int64_t kModel = kHeads * kFeatures;

// The projections, each [model, head, feature].
struct Weights {
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor output;
};

// [attention]
// x is [batch, token, model], and each weight is [model, head, feature].
Tensor NamedAttention(const Tensor& x, const Weights& w) {
  auto [batch, query, key] = Dims("batch", "query", "key");
  auto [model, head, feature] = Dims("model", "head", "feature");
  const DimList projection = {model, head, feature};

  Tensor q = Sum(x[{batch, query, model}] * w.query[projection], model);
  Tensor k = Sum(x[{batch, key, model}] * w.key[projection], model);
  Tensor v = Sum(x[{batch, key, model}] * w.value[projection], model);
  Tensor scores = Sum(q * k, feature) / std::sqrt(kFeatures);
  Tensor mixed = Sum(Softmax(scores, key) * v, key);
  return Sum(mixed * w.output[projection], {head, feature})
      .Order({batch, query, model});
}
// [/attention]

Tensor PositionalAttention(const Tensor& x, const Weights& w) {
  auto project = [&](const Tensor& weights) {
    Tensor flat = MatMul(x, Reshape(weights, {kModel, kModel}));
    return SwapAxes(Reshape(flat, {kBatch, kTokens, kHeads, kFeatures}), 1, 2);
  };
  Tensor q = project(w.query);
  Tensor k = project(w.key);
  Tensor v = project(w.value);
  Tensor scores = MatMul(q, SwapAxes(k, -1, -2)) / std::sqrt(kFeatures);
  Tensor mixed = SwapAxes(MatMul(Softmax(scores), v), 1, 2);
  mixed = Reshape(mixed, {kBatch, kTokens, kModel});
  return MatMul(mixed, SwapAxes(Reshape(w.output, {kModel, kModel}), 0, 1));
}

Array Noise(const Shape& shape, float deviation, int seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  Array array = Array::Zeros({kF32, shape}).value();
  for (float& value : array.mutable_values<float>()) value = normal(random);
  return array;
}

Array Run(const char* title,
          Tensor (*attention)(const Tensor&, const Weights&)) {
  const Array x = Noise({kBatch, kTokens, kModel}, 1, 0);
  Builder b;
  auto weights = [&](int seed) {
    return b.Constant(Noise({kModel, kHeads, kFeatures}, 0.125F, seed));
  };
  const Weights w = {weights(1), weights(2), weights(3), weights(4)};
  b.Output("y", attention(b.Input("x", x.type()), w));

  const Program program = std::move(b).Build().value();
  Session session =
      Session::Create(program, {.device = Device::Default()}).value();
  std::cout << title << ": an arena of " << session.memory().arena_bytes
            << " bytes\n";
  return session.Run({{"x", x}}).value()[0];
}

}  // namespace

int main() {
  const Array named = Run("Named", NamedAttention);
  const Array positional = Run("Positional", PositionalAttention);
  CHECK(named.type() == positional.type());
  for (int64_t i = 0; i < named.element_count(); ++i) {
    CHECK_LT(std::abs(named.values<float>()[i] - positional.values<float>()[i]),
             1e-4);
  }
  std::cout << "Both give " << named.ToString() << "\n";
}

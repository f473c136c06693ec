#include "sluice/tools/benchmarks/training_programs.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/ops/ops.h"

namespace sluice::benchmarks {
namespace {

absl::StatusOr<Array> Scattered(const Shape& shape, float mean, float deviation,
                                DType dtype, std::minstd_rand& random) {
  absl::StatusOr<Array> array = Array::Zeros({kF32, shape});
  if (!array.ok()) return array;
  std::uniform_real_distribution<float> spread(-std::sqrt(3.F), std::sqrt(3.F));
  for (float& value : array->mutable_values<float>()) {
    value = mean + deviation * spread(random);
  }
  return array->Cast(dtype);
}

// Layers that make their weights as they go.
class Layers {
 public:
  explicit Layers(const Builder& builder, DType dtype = kF32)
      : b_(builder), dtype_(dtype) {}

  DType dtype() const { return dtype_; }
  const std::vector<Tensor>& weights() const { return weights_; }

  Tensor Weight(const std::string& name, const Shape& shape, float mean,
                float deviation) {
    return weights_.emplace_back(
        b_.Variable(name, Scattered(shape, mean, deviation, dtype_, random_)));
  }

  Tensor Linear(const std::string& name, const Tensor& x, int64_t outputs) {
    if (!x.ok()) return x;
    const Tensor weight =
        Weight(name + ".weight", {x.shape().back(), outputs}, 0, 0.02F);
    const Tensor bias = Weight(name + ".bias", {outputs}, 0, 0);
    return MatMul(x, weight) + bias;
  }

  // With a scale and a bias of `shape`.
  Tensor Norm(const std::string& name, const Tensor& x, const Shape& shape,
              const Axes& axes = -1) {
    return LayerNorm(x, {.scale = Weight(name + ".weight", shape, 1, 0),
                         .bias = Weight(name + ".bias", shape, 0, 0),
                         .axes = axes});
  }

  Tensor NormalizedConv(const std::string& name, const Tensor& x,
                        int64_t channels, int64_t window, int64_t stride) {
    if (!x.ok()) return x;
    const int64_t inputs = x.shape()[1];
    const Tensor filters =
        Weight(name + ".conv.weight", {channels, inputs, window, window}, 0,
               std::sqrt(2.F / static_cast<float>(inputs * window * window)));
    return Norm(
        name + ".norm",
        Conv(x, filters, {.strides = {stride}, .padding = {window / 2}}),
        {channels, 1, 1}, {0, 2, 3});
  }

 private:
  Builder b_;
  DType dtype_;
  std::minstd_rand random_;
  std::vector<Tensor> weights_;
};

Tensor CausalMask(Builder& b, int64_t sequence) {
  const Tensor query_place = b.Iota({kI32, {sequence, 1}});
  return Select(b.Iota({kI32, {sequence}}) <= query_place, 0,
                -std::numeric_limits<float>::infinity());
}

// Over [batch, sequence, width], written out as its formula.
Tensor SelfAttention(const Tensor& queries, const Tensor& keys,
                     const Tensor& values, const Tensor& mask, int64_t heads) {
  if (!queries.ok()) return queries;
  const Shape& shape = queries.shape();
  const auto by_head = [&](const Tensor& x) {
    return SwapAxes(Reshape(x, {shape[0], shape[1], heads, -1}), 1, 2);
  };
  const Tensor q = by_head(queries);
  const Tensor k = by_head(keys);
  const Tensor v = by_head(values);
  const Tensor scores =
      MatMul(q, SwapAxes(k, 2, 3)) *
      std::sqrt(static_cast<double>(heads) / static_cast<double>(shape[2]));
  return Reshape(SwapAxes(MatMul(Softmax(scores + mask), v), 1, 2), shape);
}

Tensor TransformerLogits(Builder& b, Layers& net, const TransformerSize& size) {
  const auto [layers, width, heads, sequence, batch, vocabulary] = size;
  const Tensor tokens = b.Input("tokens", {kI64, {batch, sequence}});
  Tensor x =
      Take(net.Weight("words.weight", {vocabulary, width}, 0, 0.02F), tokens);
  x = x + net.Weight("positions.weight", {sequence, width}, 0, 0.02F);

  const Tensor mask = Cast(CausalMask(b, sequence), net.dtype());
  for (int64_t i = 0; i < layers; ++i) {
    const std::string layer = absl::StrCat("layers.", i, ".");
    const NameScope scope(absl::StrCat("layer", i));
    Tensor y = net.Norm(layer + "first_norm", x, {width});
    const Tensor queries = net.Linear(layer + "query", y, width);
    const Tensor keys = net.Linear(layer + "key", y, width);
    const Tensor values = net.Linear(layer + "value", y, width);
    y = SelfAttention(queries, keys, values, mask, heads);
    x = net.Linear(layer + "mix", y, width) + x;

    y = net.Norm(layer + "second_norm", x, {width});
    y = Gelu(net.Linear(layer + "up", y, 4 * width));
    x = net.Linear(layer + "down", y, width) + x;
  }
  return net.Linear("head", net.Norm("norm", x, {width}), vocabulary);
}

}  // namespace

absl::StatusOr<Program> TransformerInference(const TransformerSize& size,
                                             DType dtype) {
  Builder b;
  Layers net(b, dtype);
  b.Output("logits", TransformerLogits(b, net, size));
  return std::move(b).Build();
}

absl::StatusOr<Program> TransformerTrainingStep(const TransformerSize& size,
                                                DType dtype,
                                                bool data_parallel) {
  Builder b;
  Layers net(b, dtype);
  const Tensor logits = TransformerLogits(b, net, size);
  const Tensor labels = b.Input("labels", {kI64, {size.batch, size.sequence}});
  const Tensor loss = Mean(CrossEntropy(logits, labels));
  b.Output("loss", data_parallel ? AllReduce(loss, ReduceOp::kMean) : loss);
  const std::vector<Tensor> state = AdamWState(net.weights());
  AdamWUpdate(net.weights(), Grad(loss, net.weights(), {data_parallel}), state);
  return std::move(b).Build();
}

absl::StatusOr<Program> Gpt2TrainingStep(
    const std::map<std::string, Array>& pretrained,
    const TransformerSize& size) {
  const auto [layers, width, heads, sequence, batch, vocabulary] = size;
  Builder b;
  std::vector<Tensor> weights;
  const auto weight = [&](const std::string& name) {
    return weights.emplace_back(b.Variable(name, pretrained.at(name)));
  };
  const auto linear = [&](const std::string& name, const Tensor& x) {
    const Tensor product = MatMul(x, weight(name + ".weight"));
    return product + weight(name + ".bias");
  };
  const auto norm = [&](const std::string& name, const Tensor& x) {
    return LayerNorm(
        x, {.scale = weight(name + ".weight"), .bias = weight(name + ".bias")});
  };
  const Tensor tokens = b.Input("tokens", {kI64, {batch, sequence}});
  const Tensor labels = b.Input("labels", {kI64, {batch, sequence}});
  const Tensor words = weight("wte.weight");
  Tensor x = Take(words, tokens);
  x = x + Slice(weight("wpe.weight"), 0, {0, sequence});
  const Tensor mask = CausalMask(b, sequence);
  for (int64_t i = 0; i < layers; ++i) {
    const std::string layer = absl::StrCat("h.", i, ".");
    const NameScope scope(absl::StrCat("layer", i));
    const Tensor all = linear(layer + "attn.c_attn", norm(layer + "ln_1", x));
    const std::vector<Tensor> parts = Split(all, width, 2);
    x = linear(layer + "attn.c_proj",
               SelfAttention(parts[0], parts[1], parts[2], mask, heads)) +
        x;
    const Tensor hidden =
        GeluTanh(linear(layer + "mlp.c_fc", norm(layer + "ln_2", x)));
    x = linear(layer + "mlp.c_proj", hidden) + x;
  }
  x = norm("ln_f", x);
  const Tensor loss =
      Mean(CrossEntropy(MatMul(x, SwapAxes(words, 0, 1)), labels));
  b.Output("loss", loss);
  const std::vector<Tensor> state = AdamWState(weights);
  AdamWUpdate(weights, Grad(loss, weights), state, {.learning_rate = 1e-5});
  return std::move(b).Build();
}

absl::StatusOr<Program> ResNetTrainingStep(const ResNetSize& size) {
  Builder b;
  Layers net(b);
  Tensor x = b.Input("images", {kF32, {size.batch, 3, size.side, size.side}});
  const Tensor labels = b.Input("labels", {kI64, {size.batch}});
  x = Relu(net.NormalizedConv("stem", x, size.channels, 3, 1));
  for (int64_t i = 0; i < size.stages * size.blocks; ++i) {
    const std::string block = absl::StrCat("blocks.", i, ".");
    const NameScope scope(absl::StrCat("block", i));
    const int64_t channels = size.channels << (i / size.blocks);
    const int64_t stride = i > 0 && i % size.blocks == 0 ? 2 : 1;
    Tensor y = net.NormalizedConv(block + "first", x, channels, 3, stride);
    y = net.NormalizedConv(block + "second", Relu(y), channels, 3, 1);
    if (stride > 1) {
      x = net.NormalizedConv(block + "skip", x, channels, 1, stride);
    }
    x = Relu(y + x);
  }
  const Tensor logits = net.Linear("head", Mean(x, {2, 3}), size.classes);
  const Tensor loss = Mean(CrossEntropy(logits, labels));
  b.Output("loss", loss);
  const std::vector<Tensor> state = SgdState(net.weights());
  SgdUpdate(net.weights(), Grad(loss, net.weights()), state,
            {.learning_rate = 0.01, .momentum = 0.9});
  return std::move(b).Build();
}

std::vector<NamedArray> RandomBatch(const Program& program, int64_t classes,
                                    int seed) {
  std::minstd_rand random(seed + 1);
  std::vector<NamedArray> batch;
  for (const Graph::Input& input : program.main().inputs) {
    const TensorType& type = program.main().type(input.value);
    Array array =
        (type.dtype == kF32 ? Scattered(type.shape, 0, 1, kF32, random)
                            : Array::Zeros(type))
            .value();
    if (type.dtype == kI64) {
      for (int64_t& value : array.mutable_values<int64_t>()) {
        value = static_cast<int64_t>(random()) % classes;
      }
    }
    batch.push_back({input.name, std::move(array)});
  }
  return batch;
}

}  // namespace sluice::benchmarks

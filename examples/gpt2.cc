// The prompt goes through the layers as one batch, which add its keys and
// values to their caches. Then each pass of one While does the same for a new
// token.

#include "sluice/examples/gpt2.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "nlohmann/json.hpp"

namespace gpt2 {
namespace {

using namespace sluice;  // NOLINT(google-build-using-namespace)
using Tensors = std::vector<Tensor>;

// A layer has a weight and a bias for each of these.
enum Part : uint8_t { kNorm1, kQueryKeyValue, kMix, kNorm2, kUp, kDown };
constexpr const char* kPartNames[] = {"ln_1", "attn.c_attn", "attn.c_proj",
                                      "ln_2", "mlp.c_fc",    "mlp.c_proj"};

absl::Status Refusal(const auto&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

Tensor Norm(const Model& model, const Tensor& x, const Tensors& w) {
  return LayerNorm(x, {.scale = w[0], .bias = w[1], .epsilon = model.epsilon});
}

Tensor Linear(const Tensor& x, const Tensors& w) {
  return MatMul(x, w[0]) + w[1];
}

// x is [tokens, width], and follows `position` earlier tokens. Both caches are
// [heads, capacity, width / heads].
Tensor Layer(const Model& model, Tensor x, const Tensor& position,
             const std::vector<Tensors>& w, const Tensors& cache) {
  if (!x.ok()) return x;
  // [attention]
  const int64_t tokens = x.shape()[0];
  Tensor all = Linear(Norm(model, x, w[kNorm1]), w[kQueryKeyValue]);
  all = SwapAxes(Reshape(all, {tokens, 3 * model.heads, -1}), 0, 1);
  Tensors qkv = Split(all, model.heads);
  Tensor keys = DynamicUpdateInPlace(cache[0], qkv[1], 1, position);
  Tensor values = DynamicUpdateInPlace(cache[1], qkv[2], 1, position);
  Tensor mixed = Attention(qkv[0], keys, values,
                           {.causal = true, .length = position + tokens});
  // [/attention]
  x = Linear(Reshape(SwapAxes(mixed, 0, 1), {tokens, -1}), w[kMix]) + x;
  Tensor hidden = GeluTanh(Linear(Norm(model, x, w[kNorm2]), w[kUp]));
  return Linear(hidden, w[kDown]) + x;
}

}  // namespace

absl::StatusOr<Model> Load(std::filesystem::path path) {
  if (path.extension() != ".safetensors") path /= "model.safetensors";
  const auto weights = LoadSafetensors(path);
  if (!weights.ok()) return weights.status();
  Model model;
  for (const auto& [name, array] : *weights) {
    model.weights[std::string(absl::StripPrefix(name, "transformer."))] = array;
  }

  path.replace_filename("config.json");
  std::stringstream text;  // Unlike the parser, << survives a failed read.
  text << std::ifstream(path).rdbuf();
  auto config = nlohmann::json::parse(text.str(), nullptr, false);
  if (!config.is_object() || config["model_type"] != "gpt2" ||
      !config["n_layer"].is_number_unsigned() ||
      !config["n_head"].is_number_unsigned() || config["n_head"] == 0 ||
      !config["layer_norm_epsilon"].is_number() ||
      config["layer_norm_epsilon"] < 0) {
    return Refusal(path.native(), " is missing, or is not that of a GPT-2");
  }
  if (config["activation_function"] != "gelu_new" ||
      config["scale_attn_weights"] == false ||
      config["scale_attn_by_inverse_layer_idx"] == true ||
      config["tie_word_embeddings"] == false) {
    return Refusal(path.native(), " changes GPT-2's activation, its attention ",
                   "scale or its tied embedding, which is not supported");
  }
  model.layers = config["n_layer"];
  model.heads = config["n_head"];
  model.epsilon = config["layer_norm_epsilon"];
  if (config["eos_token_id"].is_number()) {
    model.stop_token = config["eos_token_id"];
  }
  return model;
}

absl::StatusOr<Program> BuildDecoder(const Model& model, int64_t prompt_length,
                                     int64_t capacity) {
  Builder b;
  auto weight = [&](const std::string& name) {
    const auto found = model.weights.find(name);
    if (found == model.weights.end()) {
      return b.Constant(Refusal("the model has no such tensor"), name);
    }
    const Array& array = found->second;
    return b.Constant(array.dtype() == kF32 ? array : array.Cast(kF32), name);
  };
  auto with_bias = [&](const std::string& part) {
    return Tensors{weight(part + ".weight"), weight(part + ".bias")};
  };
  Tensor words = weight("wte.weight");
  Tensor places = weight("wpe.weight");
  Tensors last_norm = with_bias("ln_f");
  if (!b.status().ok()) return b.status();
  if (words.rank() != 2 || places.rank() != 2 || model.layers < 1) {
    return Refusal("the model needs a layer, and matrices as its embeddings");
  }
  if (words.shape()[1] % model.heads != 0) {
    return Refusal(model.heads, " heads cannot share the width ",
                   words.shape()[1]);
  }
  if (capacity > places.shape()[0]) {
    return Refusal("the model has room for ", places.shape()[0],
                   " tokens, the prompt's included, not for ", capacity);
  }
  if (prompt_length < 1 || prompt_length > capacity)
    return Refusal("the prompt needs 1 to ", capacity, " tokens");

  const TensorType cache = {
      kF32, {model.heads, capacity, words.shape()[1] / model.heads}};
  std::vector<std::vector<Tensors>> layers;
  Tensors caches;
  for (int64_t i = 0; i < model.layers && b.status().ok(); ++i) {
    layers.emplace_back();
    for (const char* part : kPartNames) {
      layers[i].push_back(with_bias(absl::StrCat("h.", i, ".", part)));
    }
    caches.insert(caches.end(), {b.Zeros(cache), b.Zeros(cache)});
  }
  const TensorType index = {kI64, {}};
  Tensor prompt = b.Input("prompt", {kI64, {prompt_length}});
  Tensor tokens = b.Zeros({kI64, {capacity + 1 - prompt_length}});
  if (!b.status().ok()) return b.status();

  // Takes tokens that follow `at` others, and gives the next.
  const auto predict = [&](const Tensor& ids, const Tensor& at,
                           const Tensors& caches, const Tensor& words,
                           const Tensor& places,
                           const std::vector<std::vector<Tensors>>& w,
                           const Tensors& norm) {
    Tensor x = Take(words, ids) + DynamicSlice(places, 0, at, ids.shape());
    for (size_t i = 0; i < w.size(); ++i)
      x = Layer(model, x, at, w[i], {caches[2 * i], caches[2 * i + 1]});
    return ArgMax(
        MatMul(Norm(model, Slice(x, 0, {-1}), norm), SwapAxes(words, 0, 1)), 1);
  };

  // [loop]
  Tensor start = b.Zeros(index);
  Tensor first =
      predict(prompt, start, caches, words, places, layers, last_norm);
  DynamicUpdateInPlace(tokens, first, 0, start);
  Subgraph pass = b.Subgraph(
      "pass",
      [&](Tensor token, Tensor count, Tensor tokens, const auto&... state) {
        Tensor next = predict(token, count + (prompt_length - 1), state...);
        DynamicUpdateInPlace(tokens, next, 0, count);
        return Tensors{NotEqual(next, model.stop_token), next, count + 1};
      },
      first, index, ByRef(tokens), ByRef(caches), words, places, layers,
      last_norm);
  CallSite loop = While(
      NotEqual(first, model.stop_token),
      {pass, {first, 1, tokens, caches, words, places, layers, last_norm}},
      /*max_trips=*/std::max<int64_t>(capacity - prompt_length - 1, 0));
  // [/loop]
  b.Output("tokens", tokens);
  b.Output("count", Minimum(loop.output(1), capacity - prompt_length));
  return std::move(b).Build();
}

ProgramFamily Decoder(const Model& model, int64_t capacity) {
  // [family]
  return ProgramFamily(
      {{"prompt", {"prompt_length"}}}, [=](const Sizes& sizes) {
        return BuildDecoder(model, sizes.at("prompt_length"), capacity);
      });
  // [/family]
}

absl::StatusOr<std::vector<int64_t>> Generate(
    const Model& model, Session& decoder, const std::vector<int64_t>& prompt) {
  const int64_t vocabulary = model.weights.at("wte.weight").shape()[0];
  for (const int64_t token : prompt) {
    if (token >= 0 && token < vocabulary) continue;
    return Refusal("token ids are from 0 to ", vocabulary - 1, ", not ", token);
  }
  const absl::StatusOr<Outputs> outputs = decoder.Run(
      {{"prompt",
        Array::FromValues<int64_t>({std::ssize(prompt)}, prompt).value()}});
  if (!outputs.ok()) return outputs.status();
  const int64_t* all = (*outputs)[0].values<int64_t>().data();
  return std::vector(all, all + (*outputs)[1].values<int64_t>()[0]);
}

}  // namespace gpt2

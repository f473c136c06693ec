#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/examples/gpt2.h"
#include "sluice/sluice.h"
#include "sluice/tests/examples/example_test.h"
#include "sluice/tests/examples/tiny_gpt2.h"

namespace sluice {
namespace {

using Ids = std::vector<int64_t>;
using testing::HasSubstr;
using Generate = ExampleTest;

// The same model over the whole text at once: no cache, no call and no loop.
Ids ContinueWithoutCache(const gpt2::Model& model, Ids text, int64_t length) {
  Builder b;
  auto w = [&](const std::string& name) {
    return b.Constant(model.weights.at(name));
  };
  auto norm = [&](const Tensor& x, const std::string& name) {
    return LayerNorm(x) * w(name + ".weight") + w(name + ".bias");
  };
  auto linear = [&](const Tensor& x, const std::string& name) {
    return MatMul(x, w(name + ".weight")) + w(name + ".bias");
  };
  Tensor x = Take(w("wte.weight"), b.Input("text", {kI64, {length}})) +
             Slice(w("wpe.weight"), 0, {0, length});
  const TensorType square = {kI32, {length, length}};
  for (const std::string layer : {"h.0.", "h.1."}) {
    const Tensor all = linear(norm(x, layer + "ln_1"), layer + "attn.c_attn");
    const std::vector<Tensor> parts = Split(all, 4, 1);
    std::vector<Tensor> heads(2);
    for (int h = 0; h < 2; ++h) {
      const Tensor scores = MatMul(parts[h], SwapAxes(parts[2 + h], 0, 1)) / 2;
      const Tensor is_past = b.Iota(square, 1) <= b.Iota(square, 0);
      heads[h] = MatMul(Softmax(Select(is_past, scores, -1e30)), parts[4 + h]);
    }
    x = x + linear(Concat(heads, 1), layer + "attn.c_proj");
    const Tensor hidden = linear(norm(x, layer + "ln_2"), layer + "mlp.c_fc");
    x = x + linear(GeluTanh(hidden), layer + "mlp.c_proj");
  }
  b.Output("next",
           ArgMax(MatMul(norm(x, "ln_f"), SwapAxes(w("wte.weight"), 0, 1)), 1));
  Session session = Session::Create(b.Build().value()).value();
  const int64_t given = std::ssize(text);
  text.resize(length);
  for (int64_t at = given; at < length; ++at) {
    const Array all = Array::FromValues<int64_t>({length}, text).value();
    text[at] =
        session.Run({{"text", all}}).value()[0].values<int64_t>()[at - 1];
  }
  return {text.begin() + given, text.end()};
}

Session DecoderOf(const gpt2::Model& model, int64_t capacity) {
  return Session::Create(gpt2::Decoder(model, capacity), {.threads = 1})
      .value();
}

TEST_F(Generate, EqualsTheModelWithoutACache) {
  const gpt2::Model model = TinyGpt2();
  Session decoder = DecoderOf(model, 24);
  std::set<int64_t> seen;
  for (const Ids& prompt :
       {Ids{7, 49, 0, 3}, Ids{11}, Ids(23, 5), Ids(24, 5)}) {
    const Ids expected = ContinueWithoutCache(model, prompt, 24);
    EXPECT_EQ(gpt2::Generate(model, decoder, prompt).value(), expected);
    seen.insert(expected.begin(), expected.end());
  }
  EXPECT_GT(seen.size(), 5) << "the model is too dull to show a fault";
}

TEST_F(Generate, StopsAfterTheStopTokenUnlessThePromptHasIt) {
  gpt2::Model model = TinyGpt2();
  const Ids prompt = {7, 49, 0, 3};
  const Ids all = ContinueWithoutCache(model, prompt, 24);
  for (const int64_t stop : {all[0], all[9], prompt[1]}) {
    model.stop_token = stop;
    Session decoder = DecoderOf(model, 24);
    const auto last = std::find(all.begin(), all.end() - 1, stop);
    EXPECT_EQ(gpt2::Generate(model, decoder, prompt).value(),
              Ids(all.begin(), last + 1));
  }
}

// A copy of a cache, or of the embedding, would need room in the arena.
TEST_F(Generate, UpdatesTheCachesInPlaceAndCopiesNoWeights) {
  constexpr int64_t kCapacity = 4096;
  constexpr int64_t kCacheBytes = kCapacity * 8 * 4;
  gpt2::Model model = TinyGpt2(kCapacity);
  model.weights["wte.weight"] = Array::Zeros({kF32, {kCapacity, 8}}).value();
  const int64_t arena = DecoderOf(model, kCapacity)
                            .Prepare({{"prompt_length", 3}})
                            .value()
                            .memory.arena_bytes;
  EXPECT_GE(arena, 4 * kCacheBytes);
  EXPECT_LT(arena, 5 * kCacheBytes);
}

TEST_F(Generate, ReadsAModelFolderAndRefusesBadInput) {
  const gpt2::Model model = TinyGpt2();
  std::map<std::string, Array> saved;
  for (const auto& [name, array] : model.weights) {
    saved["transformer." + name] = array;
  }
  ASSERT_TRUE(SaveSafetensors(saved, Path("model.safetensors")).ok());
  EXPECT_THAT(Run("generate . 1", 1), HasSubstr("config.json is missing"));
  std::filesystem::create_directory(Path("config.json"));
  EXPECT_THAT(Run("generate . 1", 1), HasSubstr("config.json is missing"));
  std::filesystem::remove(Path("config.json"));
  auto configure = [&](const char* sizes) {
    Write("config.json",
          absl::StrCat(R"({"model_type": "gpt2", "layer_norm_epsilon": 1e-5, )",
                       R"("activation_function": "gelu_new", )", sizes, "}"));
  };
  configure(R"("n_layer": 2, "n_head": 2)");
  EXPECT_EQ(
      Run("generate model.safetensors 7,49 0 --max-new-tokens 9"),
      absl::StrJoin(ContinueWithoutCache(model, {7, 49, 0}, 12), " ") + "\n");
  EXPECT_THAT(Run("generate . 1", 1), HasSubstr("room for 24 tokens"));
  EXPECT_THAT(Run("generate . 50 --max-new-tokens 1", 1),
              HasSubstr("from 0 to 49, not 50"));
  EXPECT_THAT(Run("generate . 1 --max-new-tokens 0", 2), HasSubstr("[1 - "));
  EXPECT_THAT(Run("generate .", 2), HasSubstr("TOKEN is required"));
  configure(R"("n_layer": 3, "n_head": 2)");
  EXPECT_THAT(Run("generate . 1 --max-new-tokens 1", 1),
              HasSubstr("\"h.2.ln_1.weight\": the model has no such tensor"));
  configure(R"("n_layer": 2, "n_head": 3)");
  EXPECT_THAT(Run("generate . 1 --max-new-tokens 1", 1),
              HasSubstr("3 heads cannot share the width 8"));
}

}  // namespace
}  // namespace sluice

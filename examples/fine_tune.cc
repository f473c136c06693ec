// Fine-tunes an ONNX model in two ways: all of its weights, and then low-rank
// adapters alone. The loss is the mean squared error of its first output.

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "sluice/examples/command.h"
#include "sluice/sluice.h"

namespace {

using namespace sluice;  // NOLINT(google-build-using-namespace)
using Arrays = std::map<std::string, Array>;

constexpr int kSteps = 10;
constexpr int64_t kRank = 4;

// The same numbers in any framework, so that runs can be compared.
Array Ripples(int64_t rows) {
  Array array = OrExit(Array::Zeros({kF32, {rows, kRank}}));
  double place = 0;
  for (float& value : array.mutable_values<float>()) {
    place += 1;
    value = static_cast<float>(std::sin(place * place) / std::sqrt(rows));
  }
  return array;
}

// [pass]
// Turns x·W into x·W + x·down·up for each matrix W. `up` starts at zero, so the
// results are at first the same.
void AddAdapters(transforms::Rewriter& r) {
  const prim::MatMul product;
  ValueId x, w, weight;
  for (const Op& op : r.graph().ops) {
    const transforms::Pattern turned = {prim::Transpose{{1, 0}}, {&weight}};
    if (!r.Match(op, {product, {&x, turned.Bind(&w)}})) {
      if (!r.Match(op, {product, {&x, &w}})) continue;
      weight = w;
    }
    const Shape& shape = r.graph().type(w).shape;
    const std::string name(r.NameOf(weight));
    if (!r.ConstantOf(weight) || name.empty() || shape.size() != 2) continue;
    const Tensor down = r.builder().Constant(Ripples(shape[0]), name + ".down");
    const Tensor up = r.builder().Constant(
        Array::Zeros({kF32, {kRank, shape[1]}}), name + ".up");
    r.Replace(op.results[0],
              r.Read(op.results[0]) + MatMul(MatMul(r.Read(x), down), up));
  }
}
// [/pass]

// A scalar is most likely an exponent or an epsilon.
bool IsParameter(const std::string& name, const Array& array) {
  return !array.shape().empty() && name.find("running_") == std::string::npos;
}

struct Plan {
  std::string name;
  Program model;
  std::function<bool(const std::string&, const Array&)> trainable;
  double learning_rate;
};

// Returns the loss before each step.
std::vector<float> Train(const Plan& plan, const Arrays& data,
                         const SessionOptions& options,
                         const std::filesystem::path& folder) {
  // [step]
  Builder b;
  const Embedded model = Embed(b, plan.model, {.trainable = plan.trainable});
  std::vector<NamedArray> batch;
  auto input = [&](const std::string& name) {
    batch.push_back({name, data.at(name)});
    return b.Input(name, data.at(name).type());
  };
  std::vector<Tensor> inputs;
  for (const Graph::Input& own : plan.model.main().inputs)
    inputs.push_back(input(own.name));
  const Tensor y = Call(model.graph, {inputs, model.state}).output(0);
  const Tensor loss = Mean(Square(y - input("target")));
  b.Output("loss", loss);
  AdamWUpdate(model.weights, Grad(loss, model.weights),
              AdamWState(model.weights), {.learning_rate = plan.learning_rate});
  // [/step]
  Session session = OrExit(Session::Create(OrExit(b.Build()), options));
  std::cout << absl::StrFormat("%s: %d weights, an arena of %d bytes\n",
                               plan.name, model.weights.size(),
                               session.memory().arena_bytes);
  std::vector<float> losses;
  for (int step = 0; step < kSteps; ++step) {
    losses.push_back(OrExit(session.Run(batch))[0].values<float>()[0]);
    std::cout << absl::StrFormat("  step %d: loss %.6f\n", step, losses.back());
  }
  if (folder.empty()) return losses;
  // [save]
  OrExit(session.SavePartialCheckpoint(folder / (plan.name + ".safetensors"),
                                       model.weight_names));
  // [/save]
  return losses;
}

absl::Status CheckLosses(const std::vector<float>& losses,
                         const Array& expected) {
  if (expected.type() != TensorType{kF32, {kSteps}})
    return absl::InvalidArgumentError("expected losses must be f32[10]");
  float worst = 0;
  for (int step = 0; step < kSteps; ++step) {
    const float wanted = expected.values<float>()[step];
    const float error = std::abs(losses[step] / wanted - 1);
    worst = std::fmax(worst, error);
    if (error <= 1e-3) continue;
    return absl::DataLossError(absl::StrCat("the loss of step ", step, " is ",
                                            losses[step], ", not ", wanted));
  }
  std::cout << absl::StrFormat("  as expected, within %.1e\n", worst);
  return absl::OkStatus();
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): from CLI11's set-up.
int main(int argc, char** argv) {
  CLI::App app("Fine-tunes an f32 ONNX model on one batch, in two ways.");
  // Bazel generates these two.
  auto model_path = std::filesystem::absolute("examples/tiny_model.onnx");
  auto data_path = std::filesystem::absolute("examples/tiny_model.safetensors");
  std::filesystem::path folder;
  int64_t budget = 64 << 20;
  CLI::Option* given = app.add_option("MODEL", model_path, "An .onnx file");
  given->needs(app.add_option(
      "DATA", data_path,
      "Safetensors with the model's inputs and \"target\". If it has "
      "\"all.losses\" or \"adapters.losses\", they must be met within 0.1%"));
  app.add_option("--budget", budget, "Of the arena; by default, 64MiB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true));
  app.add_option("--output-dir", folder, "For the trained weights")
      ->check(CLI::ExistingDirectory);
  SessionOptions options = ParseFlags(app, argc, argv);
  options.memory_budget = budget;

  const Arrays data = OrExit(LoadSafetensors(data_path));
  if (!data.contains("target"))
    OrExit(absl::InvalidArgumentError("the data has no \"target\""));
  Arrays inputs = data;
  for (const char* name : {"target", "all.losses", "adapters.losses"})
    inputs.erase(name);
  // [import]
  const Program model =
      OrExit(ImportOnnx(model_path, {.inputs = inputs, .for_training = true}));
  const Plan all = {"all", model, IsParameter, 1e-4};
  const Plan adapters = {
      "adapters", OrExit(transforms::Rewrite(model, AddAdapters)),
      [](const std::string& name, const Array&) {
        return name.ends_with(".down") || name.ends_with(".up");
      },
      1e-3};
  // [/import]
  for (const Graph::Input& input : model.main().inputs) {
    if (data.contains(input.name)) continue;
    OrExit(absl::InvalidArgumentError("the data has no input " + input.name));
  }
  for (const Plan& plan : {all, adapters}) {
    const std::vector<float> losses = Train(plan, data, options, folder);
    if (const auto found = data.find(plan.name + ".losses");
        found != data.end())
      OrExit(CheckLosses(losses, found->second));
  }
}

// Plans a fully sharded training step of a model with the shape of Llama 3 70B,
// for a described H100, and runs nothing. Its variables are zeros whose pages
// are never touched.

#include <sys/resource.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "sluice/backends/cuda/chip_target.h"
#include "sluice/backends/session/session_factory.h"
#include "sluice/examples/command.h"
#include "sluice/sluice.h"

namespace sluice::benchmarks {
namespace {

constexpr int64_t kWidth = 8192;
constexpr int64_t kHeadWidth = 128;
constexpr int64_t kKeyHeads = 8;
constexpr int64_t kHidden = 28672;
constexpr int64_t kVocabulary = 128256;

// The weights and AdamW's state are f32, and the layers compute in bf16.
absl::StatusOr<Program> LlamaTrainingStep(int layers, int64_t length) {
  Builder b;
  std::vector<Tensor> weights;
  const auto weight = [&](const Shape& shape) {
    const std::string name = absl::StrCat("weight", weights.size());
    return Cast(
        weights.emplace_back(b.Variable(name, Array::Zeros({kF32, shape}))),
        kBF16);
  };
  const auto norm = [&](const Tensor& x) {
    return RmsNorm(x, {.scale = weight({kWidth})});
  };
  const auto linear = [&](const Tensor& x, int64_t outputs) {
    return MatMul(x, weight({x.shape().back(), outputs}));
  };
  const auto by_head = [&](const Tensor& x) {
    return SwapAxes(Reshape(x, {length, -1, kHeadWidth}), 0, 1);
  };
  const Tensor positions = b.Iota({kI32, {length}});
  Tensor x =
      Take(weight({kVocabulary, kWidth}), b.Input("tokens", {kI64, {length}}));
  for (int i = 0; i < layers; ++i) {
    const NameScope scope(absl::StrCat("layer", i));
    Tensor y = norm(x);
    const Tensor queries = Rotary(by_head(linear(y, kWidth)), positions);
    const Tensor keys =
        Rotary(by_head(linear(y, kKeyHeads * kHeadWidth)), positions);
    const Tensor values = by_head(linear(y, kKeyHeads * kHeadWidth));
    y = SwapAxes(Attention(queries, keys, values, {.causal = true}), 0, 1);
    x = x + linear(Reshape(y, x.shape()), kWidth);
    y = norm(x);
    const Tensor gate = Silu(linear(y, kHidden));
    x = x + linear(gate * linear(y, kHidden), kWidth);
  }
  const Tensor logits = Cast(linear(norm(x), kVocabulary), kF32);
  const Tensor loss =
      Mean(CrossEntropy(logits, b.Input("labels", {kI64, {length}})));
  b.Output("loss", AllReduce(loss, ReduceOp::kMean));
  const std::vector<Tensor> state = AdamWState(weights);
  AdamWUpdate(weights, Grad(loss, weights, {.data_parallel = true}), state);
  return std::move(b).Build();
}

}  // namespace
}  // namespace sluice::benchmarks

// NOLINTNEXTLINE(bugprone-exception-escape): from CLI11's set-up.
int main(int argc, char** argv) {
  using namespace sluice;  // NOLINT(google-build-using-namespace)
  CLI::App app("Plans the training of a Llama with 70 billion weights.");
  std::vector<int> counts = {64, 1024};
  int layers = 80;
  int64_t length = 2048;
  app.add_option("--replicas", counts)->capture_default_str();
  app.add_option("--layers", layers)->capture_default_str();
  app.add_option("--length", length, "Tokens for each replica")
      ->capture_default_str();
  std::string budget;
  app.add_option("--memory-budget", budget, "Of the arena, such as 32GiB");
  CLI11_PARSE(app, argc, argv);
  SessionOptions options = {.sharding = Sharding::kWeights};
  if (!budget.empty()) options.memory_budget = OrExit(ParseBytes(budget));
  cuda::ChipTarget h100(cuda::Chip(), /*allow_tf32=*/false);

  absl::PrintF(
      "| Replicas | Variables, GiB | Arena | Sent | Collectives | Relative "
      "time | Planning, s | Resident, MiB |\n");
  absl::PrintF("| --: | --: | --: | --: | --: | --: | --: | --: |\n");
  const auto gib = [](int64_t bytes) {
    return std::ldexp(static_cast<double>(bytes), -30);
  };
  for (const int count : counts) {
    const absl::Time start = absl::Now();
    options.replicas = count;
    const Program program =
        OrExit(benchmarks::LlamaTrainingStep(layers, length));
    const MemoryReport plan =
        OrExit(SessionFactory::Plan(program, options, {}, &h100)).memory;
    rusage usage = {};
    getrusage(RUSAGE_SELF, &usage);
    absl::PrintF("| %d | %.2f | %.1f | %.0f | %d | %.2f | %.1f | %d |\n", count,
                 gib(plan.variable_bytes), gib(plan.arena_bytes),
                 gib(plan.sent_bytes), plan.collectives, plan.relative_time(),
                 absl::ToDoubleSeconds(absl::Now() - start),
                 usage.ru_maxrss / 1024);
  }
}

// Trains a small convolutional net on handwritten digits.
//
// One run of the program is an epoch: a loop that receives a batch and sends
// its loss in every pass, and then a test on the held-out rows. The variables
// and the data decide all that happens, so a checkpoint resumes exactly.
//
// Under mpirun, each replica takes a share of every batch.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <limits>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "sluice/examples/command.h"
#include "sluice/examples/digits.h"
#include "sluice/sluice.h"

namespace {

using namespace sluice;  // NOLINT(google-build-using-namespace)
using digits::Digit;
using Tensors = std::vector<Tensor>;

constexpr int64_t kBatch = 32;

// The rows of a batch that each replica takes. The last may have blank ones.
int64_t ShareOf(const Replicas& replicas) {
  return (kBatch + replicas.count - 1) / replicas.count;
}

Array Images(absl::Span<const Digit> rows, int64_t count) {
  Array images = OrExit(Array::Zeros({kF32, {count, 1, 8, 8}}));
  float* next = images.mutable_values<float>().data();
  for (const Digit& row : rows) next = std::ranges::copy(row.pixels, next).out;
  return images;
}

Array Labels(absl::Span<const Digit> rows, int64_t count) {
  Array labels = OrExit(Array::Zeros({kI64, {count}}));
  labels.Fill(-1);  // The loss ignores such a row.
  std::ranges::transform(rows, labels.mutable_values<int64_t>().begin(),
                         &Digit::label);
  return labels;
}

// The weight and the bias of each layer. A weight's first axis is its outputs.
Tensors Weights(Builder& b) {
  std::mt19937 random;
  Tensors weights;
  for (const auto& [name, shape] : {std::pair("conv1", Shape{16, 1, 3, 3}),
                                    std::pair("conv2", Shape{32, 16, 3, 3}),
                                    std::pair("linear", Shape{10, 512})}) {
    Array start = OrExit(Array::Zeros({kF32, shape}));
    const int64_t inputs = start.element_count() / shape[0];
    std::normal_distribution<float> normal(0, 1 / std::sqrt(1.F * inputs));
    for (float& value : start.mutable_values<float>()) value = normal(random);
    weights.push_back(b.Variable(absl::StrCat(name, ".weight"), start));
    weights.push_back(b.Variable(absl::StrCat(name, ".bias"),
                                 Array::Zeros({kF32, {shape[0]}})));
  }
  return weights;
}

// This replica's rows of the whole batch's, so that any number of replicas
// drops the same.
Tensor DropoutFactors(Builder& b, const Replicas& replicas,
                      const Tensor& step) {
  const Tensor ones =
      b.Full({kF32, {replicas.count, ShareOf(replicas), 512}}, 1);
  return Take(Dropout(ones, 0.25, FoldIn(/*key=*/1, step)), b.ReplicaIndex());
}

Tensor Logits(Tensor x, const Tensors& w, const Operand& dropout = 1) {
  x = Relu(Conv(x, w[0], {.bias = w[1], .padding = {1}}));
  x = Relu(Conv(x, w[2], {.bias = w[3], .padding = {1}}));
  x = Reshape(MaxPool(x, {2, 2}), {-1, 512});
  return MatMul(x * dropout, SwapAxes(w[4], 0, 1)) + w[5];
}

absl::StatusOr<Program> BuildEpoch(int64_t batches, const Replicas& replicas,
                                   absl::Span<const Digit> held_out) {
  Builder b;
  const int64_t share = ShareOf(replicas);
  // [loop]
  Tensors weights = Weights(b);
  Tensors state = AdamWState(weights);
  Tensor step = b.Variable("step", Array::Scalar<int64_t>(0));
  Subgraph train = b.Subgraph(
      "train",
      [&](const Tensors& weights, const Tensors& state, Tensor step) {
        Tensor images = b.Receive("images", {kF32, {share, 1, 8, 8}});
        Tensor labels = b.Receive("labels", {kI64, {share}});
        Tensor logits =
            Logits(images, weights, DropoutFactors(b, replicas, step));
        Tensor loss =
            Sum(CrossEntropy(logits, labels)) * replicas.count / kBatch;
        b.Send("loss", AllReduce(loss, ReduceOp::kMean));
        Tensor rate = 0.01 / (1 + Cast(step, kF32) / 200);
        AdamWUpdate(weights, Grad(loss, weights, {.data_parallel = true}),
                    state, {.learning_rate = rate});
        step += 1;
      },
      ByRef(weights), ByRef(state), ByRef(step));
  Repeat(batches, {train, {weights, state, step}});
  // [/loop]
  b.Variable("epochs", Array::Scalar(0)) += 1;

  Tensor logits =
      Logits(b.Constant(Images(held_out, std::ssize(held_out))), weights);
  Tensor labels = b.Constant(Labels(held_out, std::ssize(held_out)));
  b.Output("right", Sum(Cast(Equal(ArgMax(logits, 1), labels), kI32)));
  return std::move(b).Build();
}

// Returns the mean loss, and how many held-out rows are then read rightly.
std::pair<double, int> RunEpoch(Session& session, const Replicas& replicas,
                                std::vector<Digit> rows, int epoch) {
  std::ranges::shuffle(rows, std::mt19937(epoch));
  const int64_t share = ShareOf(replicas);
  const int64_t first = std::min(replicas.index * share, kBatch);
  // [run]
  auto feed = [&](Array (*make)(absl::Span<const Digit>, int64_t)) {
    return [=, rest = absl::MakeConstSpan(rows)](Array& batch) mutable {
      batch = make(rest.first(kBatch).subspan(first, share), share);
      rest.remove_prefix(kBatch);
      return absl::OkStatus();
    };
  };
  double total = 0;
  auto add = [&](const Array& loss) {
    total += loss.values<float>()[0];
    return absl::OkStatus();
  };
  const Outputs outputs = OrExit(session.Run(
      {},
      {.input_streams = {{"images", feed(Images)}, {"labels", feed(Labels)}},
       .output_streams = {{"loss", add}}}));
  // [/run]
  const int64_t batches = std::ssize(rows) / kBatch;
  return {total / static_cast<double>(batches), outputs[0].values<int>()[0]};
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): from CLI11's set-up.
int main(int argc, char** argv) {
  CLI::App app("Trains a convolutional net on the UCI handwritten digits.");
  std::string path;
  std::filesystem::path checkpoint;
  int epochs = 15;
  app.add_option("CSV", path, "As examples/fetch_digits writes it")->required();
  app.add_option("--epochs", epochs, "In all, with those of the checkpoint")
      ->check(CLI::Range(1, std::numeric_limits<int>::max(), "POSITIVE"))
      ->capture_default_str();
  app.add_option("--checkpoint", checkpoint,
                 "Saved after every epoch, and resumed from if it exists");
  std::string shard = "none";
  app.add_option("--shard", shard, "Under mpirun: none, state or weights")
      ->capture_default_str();
  app.footer(
      "Example: train_digits digits.csv.gz --checkpoint net.safetensors");
  SessionOptions options = ParseFlags(app, argc, argv);
  options.sharding = OrExit(ParseSharding(shard));
  const Replicas replicas = OrExit(JoinReplicas());
  if (options.device == Device::Cuda())
    options.device = Device::Cuda(replicas.local_index);
  if (replicas.index > 0)
    std::cout.setstate(std::ios::failbit);  // One of them reports.

  std::vector<Digit> rows = OrExit(digits::ReadCsv(path));
  if (rows.size() < kBatch * 5 / 4) {
    OrExit(absl::InvalidArgumentError(absl::StrCat(
        path, " has ", rows.size(), " rows, but needs ", kBatch * 5 / 4)));
  }
  std::ranges::shuffle(rows, std::mt19937());
  const std::vector held_out(rows.end() - std::ssize(rows) / 5, rows.end());
  rows.resize(rows.size() - held_out.size());

  const Program program =
      OrExit(BuildEpoch(std::ssize(rows) / kBatch, replicas, held_out));
  Session session = OrExit(Session::Create(program, options));
  if (std::error_code error; std::filesystem::exists(checkpoint, error)) {
    OrExit(session.LoadCheckpoint(checkpoint));
  }
  const int done = OrExit(session.ReadVariable("epochs")).values<int>()[0];
  std::cout << absl::StrFormat(
      "%d rows to train on, %d held out; %d of %d epochs are done\n",
      rows.size(), held_out.size(), done, epochs);
  for (int epoch = done; epoch < epochs; ++epoch) {
    const auto [loss, right] = RunEpoch(session, replicas, rows, epoch);
    if (!checkpoint.empty()) OrExit(session.SaveCheckpoint(checkpoint));
    std::cout << absl::StrFormat(
                     "epoch %2d: loss %.6f, held-out accuracy %.1f%%\n",
                     epoch + 1, loss, 100.0 * right / std::ssize(held_out))
              << std::flush;
  }
}

// Sluice's side of training.py. Either command prints one JSON object.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "sluice/examples/command.h"
#include "sluice/examples/gpt2.h"
#include "sluice/sluice.h"
#include "sluice/tools/benchmarks/training_programs.h"

namespace sluice::benchmarks {
namespace {

double MillisecondsOf(auto work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const auto time = std::chrono::steady_clock::now() - start;
  return std::chrono::duration<double, std::milli>(time).count();
}

// Takes a step for each "tokens.N" and "labels.N" of
// FOLDER/batches.safetensors, from the weights that it leaves in
// FOLDER/start.safetensors. Under mpirun, each replica takes a share of the
// rows.
void Train(const std::filesystem::path& folder, TransformerSize size,
           const SessionOptions& options, const std::string& save) {
  auto batches = OrExit(LoadSafetensors(folder / "batches.safetensors"));
  const Replicas replicas = OrExit(JoinReplicas());
  const int64_t tokens = size.batch * size.sequence;
  size.batch /= replicas.count;
  for (auto& [name, batch] : batches) {
    const TensorType share = {kI64, {size.batch, size.sequence}};
    batch = OrExit(Array::FromBytes(
        share, batch.bytes().subspan(replicas.index * share.byte_size(),
                                     share.byte_size())));
  }
  const Program program =
      OrExit(TransformerTrainingStep(size, kF32, /*data_parallel=*/true));
  if (!save.empty()) OrExit(SaveProgram(program, save));
  Session session = OrExit(Session::Create(program, options));
  OrExit(session.SaveCheckpoint(folder / "start.safetensors"));
  std::vector<float> losses;
  std::vector<double> times;
  for (int i = 0; batches.contains(absl::StrCat("tokens.", i)); ++i) {
    const NamedArray inputs[] = {
        {"tokens", batches[absl::StrCat("tokens.", i)]},
        {"labels", batches[absl::StrCat("labels.", i)]}};
    times.push_back(MillisecondsOf([&] {
      losses.push_back(OrExit(session.Run(inputs))[0].values<float>()[0]);
    }));
  }
  if (replicas.index > 0) return;
  absl::PrintF(
      "{\"tokens\": %d, \"held\": %d, \"results\": [%s], \"ms\": [%s]}\n",
      tokens, session.memory().variable_bytes,
      absl::StrJoin(losses, ",",
                    [](std::string* out, float loss) {
                      absl::StrAppendFormat(out, "%.9g", loss);
                    }),
      absl::StrJoin(times, ","));
}

// Continues each "prompt.N" of FOLDER/prompts.safetensors to `length` tokens.
void Decode(const std::filesystem::path& folder, const std::string& path,
            int64_t length, const SessionOptions& options,
            const std::string& save) {
  const gpt2::Model model = OrExit(gpt2::Load(path));
  auto prompts = OrExit(LoadSafetensors(folder / "prompts.safetensors"));
  Session decoder =
      OrExit(Session::Create(gpt2::Decoder(model, length), options));
  if (!save.empty())
    OrExit(SaveProgram(OrExit(gpt2::BuildDecoder(model, 1, length)), save));
  std::vector<std::string> results;
  std::vector<double> times;
  for (int i = 0; prompts.contains(absl::StrCat("prompt.", i)); ++i) {
    const auto prompt = prompts[absl::StrCat("prompt.", i)].values<int64_t>();
    std::vector<int64_t> tokens;
    const auto generate = [&] {
      tokens = OrExit(
          gpt2::Generate(model, decoder, {prompt.begin(), prompt.end()}));
    };
    generate();  // To warm up, as the peer does.
    times.push_back(MillisecondsOf(generate));
    results.push_back(absl::StrCat("[", absl::StrJoin(tokens, ","), "]"));
  }
  absl::PrintF("{\"results\": [%s], \"ms\": [%s]}\n",
               absl::StrJoin(results, ","), absl::StrJoin(times, ","));
}

}  // namespace
}  // namespace sluice::benchmarks

// NOLINTNEXTLINE(bugprone-exception-escape): from CLI11's set-up.
int main(int argc, char** argv) {
  CLI::App app("Times a training step or decoding, for training.py.");
  app.require_subcommand(1)->fallthrough();
  std::string folder;
  app.add_option("--folder", folder)->required();
  std::string save;
  app.add_option("--save", save, "A file for the program, to trace it");

  sluice::benchmarks::TransformerSize size;
  CLI::App* train = app.add_subcommand("train");
  train->add_option("--layers", size.layers);
  train->add_option("--width", size.width);
  train->add_option("--heads", size.heads);
  train->add_option("--sequence", size.sequence);
  train->add_option("--batch", size.batch);
  train->add_option("--vocabulary", size.vocabulary);
  std::string shard = "none";
  train->add_option("--shard", shard);

  std::string model;
  int64_t length = 0;
  CLI::App* decode = app.add_subcommand("decode");
  decode->add_option("--model", model)->required();
  decode->add_option("--length", length)->required();

  sluice::SessionOptions options = ParseFlags(app, argc, argv);
  options.sharding = OrExit(sluice::ParseSharding(shard));
  if (train->parsed()) {
    sluice::benchmarks::Train(folder, size, options, save);
  } else {
    sluice::benchmarks::Decode(folder, model, length, options, save);
  }
}

// Sluice's side of memory.py. `write` saves a training step. `serve` opens a
// session, prints its figures, and runs it once for each line of its input.

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/str_format.h"
#include "sluice/examples/command.h"
#include "sluice/examples/gpt2.h"
#include "sluice/sluice.h"
#include "sluice/tools/benchmarks/training_programs.h"

namespace sluice::benchmarks {
namespace {

double SecondsOf(auto work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

// Beside the program go the weights that it starts from, for the peer.
void Write(const Program& program, const std::string& path) {
  OrExit(SaveProgram(program, path));
  std::map<std::string, Array> weights;
  for (const Graph::Data& variable : program.main().variables)
    weights[variable.name] = variable.array;
  OrExit(SaveSafetensors(weights, path + ".safetensors"));
}

// A line that is not empty names a file for the run's first output.
void Serve(const std::filesystem::path& path, const std::string& inputs_path,
           const SessionOptions& options) {
  const auto given = OrExit(LoadSafetensors(inputs_path));
  const Program program =
      OrExit(path.extension() == ".onnx" ? ImportOnnx(path, {.inputs = given})
                                         : LoadProgram(path));
  const double plan_seconds =
      SecondsOf([&] { OrExit(Session::PlanMemory(program, options)); });
  Session session = OrExit(Session::Create(program, options));
  const MemoryReport& memory = session.memory();
  absl::PrintF(
      "{\"arena\": %d, \"session\": %d, \"estimate\": %f, \"plan_seconds\": "
      "%f}\n",
      memory.arena_bytes, memory.session_bytes(), memory.relative_time(),
      plan_seconds);

  std::vector<BufferView> inputs;
  for (const NamedType& input : session.inputs())
    inputs.push_back(BufferView::Reading(given.at(input.name)));
  std::vector<Array> results;
  results.reserve(session.outputs().size());
  std::vector<BufferView> outputs;
  for (const NamedType& output : session.outputs()) {
    outputs.push_back(BufferView::Writing(
        results.emplace_back(OrExit(Array::Zeros(output.type)))));
  }
  for (std::string line;
       std::fflush(stdout) == 0 && std::getline(std::cin, line);) {
    const double seconds =
        SecondsOf([&] { OrExit(session.RunInto(inputs, outputs)); });
    if (!line.empty()) OrExit(SaveNpy(results[0], line));
    absl::PrintF("%f\n", seconds);
  }
}

}  // namespace
}  // namespace sluice::benchmarks

// NOLINTNEXTLINE(bugprone-exception-escape): from CLI11's set-up.
int main(int argc, char** argv) {
  using namespace sluice::benchmarks;  // NOLINT(google-build-using-namespace)
  CLI::App app("Runs programs under budgets, for memory.py.");
  app.require_subcommand(1)->fallthrough();
  std::string path;
  app.add_option("--program", path)->required();

  TransformerSize size;
  std::string pretrained;
  CLI::App* write = app.add_subcommand("write");
  write->add_option("--layers", size.layers);
  write->add_option("--width", size.width);
  write->add_option("--sequence", size.sequence);
  write->add_option("--batch", size.batch);
  write->add_option("--gpt2", pretrained,
                    "A model's folder, which decides the layers and the width");

  std::string inputs;
  sluice::SessionOptions budgets;
  CLI::App* serve = app.add_subcommand("serve");
  serve->add_option("--inputs", inputs, "A .safetensors file")->required();
  serve->add_option("--memory-budget", budgets.memory_budget);
  serve->add_option("--total-memory", budgets.total_memory);

  sluice::SessionOptions options = ParseFlags(app, argc, argv);
  options.memory_budget = budgets.memory_budget;
  options.total_memory = budgets.total_memory;
  if (serve->parsed()) {
    Serve(path, inputs, options);
  } else if (pretrained.empty()) {
    Write(OrExit(TransformerTrainingStep(size)), path);
  } else {
    const gpt2::Model model = OrExit(gpt2::Load(pretrained));
    size.layers = model.layers;
    size.heads = model.heads;
    size.width = model.weights.at("wte.weight").shape()[1];
    Write(OrExit(Gpt2TrainingStep(model.weights, size)), path);
  }
}

// Runs an ONNX model on the simulated GPU and on the CPU, and compares the two.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "sluice/backends/cuda/backend.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/session_factory.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/tests/backends/cuda/simulator/simulator.h"
#include "sluice/tools/benchmarks/training_programs.h"

namespace sluice::cuda {
namespace {

constexpr double kTolerance = 1e-4;

// The largest difference, relative to the largest element. NaN if there is one.
double Difference(const Array& actual, const Array& expected) {
  const Array got = actual.Cast(kF64).value();
  const Array want = expected.Cast(kF64).value();
  double error = 0;
  double scale = 0;
  for (int64_t i = 0; i < want.element_count(); ++i) {
    const double gap =
        std::abs(got.values<double>()[i] - want.values<double>()[i]);
    if (std::isnan(gap)) return gap;
    error = std::max(error, gap);
    scale = std::max(scale, std::abs(want.values<double>()[i]));
  }
  return error == 0 ? 0 : error / scale;
}

absl::Status Simulate(const std::string& file, const OnnxOptions& import) {
  SLUICE_ASSIGN_OR_RETURN(const Program program, ImportOnnx(file, import));
  // Zeros and ones are valid as tokens, masks and segments alike.
  const std::vector<NamedArray> inputs = benchmarks::RandomBatch(program, 2);
  SLUICE_ASSIGN_OR_RETURN(Session cpu, Session::Create(program));
  SLUICE_ASSIGN_OR_RETURN(const Outputs expected, cpu.Run(inputs));

  Simulator simulator;
  const SessionOptions options = {.device = Device::Cuda(),
                                  .cuda = {.cache_directory = ""}};
  SLUICE_ASSIGN_OR_RETURN(
      auto backend, OpenCudaBackend(0, options.cuda, simulator.toolkit()));
  SLUICE_ASSIGN_OR_RETURN(
      Session gpu,
      SessionFactory::Create(program, options, std::move(backend)));
  const absl::StatusOr<Outputs> actual = gpu.Run(inputs);
  const std::vector<std::string> violations = simulator.TakeViolations();
  if (!violations.empty()) return absl::InternalError(violations[0]);
  SLUICE_RETURN_IF_ERROR(actual.status());
  for (const auto& [name, array] : *actual) {
    const double difference = Difference(array, expected.Find(name).value());
    std::cout << Quoted(name) << " differs by " << difference << "\n";
    if (!(difference <= kTolerance))
      return absl::InternalError("that is too much");
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace sluice::cuda

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  CLI::App app("Compares a model on the simulated GPU with the CPU.");
  std::string file;
  std::vector<std::pair<std::string, int64_t>> dims;
  app.add_option("file", file, "An .onnx file")->required();
  app.add_option("--dim", dims, "NAME=N fixes a symbolic dimension")
      ->delimiter('=')
      ->allow_extra_args(false);
  CLI11_PARSE(app, argc, argv);
  const absl::Status status =
      sluice::cuda::Simulate(file, {.dims = {dims.begin(), dims.end()}});
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}

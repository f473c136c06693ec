// Times a transformer in bf16 and in f32, for narrow.py. Prints a JSON object
// on a line for inference, and one for training. Each list has bf16 first.

#include <chrono>
#include <cstdint>
#include <iostream>
#include <utility>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/status_macros.h"
#include "sluice/sluice.h"
#include "sluice/tools/benchmarks/training_programs.h"

namespace sluice::benchmarks {
namespace {

absl::Status Compare(decltype(TransformerInference)* build,
                     const SessionOptions& options, int rounds) {
  const TransformerSize size;
  std::vector<Session> sessions;
  std::vector<NamedArray> batch;
  std::vector<int64_t> bytes;
  for (const DType dtype : {kBF16, kF32}) {
    SLUICE_ASSIGN_OR_RETURN(const Program program, build(size, dtype));
    SLUICE_ASSIGN_OR_RETURN(Session session, Session::Create(program, options));
    batch = RandomBatch(program, size.vocabulary);
    bytes.push_back(session.memory().arena_bytes);
    sessions.push_back(std::move(session));
  }
  // They take turns, so that they meet the same noise.
  std::vector<double> seconds;
  for (int turn = 0; turn < 2 * rounds; ++turn) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    SLUICE_RETURN_IF_ERROR(sessions[turn % 2].Run(batch).status());
    seconds.push_back(
        std::chrono::duration<double>(Clock::now() - start).count());
  }
  absl::PrintF("{\"bytes\": [%s], \"seconds\": [%s]}\n",
               absl::StrJoin(bytes, ","), absl::StrJoin(seconds, ","));
  return absl::OkStatus();
}

}  // namespace
}  // namespace sluice::benchmarks

// NOLINTNEXTLINE(bugprone-exception-escape): from CLI11's set-up.
int main(int argc, char** argv) {
  namespace benchmarks = sluice::benchmarks;
  CLI::App app("Times a transformer in bf16 and in f32, for narrow.py.");
  sluice::SessionOptions options;
  int rounds = 1;
  app.add_option("--threads", options.threads);
  app.add_option("--rounds", rounds);
  CLI11_PARSE(app, argc, argv);
  absl::Status status =
      benchmarks::Compare(benchmarks::TransformerInference, options, rounds);
  const auto step = [](const benchmarks::TransformerSize& size,
                       sluice::DType dtype) {
    return benchmarks::TransformerTrainingStep(size, dtype);
  };
  status.Update(benchmarks::Compare(step, options, rounds));
  if (!status.ok()) std::cerr << "error: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}

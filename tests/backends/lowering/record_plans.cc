// Writes the plans of many programs as text, for the CPU and a described H100.
// Comparing two such folders shows what a change to lowering does.
//
// Usage: record_plans FOLDER [FILE...]
//
// The programs are seeded random ones, and each .onnx or .sluice FILE. Each is
// planned without a budget, and under two that need recomputation.

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/backends/cuda/chip_target.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/text.h"
#include "sluice/backends/session/session_factory.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/program_file.h"
#include "sluice/tests/conformance/budgets.h"
#include "sluice/tests/conformance/random_program.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<lowering::Plan> PlanOf(const Program& program, bool on_gpu,
                                      std::optional<int64_t> budget) {
  const SessionOptions options = {.threads = 2, .memory_budget = budget};
  const lowering::LowerOptions how = {.explain = true, .verify = true};
  if (!on_gpu) return SessionFactory::Plan(program, options, how);
  cuda::ChipTarget h100({}, /*allow_tf32=*/false);
  return SessionFactory::Plan(program, options, how, &h100);
}

std::string Summary(const MemoryReport& report) {
  return absl::StrCat("peak ", report.peak_bytes, " at ",
                      report.explanation->peak_step, ", lower bound ",
                      report.lower_bound_bytes, ", as created ",
                      report.creation_order_peak_bytes, ", recomputation ",
                      report.recomputation_cost, "\norder ",
                      absl::StrJoin(report.order, " "), "\n");
}

void Record(const Program& program, const fs::path& path) {
  for (const bool on_gpu : {false, true}) {
    std::ofstream file(path.native() + (on_gpu ? ".cuda.txt" : ".cpu.txt"));
    const auto record =
        [&](std::optional<int64_t> budget) -> absl::StatusOr<MemoryReport> {
      const absl::StatusOr<lowering::Plan> plan =
          PlanOf(program, on_gpu, budget);
      file << "== budget " << budget.value_or(-1) << ": " << plan.status()
           << "\n";
      SLUICE_RETURN_IF_ERROR(plan.status());
      file << Summary(plan->memory) << ToText(*plan);
      return plan->memory;
    };
    for (const int64_t budget : conformance::FallingBudgets(record, 2)) {
      record(budget).IgnoreError();  // It is in the file.
    }
  }
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) {
  using namespace sluice;  // NOLINT(google-build-using-namespace)
  if (argc < 2 || !fs::is_directory(argv[1])) {
    std::cerr << "usage: record_plans FOLDER [FILE...]\n";
    return 2;
  }
  const fs::path folder = argv[1];
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Record(conformance::RandomCase(seed).program,
           folder / absl::StrCat("random-", seed));
    if (seed >= 24) continue;
    Record(conformance::ThereAndBackCase(seed).program,
           folder / absl::StrCat("layers-", seed));
    Record(conformance::GradientCase(seed).program,
           folder / absl::StrCat("gradients-", seed));
  }
  for (int i = 2; i < argc; ++i) {
    const fs::path file = argv[i];
    const absl::StatusOr<Program> program =
        file.extension() == ".onnx" ? ImportOnnx(file) : LoadProgram(file);
    if (!program.ok()) {
      std::cerr << program.status().message() << "\n";
      return 1;
    }
    Record(*program, folder / file.filename());
  }
}

// Compiles every kernel of a model for sm_80 and sm_90. It needs no GPU.

#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "sluice/backends/cuda/kernels/compiler/compiler.h"
#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/ir/program.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/program_file.h"
#include "sluice/tests/backends/cuda/kernels/program_kernels.h"

namespace sluice::cuda {
namespace {

namespace fs = std::filesystem;

absl::Status CompileModel(const fs::path& file, const OnnxOptions& options,
                          const fs::path& dump) {
  SLUICE_ASSIGN_OR_RETURN(const Program program, file.extension() == ".onnx"
                                                     ? ImportOnnx(file, options)
                                                     : LoadProgram(file));
  SLUICE_ASSIGN_OR_RETURN(const std::vector<Kernel> kernels,
                          KernelsOf(program));
  SLUICE_ASSIGN_OR_RETURN(const Nvrtc* nvrtc, OpenNvrtc());
  if (!dump.empty()) {
    for (const Kernel& kernel : kernels) {
      std::ofstream(dump / (kernel.name + ".cu")) << ModuleSource({kernel});
    }
  }
  for (int architecture : {80, 90}) {
    const absl::Time start = absl::Now();
    SLUICE_ASSIGN_OR_RETURN(
        const std::vector<CompiledModule> modules,
        CompileKernels(*nvrtc, kernels, {.architecture = architecture}));
    size_t distinct = 0;
    for (size_t i = 0; i < modules.size(); ++i) {
      distinct += modules[i].kernel_names.size();
      if (dump.empty()) continue;
      std::ofstream(dump / absl::StrCat("sm_", architecture, "_", i, ".cubin"))
          << modules[i].image;
    }
    std::cout << "sm_" << architecture << ": " << distinct << " kernels for "
              << kernels.size() << " launches in "
              << absl::ToInt64Milliseconds(absl::Now() - start) << " ms\n";
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace sluice::cuda

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  CLI::App app("Compiles every kernel of a model for sm_80 and sm_90.");
  std::string file;
  std::string dump;
  std::vector<std::pair<std::string, int64_t>> dims;
  app.add_option("file", file, "A .sluice, .txtpb, .json or .onnx file")
      ->required();
  app.add_option("--dim", dims, "NAME=N fixes a symbolic ONNX dimension")
      ->delimiter('=')
      ->allow_extra_args(false);
  app.add_option("--dump", dump, "A folder for the sources and the cubins")
      ->check(CLI::ExistingDirectory);
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = sluice::cuda::CompileModel(
      file, {.dims = {dims.begin(), dims.end()}}, dump);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}

// Sets up the runtime, and then goes through the rest of the API.

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "sluice/sluice.h"
#include "tests/api/check.h"

namespace api {
namespace {

void UseRuntime() {
  Require(GpuIds("1, 2") == GpuIds({1, 2}));
  Require(GpuIds(std::string("3")).ids() == std::vector{3});
  Require(!GpuIds("one").status().ok());
  Require(!InitializeRuntime({.gpu_memory_limit = 2}).ok());
  Require(!InitializedRuntime().has_value());

  const RuntimeOptions options = {.gpus = -1, .allow_parallel_threads = true};
  RequireOk(InitializeRuntime(options));
  Require(InitializedRuntime() == options);
  Require(Device::Default() == Device::Cpu());

  const Device gpu = Device::Parse("cuda:1").value();
  Require(gpu == Device::Cuda(1) && gpu.ToString() == "cuda:1");
  Require(gpu.kind() == Device::Kind::kCuda && gpu.index() == 1);
  Require(Device::Cpu().kind() == Device::Kind::kCpu);
}

}  // namespace
}  // namespace api

// NOLINTNEXTLINE(bugprone-exception-escape): from == on std::variant.
int main() {
  std::string folder = std::filesystem::temp_directory_path() / "api-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return 1;
  api::UseRuntime();
  api::UseOps();
  api::UseBuilder();
  api::UseSessions();
  api::UseTraining(folder);
  api::UseFiles(folder);
  std::filesystem::remove_all(folder);
  return api::ExitCode();
}

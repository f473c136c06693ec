// The command that lists the devices, and checks the GPUs against the CPU.

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "sluice/backends/cuda/driver/probe.h"
#include "sluice/backends/session.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/program.h"
#include "sluice/tools/cli/commands.h"
#include "sluice/tools/cli/device_check.h"
#include "sluice/tools/cli/json.h"
#include "sluice/tools/cli/text.h"

namespace sluice::cli {
namespace {

struct Report {
  Json devices = Json::array();
  std::string text;
  std::string failures;
};

void AddGpu(const cuda::GpuInfo& gpu, bool check, Report& report) {
  const Device device = Device::Cuda(gpu.index);
  const std::string capability =
      absl::StrCat(gpu.architecture / 10, ".", gpu.architecture % 10);
  const absl::Status supported = gpu.CheckSupported();
  Json& entry =
      report.devices.emplace_back(Json{{"device", device.ToString()},
                                       {"usable", supported.ok()},
                                       {"name", gpu.name},
                                       {"compute_capability", capability},
                                       {"memory_bytes", gpu.memory_bytes}});
  report.text += Row(
      device.ToString(),
      supported.ok()
          ? absl::StrFormat("%s, compute capability %s, %d multiprocessors, %s",
                            gpu.name, capability, gpu.multiprocessors,
                            FormatBytes(gpu.memory_bytes))
          : absl::StrCat("unusable: ", supported.message()));
  if (!check || !supported.ok()) return;

  for (const auto& [name, status] : CompareWithCpu([&](const Program& program) {
         return Session::Create(program, {.device = device});
       })) {
    if (status.ok()) {
      entry["checks_passed"].push_back(name);
      report.text += Row("", absl::StrCat(name, ": matches the CPU"));
    } else {
      absl::StrAppend(&report.failures, "\n  ", device, ", ", name, ": ",
                      status.message());
    }
  }
}

}  // namespace

absl::StatusOr<std::string> DevicesCommand(const Flags& flags) {
  Report report;
  report.devices.push_back({{"device", "cpu"}, {"usable", true}});
  report.text = Row("cpu", "usable");
  Json json = {{"default", Device::Default().ToString()}};

  const absl::StatusOr<std::vector<cuda::GpuInfo>> gpus = cuda::ProbeGpus();
  if (gpus.ok()) {
    for (const cuda::GpuInfo& gpu : *gpus) AddGpu(gpu, flags.check, report);
  } else {
    json["cuda_error"] = gpus.status().message();
    report.text +=
        Row("cuda", absl::StrCat("unusable: ", gpus.status().message()));
    if (flags.check) report.text += Row("check", "skipped: there is no GPU");
  }
  if (!report.failures.empty()) {
    return FailedPrecondition("the check failed:", report.failures);
  }
  json["devices"] = std::move(report.devices);
  return flags.json ? Dump(json) : report.text;
}

}  // namespace sluice::cli

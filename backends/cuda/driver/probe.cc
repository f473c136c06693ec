#include "sluice/backends/cuda/driver/probe.h"

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/driver/driver.h"
#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

constexpr int kMinArchitecture = 75;

absl::StatusOr<GpuInfo> Describe(const Driver& driver, int index) {
  CUdevice device = 0;
  SLUICE_RETURN_IF_ERROR(driver.DeviceGet(&device, index));
  std::array<char, 256> name = {};
  SLUICE_RETURN_IF_ERROR(
      driver.DeviceGetName(name.data(), int{name.size() - 1}, device));
  size_t bytes = 0;
  SLUICE_RETURN_IF_ERROR(driver.DeviceTotalMem(&bytes, device));

  absl::Status status;
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    status.Update(driver.DeviceGetAttribute(&value, which, device));
    return value;
  };
  GpuInfo info = {
      .index = index,
      .name = name.data(),
      .architecture =
          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .threads_per_multiprocessor =
          attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
      .memory_bytes = static_cast<int64_t>(bytes),
      .has_watchdog = attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT) != 0};
  SLUICE_RETURN_IF_ERROR(status);
  return info;
}

}  // namespace

absl::Status GpuInfo::CheckSupported() const {
  if (architecture >= kMinArchitecture) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "cuda:", index, " (", name, ") has compute capability ",
      architecture / 10, ".", architecture % 10, ", but 7.5 is needed"));
}

absl::StatusOr<std::vector<GpuInfo>> ListGpus(const Driver& driver) {
  int count = 0;
  SLUICE_RETURN_IF_ERROR(driver.DeviceGetCount(&count));
  if (count == 0) {
    return absl::UnavailableError("the NVIDIA driver finds no GPU");
  }
  std::vector<GpuInfo> gpus(count);
  for (int index = 0; index < count; ++index) {
    SLUICE_ASSIGN_OR_RETURN(gpus[index], Describe(driver, index));
  }
  return gpus;
}

absl::StatusOr<std::vector<GpuInfo>> ProbeGpus() {
  SLUICE_ASSIGN_OR_RETURN(const Driver* driver, OpenDriver());
  SLUICE_RETURN_IF_ERROR(OpenNvrtc().status());
  return ListGpus(*driver);
}

}  // namespace sluice::cuda

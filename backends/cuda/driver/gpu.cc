#include "sluice/backends/cuda/driver/gpu.h"

#include <cuda.h>

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/log/log.h"
#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/driver/driver.h"
#include "sluice/backends/cuda/driver/probe.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {

void LogIfFailed(const absl::Status& status) {
  // At exit the driver may go first, and takes everything with it.
  if (status.ok() || absl::IsCancelled(status)) return;
  LOG(WARNING) << "while releasing a CUDA resource: " << status.message();
}

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::Open(const Driver& driver,
                                               int index) {
  SLUICE_ASSIGN_OR_RETURN(const std::vector<GpuInfo> gpus, ListGpus(driver));
  if (index < 0 || index >= gpus.size()) {
    return absl::UnavailableError(
        absl::StrCat("there is no cuda:", index, ": the driver finds ",
                     gpus.size(), gpus.size() == 1 ? " GPU" : " GPUs"));
  }
  SLUICE_RETURN_IF_ERROR(gpus[index].CheckSupported());
  CUdevice device = 0;
  SLUICE_RETURN_IF_ERROR(driver.DeviceGet(&device, index));
  CUcontext context = nullptr;
  SLUICE_RETURN_IF_ERROR(driver.DevicePrimaryCtxRetain(&context, device));
  return absl::WrapUnique(new Gpu(driver, gpus[index], context));
}

absl::Status Gpu::Enter(absl::FunctionRef<absl::Status()> work) const {
  SLUICE_RETURN_IF_ERROR(driver_.CtxPushCurrent(context_));
  absl::Status status = work();
  CUcontext popped = nullptr;
  status.Update(driver_.CtxPopCurrent(&popped));
  return status;
}

absl::StatusOr<Owned<CUstream>> Gpu::CreateStream(CUstream_flags flags) const {
  CUstream stream = nullptr;
  SLUICE_RETURN_IF_ERROR(driver_.StreamCreate(&stream, flags));
  return Own(stream,
             [this](CUstream owned) { return driver_.StreamDestroy(owned); });
}

Owned<CUgraph> Gpu::OwnGraph(CUgraph graph) const {
  return Own(graph,
             [this](CUgraph owned) { return driver_.GraphDestroy(owned); });
}

}  // namespace sluice::cuda

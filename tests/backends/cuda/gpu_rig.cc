// The tests run on the machine's first GPU, and are skipped if it has none.

#include <cuda.h>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/driver/probe.h"
#include "sluice/backends/cuda/toolkit.h"
#include "sluice/backends/session/shared_library.h"
#include "sluice/ir/status_macros.h"
#include "sluice/tests/backends/cuda/rig.h"

namespace sluice::cuda {

absl::StatusOr<Rig> SetUpRig() {
  SLUICE_ASSIGN_OR_RETURN(const auto gpus, ProbeGpus());
  SLUICE_RETURN_IF_ERROR(gpus[0].CheckSupported());
  SLUICE_ASSIGN_OR_RETURN(SharedLibrary driver,
                          SharedLibrary::Open("the driver", "libcuda.so.1"));
  CUresult (*synchronize)() = nullptr;
  driver.Bind("cuCtxSynchronize", synchronize);
  SLUICE_RETURN_IF_ERROR(driver.status());
  return Rig{.toolkit = InstalledToolkit(),
             .cache_directory = testing::TempDir() + "/sluice-kernels",
             .wait_for_device = [synchronize] {
               return synchronize() == CUDA_SUCCESS;
             }};
}

void TearDownRig(Rig& /*rig*/) {}

}  // namespace sluice::cuda

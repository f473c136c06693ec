#include "sluice/backends/cuda/libraries/trial.h"

#include <cuda.h>

#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/gpu.h"
#include "sluice/backends/cuda/libraries/capture.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/cuda/memory.h"
#include "sluice/backends/lowering/plan.h"
#include "sluice/backends/lowering/view.h"

namespace sluice::cuda {
namespace {

// Far apart, and no better aligned than the real ones are known to be.
LibraryPointers StandIns(const lowering::LibraryStep& step) {
  CUdeviceptr base = 0;
  const auto next = [&base](lowering::Address address) -> CUdeviceptr {
    base += CUdeviceptr{1} << 40;
    return base + AlignmentAt(address.offset);
  };
  LibraryPointers pointers = {.input = next(step.input.address),
                              .weights = next(step.weights.address),
                              .output = next(step.output.address)};
  if (step.epilogue.bias) pointers.bias = next(*step.epilogue.bias);
  if (step.epilogue.residual) pointers.residual = next(*step.epilogue.residual);
  return pointers;
}

}  // namespace

absl::StatusOr<bool> PassesTrial(const Gpu& gpu, Algorithm& algorithm,
                                 const lowering::LibraryStep& step) {
  // This is real, since libraries clear it with a memset, whose address the
  // driver may check even in a capture.
  const absl::StatusOr<DeviceMemory> workspace =
      Allocate(gpu, algorithm.workspace_bytes());
  if (!workspace.ok()) return true;
  LibraryPointers pointers = StandIns(step);
  pointers.workspace = ToDevicePointer(workspace->get());

  const absl::StatusOr<Recording> recording = Capture(gpu, algorithm, pointers);
  if (!recording.ok() || recording->answer.ok()) return true;
  const absl::Status& answer = recording->answer;
  // These say nothing about the algorithm.
  if (absl::IsResourceExhausted(answer) || absl::IsUnavailable(answer)) {
    return answer;
  }
  if (!absl::IsUnimplemented(answer)) {
    LOG(WARNING) << "an algorithm fails its trial, and is passed over: "
                 << answer.message();
  }
  return false;
}

}  // namespace sluice::cuda

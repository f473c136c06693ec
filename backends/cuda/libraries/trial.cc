#include "sluice/backends/cuda/libraries/trial.h"

#include <cuda.h>

#include <array>
#include <cstdint>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/libraries/capture.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

constexpr CUdeviceptr kStandInGap = CUdeviceptr{1} << 40;

// Far apart, and no better aligned than the real ones are known to be.
LibraryPointers StandIns(const lowering::LibraryStep& step) {
  CUdeviceptr base = 0;
  const auto next = [&base](lowering::Address address) -> CUdeviceptr {
    base += kStandInGap;
    return base + AlignmentAt(address.offset);
  };
  LibraryPointers pointers = {.input = next(step.input.address),
                              .weights = next(step.weights.address),
                              .output = next(step.output.address)};
  if (step.epilogue.bias) pointers.bias = next(*step.epilogue.bias);
  if (step.epilogue.residual) pointers.residual = next(*step.epilogue.residual);
  return pointers;
}

int64_t BytesSpanned(const lowering::View& view) {
  int64_t elements = 1;
  for (int axis = 0; axis < view.rank(); ++axis) {
    elements += (view.shape[axis] - 1) * view.strides[axis];
  }
  return elements * ByteSize(view.dtype);
}

// Moves the stand-ins into new device memory, which is returned.
absl::StatusOr<DeviceMemory> MakeReal(const Gpu& gpu,
                                      const lowering::LibraryStep& step,
                                      LibraryPointers& pointers) {
  const std::array<std::pair<CUdeviceptr*, const lowering::View*>, 5> operands =
      {{{&pointers.input, &step.input},
        {&pointers.weights, &step.weights},
        {&pointers.output, &step.output},
        {&pointers.bias, &step.output},
        {&pointers.residual, &step.output}}};
  int64_t end = 0;
  for (const auto& [pointer, view] : operands) {
    if (*pointer == 0) continue;
    *pointer = end + *pointer % kStandInGap;
    end += (BytesSpanned(*view) / kBufferAlignment + 2) * kBufferAlignment;
  }
  SLUICE_ASSIGN_OR_RETURN(DeviceMemory memory, Allocate(gpu, end));
  for (const auto& [pointer, view] : operands) {
    if (*pointer != 0) *pointer += ToDevicePointer(memory.get());
  }
  return memory;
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

  absl::StatusOr<Recording> recording = Capture(gpu, algorithm, pointers);
  if (recording.ok() && !recording->answer.ok() &&
      !absl::IsUnimplemented(recording->answer)) {
    // It may be the stand-ins that were refused.
    const absl::StatusOr<DeviceMemory> operands = MakeReal(gpu, step, pointers);
    if (!operands.ok()) return true;
    recording = Capture(gpu, algorithm, pointers);
  }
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

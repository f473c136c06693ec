#include "sluice/backends/cuda/libraries/trial.h"

#include <cuda.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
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
LibraryPointers StandIns(absl::Span<const TrialOperand> operands) {
  LibraryPointers pointers;
  CUdeviceptr base = 0;
  for (const auto& [pointer, view] : operands) {
    base += kStandInGap;
    pointers.*pointer = base + AlignmentAt(view.address.offset);
  }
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
                                      absl::Span<const TrialOperand> operands,
                                      LibraryPointers& pointers) {
  int64_t end = 0;
  for (const auto& [pointer, view] : operands) {
    pointers.*pointer = end + pointers.*pointer % kStandInGap;
    end += (BytesSpanned(view) / kBufferAlignment + 2) * kBufferAlignment;
  }
  SLUICE_ASSIGN_OR_RETURN(DeviceMemory memory, Allocate(gpu, end));
  for (const TrialOperand& operand : operands) {
    pointers.*operand.pointer += ToDevicePointer(memory.get());
  }
  return memory;
}

}  // namespace

std::vector<TrialOperand> TrialOperands(const lowering::LibraryStep& step) {
  std::vector<TrialOperand> operands = {
      {&LibraryPointers::input, step.input},
      {&LibraryPointers::weights, step.weights},
      {&LibraryPointers::output, step.output}};
  for (const auto& [pointer, address] :
       {std::pair(&LibraryPointers::bias, step.epilogue.bias),
        {&LibraryPointers::residual, step.epilogue.residual}}) {
    if (!address) continue;
    operands.push_back({pointer, step.output});
    operands.back().view.address = *address;
  }
  return operands;
}

absl::StatusOr<bool> PassesTrial(const Gpu& gpu, Algorithm& algorithm,
                                 absl::Span<const TrialOperand> operands) {
  // This is real, since libraries clear it with a memset, whose address the
  // driver may check even in a capture.
  const absl::StatusOr<DeviceMemory> workspace =
      Allocate(gpu, algorithm.workspace_bytes());
  if (!workspace.ok()) return true;
  LibraryPointers pointers = StandIns(operands);
  pointers.workspace = ToDevicePointer(workspace->get());

  absl::StatusOr<Recording> recording = Capture(gpu, algorithm, pointers);
  if (recording.ok() && !recording->answer.ok() &&
      !absl::IsUnimplemented(recording->answer)) {
    // It may be the stand-ins that were refused.
    const absl::StatusOr<DeviceMemory> memory =
        MakeReal(gpu, operands, pointers);
    if (!memory.ok()) return true;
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

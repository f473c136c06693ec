// The kernels that steer conditional graph nodes and talk to the host. All but
// the copy are launched as one thread. Every parameter has 8 bytes, and a
// handle is a CUgraphConditionalHandle.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_CONTROL_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_CONTROL_H_

#include <cstddef>
#include <cstdint>

#include "sluice/backends/cuda/kernels/kernel.h"

namespace sluice::cuda {

// The 32-bit words at the start of a mailbox. Both sides reach them only by
// atomic loads and stores, which mapped memory supports on any bus.
namespace mail {

// The number of the device's request, until the host answers.
inline constexpr int kRequest = 0;
inline constexpr uint32_t kGranted = 0;
inline constexpr uint32_t kRefused = UINT32_MAX;
// From the host: loops of a level below this must stop.
inline constexpr int kStop = 1;
inline constexpr uint32_t kAbandoned = UINT32_MAX;  // No answer will come.
// From the device, one for each level: a loop has left out a pass.
inline constexpr int kStopped = 2;
inline constexpr int kWordCount = 4;

}  // namespace mail

// (handle, const uint8_t* condition). Runs before an IF node.
Kernel BranchKernel();

// (handle, const int32_t* index). Runs before a SWITCH node with these bodies.
Kernel SwitchKernel(size_t branches);

// What a loop's test is for. It runs before the WHILE node, and last in its
// body.
struct LoopTest {
  bool is_first = false;
  bool has_condition = false;
  bool has_limit = false;
  bool has_feeds = false;
};

// (handle, const uint8_t* condition, int64_t* trips, int64_t max_trips,
// const uint32_t* watched, uint32_t* mailbox, level, request). Sets the handle
// to whether another pass is due and allowed. `watched` is in device memory,
// and spares the read across the bus in runs that nothing can stop.
Kernel LoopTestKernel(const LoopTest& test);

// (handle, int64_t* slice, int64_t count). The same for a loop over slices,
// which never asks the host.
Kernel SliceTestKernel(bool is_first);

// (int64_t* slice, int64_t number). Takes the test's place on a stream.
Kernel NumberKernel();

// (uint32_t* mailbox, request). Ends when the host has answered.
Kernel AskKernel();

// (void* to, const void* from, bytes), on any number of blocks.
inline constexpr int kCopyThreads = 256;
inline constexpr int kCopyWidth = 16;  // The bytes that a thread moves at once.
Kernel CopyKernel();

// No parameters. Pads a body that would be empty.
Kernel NoOpKernel();

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_CONTROL_H_

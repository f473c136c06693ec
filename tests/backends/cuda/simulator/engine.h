// The device at work while the host goes on, and the memory that they share.
//
// A stream that is queried runs on a thread of its own, but only while the
// query lasts: it pauses whenever a kernel looks at the host. So the two sides
// really interleave, and in the same way every time.
//
// Mapped memory is as weak as the memory model allows. The device has a copy of
// its own, which learns of the host's plain writes only at a launch or an
// acquire, and publishes its own only at a release or when its work ends.

#ifndef SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_ENGINE_H_
#define SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_ENGINE_H_

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "sluice/tests/backends/cuda/shim/shim.h"

namespace sluice::cuda::simulation {

// The driver's functions of the same names with "cu" before them.
CUresult StreamQuery(CUstream handle);
CUresult StreamSynchronize(CUstream handle);

// Whether the bytes lie within the device's view of one mapped allocation.
bool IsMapped(const void* address, size_t bytes);

// As HostLaunch::reach_host. `idle_loads` belongs to the kernel, and starts at
// 0.
std::optional<uint32_t> ReachHost(const HostAccess& access, int& idle_loads);

}  // namespace sluice::cuda::simulation

#endif  // SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_ENGINE_H_

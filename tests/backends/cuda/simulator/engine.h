// The device at work while the host goes on, and the memory that they share.
//
// The device runs one stream at a time, on the thread that waits for it. Other
// threads' calls get in whenever a kernel looks at the host.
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

#include "absl/time/time.h"
#include "sluice/tests/backends/cuda/shim/shim.h"

namespace sluice::cuda::simulation {

// The driver's functions of the same names with "cu" before them.
CUresult CtxSynchronize();
CUresult StreamSynchronize(CUstream handle);

// What loading a module does: waits until no stream is running, and holds up
// every other call meanwhile.
void AwaitIdleDevice();

// Whether the bytes lie within the device's view of one mapped allocation.
bool IsMapped(const void* address, size_t bytes);

// As HostLaunch::reach_host, for a kernel that began at `start`.
std::optional<uint32_t> ReachHost(const HostAccess& access, absl::Time start);

}  // namespace sluice::cuda::simulation

#endif  // SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_ENGINE_H_

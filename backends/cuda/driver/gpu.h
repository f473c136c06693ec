// One GPU, and the ownership of what the driver makes on it.
//
// Work goes to the device's primary context, which the CUDA runtime and other
// libraries in the process share. Like theirs, the reference to it lasts until
// the process ends. A Gpu must outlive all that it owns.

#ifndef SLUICE_BACKENDS_CUDA_DRIVER_GPU_H_
#define SLUICE_BACKENDS_CUDA_DRIVER_GPU_H_

#include <cuda.h>

#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/cuda/driver/driver.h"
#include "sluice/backends/cuda/driver/probe.h"

namespace sluice::cuda {

// A handle of the driver or of a library, which is destroyed with this.
template <typename Handle>
using Owned =
    std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

// For the result of a clean-up, which has nobody to return it to.
void LogIfFailed(const absl::Status& status);

class Gpu {
 public:
  static absl::StatusOr<std::unique_ptr<Gpu>> Open(const Driver& driver,
                                                   int index);

  const Driver& driver() const { return driver_; }
  const GpuInfo& info() const { return info_; }
  CUcontext context() const { return context_; }

  // Runs `work` with the context current, then restores the thread's own. All
  // else in this folder that reaches the device expects to be inside this.
  absl::Status Enter(absl::FunctionRef<absl::Status()> work) const;

  // `destroy` returns a status, and is called inside Enter.
  template <typename Handle>
  Owned<Handle> Own(Handle handle, auto destroy) const {
    return {handle, [this, destroy](Handle owned) {
              LogIfFailed(Enter([&] { return destroy(owned); }));
            }};
  }

  absl::StatusOr<Owned<CUstream>> CreateStream(CUstream_flags flags) const;
  Owned<CUgraph> OwnGraph(CUgraph graph) const;

 private:
  Gpu(const Driver& driver, GpuInfo info, CUcontext context)
      : driver_(driver), info_(std::move(info)), context_(context) {}

  const Driver& driver_;
  GpuInfo info_;
  CUcontext context_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_DRIVER_GPU_H_

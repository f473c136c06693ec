// A library's handles: one for each GPU, which all sessions share.
//
// None is ever destroyed. That would wait for the whole device, and so break
// any capture on another thread.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_HANDLES_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_HANDLES_H_

#include <map>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {

template <typename Handle>
struct SharedHandle {
  Handle handle = nullptr;
  std::mutex mutex;  // For a library whose handle serves one thread at a time.
};

template <typename Handle>
class Handles {
 public:
  // Calls `create` unless that has succeeded for this GPU before.
  absl::StatusOr<SharedHandle<Handle>*> For(
      int gpu_index, absl::FunctionRef<absl::Status(Handle*)> create) {
    const std::scoped_lock lock(mutex_);
    if (!by_gpu_.contains(gpu_index)) {
      Handle handle = nullptr;
      SLUICE_RETURN_IF_ERROR(create(&handle));
      by_gpu_[gpu_index].handle = handle;
    }
    return &by_gpu_[gpu_index];
  }

 private:
  std::mutex mutex_;
  std::map<int, SharedHandle<Handle>> by_gpu_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_HANDLES_H_

#include "sluice/backends/cuda/libraries/cudnn.h"

#include <cudnn_graph.h>

#include <array>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/session/shared_library.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

absl::StatusOr<Cudnn> LoadCudnn() {
  SLUICE_ASSIGN_OR_RETURN(SharedLibrary library,
                          SharedLibrary::Open("cuDNN 9", "libcudnn.so.9"));
  Cudnn api;
#define SLUICE_BIND(name) library.Bind("cudnn" #name, api.table.name);
  SLUICE_CUDNN_FUNCTIONS(SLUICE_BIND)
  SLUICE_BIND(GetErrorString)
  SLUICE_BIND(GetLastErrorString)
#undef SLUICE_BIND
  SLUICE_RETURN_IF_ERROR(library.status());
  return api;
}

absl::StatusCode CodeOfDnnResult(cudnnStatus_t result) {
  // A broken installation must not pass for a shape that cuDNN cannot do.
  if (result == CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE ||
      result == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED ||
      result == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH) {
    return absl::StatusCode::kUnavailable;
  }
  if (result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
    return absl::StatusCode::kResourceExhausted;
  }
  switch (CUDNN_STATUS_CATEGORY(result)) {
    case CUDNN_STATUS_NOT_SUPPORTED:
      return absl::StatusCode::kUnimplemented;
    case CUDNN_STATUS_BAD_PARAM:
      return absl::StatusCode::kInvalidArgument;
    default:
      return absl::StatusCode::kInternal;
  }
}

}  // namespace

absl::Status Cudnn::Check(const char* function, cudnnStatus_t result) const {
  if (result == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  std::array<char, 512> reason = {};
  table.GetLastErrorString(reason.data(), reason.size() - 1);
  return {CodeOfDnnResult(result),
          absl::StrCat(function, " failed with ", table.GetErrorString(result),
                       reason[0] != 0 ? ": " : "", reason.data())};
}

absl::StatusOr<const Cudnn*> OpenCudnn() {
  static const absl::NoDestructor<absl::StatusOr<Cudnn>> api(LoadCudnn());
  SLUICE_RETURN_IF_ERROR(api->status());
  return &**api;
}

}  // namespace sluice::cuda

#include "sluice/backends/cuda/libraries/cublas_lt.h"

#include <cublasLt.h>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/session/shared_library.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

absl::StatusOr<CublasLt> LoadCublasLt() {
  SLUICE_ASSIGN_OR_RETURN(
      SharedLibrary library,
      SharedLibrary::Open("cuBLASLt 13", "libcublasLt.so.13"));
  CublasLt api;
#define SLUICE_BIND(name) library.Bind("cublasLt" #name, api.table.name);
  SLUICE_CUBLAS_LT_FUNCTIONS(SLUICE_BIND)
  SLUICE_BIND(GetStatusName)
#undef SLUICE_BIND
  SLUICE_RETURN_IF_ERROR(library.status());
  return api;
}

absl::StatusCode CodeOfBlasResult(cublasStatus_t result) {
  switch (result) {
    case CUBLAS_STATUS_NOT_SUPPORTED:
    case CUBLAS_STATUS_ARCH_MISMATCH:
      return absl::StatusCode::kUnimplemented;
    case CUBLAS_STATUS_INVALID_VALUE:
      return absl::StatusCode::kInvalidArgument;
    case CUBLAS_STATUS_ALLOC_FAILED:
      return absl::StatusCode::kResourceExhausted;
    default:
      return absl::StatusCode::kInternal;
  }
}

}  // namespace

absl::Status CublasLt::Check(const char* function,
                             cublasStatus_t result) const {
  if (result == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return {CodeOfBlasResult(result),
          absl::StrCat(function, " failed with ", table.GetStatusName(result))};
}

absl::StatusOr<const CublasLt*> OpenCublasLt() {
  static const absl::NoDestructor<absl::StatusOr<CublasLt>> api(LoadCublasLt());
  SLUICE_RETURN_IF_ERROR(api->status());
  return &**api;
}

}  // namespace sluice::cuda

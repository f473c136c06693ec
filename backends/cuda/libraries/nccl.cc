#include "sluice/backends/cuda/libraries/nccl.h"

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/session/shared_library.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

absl::StatusOr<Nccl> LoadNccl() {
  SLUICE_ASSIGN_OR_RETURN(SharedLibrary library,
                          SharedLibrary::Open("NCCL 2", "libnccl.so.2"));
  Nccl api;
#define SLUICE_BIND(name, ...) library.Bind("nccl" #name, api.table.name);
  SLUICE_NCCL_FUNCTIONS(SLUICE_BIND)
  SLUICE_BIND(GetErrorString)
#undef SLUICE_BIND
  SLUICE_RETURN_IF_ERROR(library.status());
  return api;
}

}  // namespace

absl::Status Nccl::Check(const char* function, int result) const {
  if (result == 0) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat(function, " failed: ", table.GetErrorString(result)));
}

absl::StatusOr<const Nccl*> OpenNccl() {
  static const absl::NoDestructor<absl::StatusOr<Nccl>> api(LoadNccl());
  SLUICE_RETURN_IF_ERROR(api->status());
  return &**api;
}

}  // namespace sluice::cuda

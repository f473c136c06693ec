#include "sluice/backends/cuda/driver/driver.h"

#include <cuda.h>
#include <cudaTypedefs.h>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/session/shared_library.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

absl::Status Unavailable(const auto&... pieces) {
  return absl::UnavailableError(absl::StrCat(pieces...));
}

template <typename Pointer>
absl::Status Bind(PFN_cuGetProcAddress_v12000 find, const char* name,
                  int version, Pointer& pointer) {
  void* address = nullptr;
  const CUresult result =
      find(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  if (result == CUDA_ERROR_STUB_LIBRARY) {
    return Unavailable(
        "the NVIDIA driver is missing: libcuda.so.1 is the toolkit's stub");
  }
  if (result != CUDA_SUCCESS || address == nullptr) {
    return Unavailable("the NVIDIA driver lacks ", name);
  }
  pointer = reinterpret_cast<Pointer>(address);
  return absl::OkStatus();
}

absl::StatusOr<Driver> StartInstalledDriver() {
  SLUICE_ASSIGN_OR_RETURN(
      SharedLibrary library,
      SharedLibrary::Open("the NVIDIA driver (580 or later)", "libcuda.so.1"));
  PFN_cuGetProcAddress_v12000 find = nullptr;
  library.Bind("cuGetProcAddress_v2", find);
  SLUICE_RETURN_IF_ERROR(library.status());
  return Driver::Start(find);
}

}  // namespace

absl::StatusOr<Driver> Driver::Start(PFN_cuGetProcAddress_v12000 find) {
  Driver driver;
  Table& table = driver.table_;

  // First, since an old driver lacks some of the rest.
  SLUICE_RETURN_IF_ERROR(
      Bind(find, "cuDriverGetVersion", 2020, table.DriverGetVersion));
  if (table.DriverGetVersion(&driver.version_) != CUDA_SUCCESS ||
      driver.version_ < kMinVersion) {
    return Unavailable("the NVIDIA driver supports CUDA ",
                       driver.version_ / 1000, ".", driver.version_ % 1000 / 10,
                       ", but CUDA 13.0 (driver 580 or later) is needed");
  }

  absl::Status status;
#define SLUICE_BIND(name, version) \
  status.Update(Bind(find, "cu" #name, version, table.name));
  SLUICE_DRIVER_FUNCTIONS(SLUICE_BIND)
#undef SLUICE_BIND
  SLUICE_RETURN_IF_ERROR(status);

  const CUresult result = table.Init(0);
  if (result == CUDA_ERROR_NO_DEVICE) {
    return Unavailable(
        "the NVIDIA driver finds no GPU, or CUDA_VISIBLE_DEVICES hides all");
  }
  if (result != CUDA_SUCCESS) {
    return Unavailable("the NVIDIA driver does not start: ",
                       driver.Check("cuInit", result).message());
  }
  return driver;
}

absl::Status Driver::Check(const char* function, CUresult result) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  // Both give null for a code that they do not know.
  const char* name = nullptr;
  const char* meaning = nullptr;
  table_.GetErrorName(result, &name);
  table_.GetErrorString(result, &meaning);
  absl::StatusCode code = absl::StatusCode::kInternal;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    code = absl::StatusCode::kResourceExhausted;
  } else if (result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) {
    code = absl::StatusCode::kAborted;
  } else if (result == CUDA_ERROR_DEINITIALIZED) {
    code = absl::StatusCode::kCancelled;
  }
  return {code, absl::StrCat(function, " failed with ",
                             name != nullptr ? name : "an unknown error", " (",
                             static_cast<int>(result), ")",
                             meaning != nullptr ? ": " : "",
                             absl::NullSafeStringView(meaning))};
}

absl::StatusOr<const Driver*> OpenDriver() {
  static const absl::NoDestructor<absl::StatusOr<Driver>> driver(
      StartInstalledDriver());
  SLUICE_RETURN_IF_ERROR(driver->status());
  return &**driver;
}

}  // namespace sluice::cuda

// The functions of the CUDA driver that Sluice calls.
//
// Each is asked for at a fixed version and has the type of that very version,
// so neither newer headers nor a newer driver can change its signature. Each is
// reached only through a method that checks its result.

#ifndef SLUICE_BACKENDS_CUDA_DRIVER_DRIVER_H_
#define SLUICE_BACKENDS_CUDA_DRIVER_DRIVER_H_

#include <cuda.h>
#include <cudaTypedefs.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

// The name without "cu", and the version.
#define SLUICE_DRIVER_FUNCTIONS(X)       \
  X(Init, 2000)                          \
  X(DriverGetVersion, 2020)              \
  X(GetErrorName, 6000)                  \
  X(GetErrorString, 6000)                \
  X(DeviceGet, 2000)                     \
  X(DeviceGetAttribute, 2000)            \
  X(DeviceGetCount, 2000)                \
  X(DeviceGetName, 2000)                 \
  X(DeviceTotalMem, 3020)                \
  X(DevicePrimaryCtxRetain, 7000)        \
  X(CtxPushCurrent, 4000)                \
  X(CtxPopCurrent, 4000)                 \
  X(MemGetInfo, 3020)                    \
  X(MemAlloc, 3020)                      \
  X(MemFree, 3020)                       \
  X(MemHostAlloc, 2020)                  \
  X(MemHostGetDevicePointer, 3020)       \
  X(MemFreeHost, 2000)                   \
  X(MemcpyAsync, 4000)                   \
  X(MemcpyHtoDAsync, 3020)               \
  X(MemcpyDtoHAsync, 3020)               \
  X(MemcpyDtoDAsync, 3020)               \
  X(PointerGetAttributes, 7000)          \
  X(StreamCreate, 2000)                  \
  X(StreamDestroy, 4000)                 \
  X(StreamSynchronize, 2000)             \
  X(StreamBeginCapture, 10010)           \
  X(StreamEndCapture, 10000)             \
  X(ModuleLoadData, 2000)                \
  X(ModuleUnload, 2000)                  \
  X(ModuleGetFunction, 2000)             \
  X(LaunchKernel, 4000)                  \
  X(GraphCreate, 10000)                  \
  X(GraphDestroy, 10000)                 \
  X(GraphAddNode, 12030)                 \
  X(GraphConditionalHandleCreate, 12030) \
  X(GraphGetNodes, 10000)                \
  X(GraphNodeGetType, 10000)             \
  X(GraphChildGraphNodeGetGraph, 10000)  \
  X(GraphDebugDotPrint, 11030)           \
  X(GraphInstantiateWithParams, 12000)   \
  X(GraphExecDestroy, 10000)             \
  X(GraphLaunch, 10000)

namespace sluice::cuda {

class Driver {
 public:
  // Earlier drivers mistake the bodies of an IF node that has an else.
  static constexpr int kMinVersion = 13000;

  // Finds the functions and starts the driver. Errors are kUnavailable.
  static absl::StatusOr<Driver> Start(PFN_cuGetProcAddress_v12000 find);

  // The newest CUDA that the driver supports: 13000 for 13.0.
  int version() const { return version_; }

  // driver.MemAlloc(...) calls cuMemAlloc. Too little memory is
  // kResourceExhausted, a capture that was broken is kAborted, and a call while
  // the process exits is kCancelled.
#define SLUICE_METHOD(name, version)                     \
  absl::Status name(auto... arguments) const {           \
    return Check("cu" #name, table_.name(arguments...)); \
  }
  SLUICE_DRIVER_FUNCTIONS(SLUICE_METHOD)
#undef SLUICE_METHOD

 private:
  struct Table {
#define SLUICE_POINTER(name, version) PFN_cu##name##_v##version name = nullptr;
    SLUICE_DRIVER_FUNCTIONS(SLUICE_POINTER)
#undef SLUICE_POINTER
  };

  Driver() = default;

  absl::Status Check(const char* function, CUresult result) const;

  Table table_;
  int version_ = 0;
};

// The machine's driver, started once. The error says what is missing.
absl::StatusOr<const Driver*> OpenDriver();

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_DRIVER_DRIVER_H_

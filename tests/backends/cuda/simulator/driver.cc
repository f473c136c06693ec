// The simulated driver's devices, contexts, memory and streams. Each function
// is the driver's of the same name with "cu" before it.

#include "sluice/backends/cuda/driver/driver.h"

#include <cuda.h>
#include <cudaTypedefs.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <new>
#include <string_view>
#include <utility>
#include <vector>

#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/tests/backends/cuda/simulator/engine.h"
#include "sluice/tests/backends/cuda/simulator/graphs.h"
#include "sluice/tests/backends/cuda/simulator/world.h"

namespace sluice::cuda::simulation {
namespace {

constexpr std::align_val_t kAlignment{256};

const SimulatedMachine& Machine() { return TheWorld().machine; }

bool IsDevice(int device) {
  return TheWorld().initialized && device >= 0 && device < Machine().gpu_count;
}

int CurrentDevice() {
  return static_cast<int>(std::bit_cast<intptr_t>(Contexts().back())) - 1;
}

size_t FreeBytes() {
  size_t free = Machine().memory_bytes;
  for (const auto& [address, allocation] : TheWorld().device_memory) {
    if (allocation.device == CurrentDevice()) free -= allocation.bytes;
  }
  return free;
}

void* Allocate(std::map<uintptr_t, Allocation>& memory, size_t bytes) {
  void* address = operator new(bytes, kAlignment);
  std::memset(address, 0xff, bytes);
  memory[ToDevicePointer(address)] = {bytes, CurrentDevice()};
  return address;
}

// Work that is still pending fails if it touches the memory.
CUresult Free(std::map<uintptr_t, Allocation>& memory, void* address) {
  SLUICE_RULE(!Contexts().empty());
  SLUICE_RULE(memory.erase(ToDevicePointer(address)) == 1);
  operator delete(address, kAlignment);
  return CUDA_SUCCESS;
}

CUresult Init(unsigned flags) {
  SLUICE_RULE(flags == 0);
  TheWorld().initialized = Machine().gpu_count > 0;
  return TheWorld().initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult DriverGetVersion(int* version) {
  *version = Machine().driver_version;
  return CUDA_SUCCESS;
}

CUresult GetErrorName(CUresult /*error*/, const char** name) {
  *name = "CUDA_ERROR_SIMULATED";
  return CUDA_SUCCESS;
}

CUresult GetErrorString(CUresult /*error*/, const char** text) {
  *text = nullptr;
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult DeviceGet(CUdevice* device, int index) {
  SLUICE_RULE(IsDevice(index));
  *device = index;
  return CUDA_SUCCESS;
}

CUresult DeviceGetAttribute(int* value, CUdevice_attribute attribute,
                            CUdevice device) {
  const SimulatedMachine& machine = Machine();
  const std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, machine.architecture / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, machine.architecture % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, machine.chip.multiprocessors},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
       machine.chip.threads_per_multiprocessor},
      {CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, machine.has_watchdog ? 1 : 0}};
  SLUICE_RULE(IsDevice(device) && values.contains(attribute));
  *value = values.at(attribute);
  return CUDA_SUCCESS;
}

CUresult DeviceGetCount(int* count) {
  SLUICE_RULE(TheWorld().initialized);
  *count = Machine().gpu_count;
  return CUDA_SUCCESS;
}

CUresult DeviceGetName(char* name, int size, CUdevice device) {
  SLUICE_RULE(IsDevice(device));
  std::snprintf(name, size, "Simulated GPU");
  return CUDA_SUCCESS;
}

CUresult DeviceTotalMem(size_t* bytes, CUdevice device) {
  SLUICE_RULE(IsDevice(device));
  *bytes = Machine().memory_bytes;
  return CUDA_SUCCESS;
}

CUresult DevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  SLUICE_RULE(IsDevice(device));
  *context = std::bit_cast<CUcontext>(intptr_t{device} + 1);
  return CUDA_SUCCESS;
}

CUresult CtxPushCurrent(CUcontext context) {
  SLUICE_RULE(context != nullptr);
  Contexts().push_back(context);
  return CUDA_SUCCESS;
}

CUresult CtxPopCurrent(CUcontext* context) {
  SLUICE_RULE(!Contexts().empty());
  *context = Contexts().back();
  Contexts().pop_back();
  return CUDA_SUCCESS;
}

CUresult MemGetInfo(size_t* free, size_t* total) {
  SLUICE_RULE(!Contexts().empty());
  *free = FreeBytes();
  *total = Machine().memory_bytes;
  return CUDA_SUCCESS;
}

CUresult MemAlloc(CUdeviceptr* address, size_t bytes) {
  SLUICE_RULE(!Contexts().empty() && bytes > 0);
  if (bytes > FreeBytes()) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = ToDevicePointer(Allocate(TheWorld().device_memory, bytes));
  return CUDA_SUCCESS;
}

CUresult MemFree(CUdeviceptr address) {
  return Free(TheWorld().device_memory, ToPointer(address));
}

CUresult MemHostAlloc(void** address, size_t bytes, unsigned flags) {
  SLUICE_RULE(!Contexts().empty() && bytes > 0);
  SLUICE_RULE(flags == 0 || flags == CU_MEMHOSTALLOC_DEVICEMAP);
  *address = Allocate(TheWorld().pinned_memory, bytes);
  if (flags == 0) return CUDA_SUCCESS;
  auto* host = static_cast<std::byte*>(*address);
  const std::vector<std::byte> contents(host, host + bytes);
  TheWorld().mappings[host] = {host, contents, contents};
  return CUDA_SUCCESS;
}

CUresult MemHostGetDevicePointer(CUdeviceptr* address, void* host,
                                 unsigned flags) {
  SLUICE_RULE(!Contexts().empty() && flags == 0);
  SLUICE_RULE(TheWorld().mappings.contains(host));
  *address = ToDevicePointer(TheWorld().mappings[host].device.data());
  return CUDA_SUCCESS;
}

CUresult MemFreeHost(void* address) {
  TheWorld().mappings.erase(address);
  return Free(TheWorld().pinned_memory, address);
}

using Region = bool (World::*)(const void*, size_t) const;

CUresult CopyNow(Region target_region, void* target, Region source_region,
                 const void* source, size_t bytes) {
  SLUICE_RULE((TheWorld().*target_region)(target, bytes));
  SLUICE_RULE((TheWorld().*source_region)(source, bytes));
  std::memcpy(target, source, bytes);
  return CUDA_SUCCESS;
}

CUresult Copy(Region target_region, void* target, Region source_region,
              const void* source, size_t bytes, CUstream stream) {
  SLUICE_RULE(bytes > 0);
  const auto copy = [=] {
    return CopyNow(target_region, target, source_region, source, bytes) ==
           CUDA_SUCCESS;
  };
  const bool submitted = Submit(stream, copy, CU_GRAPH_NODE_TYPE_MEMCPY);
  return submitted ? CUDA_SUCCESS : kRejected;
}

// Sluice uses it only from mapped memory.
CUresult MemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes,
                     CUstream stream) {
  Task copy = MappedCopyTask(target, source, bytes);
  SLUICE_RULE(copy != nullptr);
  return Submit(stream, std::move(copy), CU_GRAPH_NODE_TYPE_MEMCPY)
             ? CUDA_SUCCESS
             : kRejected;
}

CUresult MemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t bytes,
                         CUstream stream) {
  return Copy(&World::OnDevice, ToPointer(target), &World::IsPinned, source,
              bytes, stream);
}

CUresult MemcpyDtoHAsync(void* target, CUdeviceptr source, size_t bytes,
                         CUstream stream) {
  return Copy(&World::IsPinned, target, &World::OnDevice, ToPointer(source),
              bytes, stream);
}

CUresult MemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes,
                         CUstream stream) {
  return Copy(&World::OnDevice, ToPointer(target), &World::OnDevice,
              ToPointer(source), bytes, stream);
}

CUresult PointerGetAttributes(unsigned count, CUpointer_attribute* attributes,
                              void** values, CUdeviceptr address) {
  const World& world = TheWorld();
  const bool known = world.OnDevice(ToPointer(address), 1);
  std::pair<uintptr_t, Allocation> found = {0, {0, CU_DEVICE_INVALID}};
  if (known) found = *--world.device_memory.upper_bound(address);
  for (unsigned i = 0; i < count; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
      *static_cast<unsigned*>(values[i]) = known ? CU_MEMORYTYPE_DEVICE : 0;
    } else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
      *static_cast<int*>(values[i]) = found.second.device;
    } else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) {
      *static_cast<CUdeviceptr*>(values[i]) = found.first;
    } else {
      SLUICE_RULE(attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE);
      *static_cast<size_t*>(values[i]) = found.second.bytes;
    }
  }
  return CUDA_SUCCESS;
}

CUresult StreamCreate(CUstream* stream, unsigned /*flags*/) {
  SLUICE_RULE(!Contexts().empty());
  *stream = TheWorld().Add<CUstream>(std::make_shared<Stream>());
  return CUDA_SUCCESS;
}

CUresult StreamDestroy(CUstream handle) {
  const auto stream = TheWorld().Find<Stream>(handle);
  SLUICE_RULE(stream != nullptr);
  // Only a failure to end a capture leaves one here.
  if (stream->capture != nullptr) GraphDestroy(stream->capture);
  TheWorld().Destroy<Stream>(handle);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult GetProcAddress(const char* name, void** function, int version,
                        cuuint64_t /*flags*/,
                        CUdriverProcAddressQueryResult* /*found*/) {
  SLUICE_RULE(version <= Machine().driver_version);
  *function = nullptr;
#define SLUICE_OFFER(short_name, offered)                                   \
  if (name == std::string_view("cu" #short_name) && version == (offered)) { \
    const PFN_cu##short_name##_v##offered pointer =                         \
        SLUICE_SIMULATED("cu" #short_name, short_name, CUDA_ERROR_UNKNOWN); \
    *function = reinterpret_cast<void*>(pointer);                           \
  }
  SLUICE_DRIVER_FUNCTIONS(SLUICE_OFFER)
#undef SLUICE_OFFER
  return CUDA_SUCCESS;
}

}  // namespace sluice::cuda::simulation

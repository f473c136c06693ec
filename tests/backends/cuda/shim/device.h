// The device as compiled kernels see it, on both sides of the dlopen.

#ifndef SLUICE_TESTS_BACKENDS_CUDA_SHIM_DEVICE_H_
#define SLUICE_TESTS_BACKENDS_CUDA_SHIM_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace sluice::cuda {

// DeviceHeader() declares the same struct.
struct DeviceCalls {
  struct Dim {
    uint32_t x, y, z;
  };
  Dim thread, block, block_size, grid_size;

  // `line` tells one barrier or shuffle from another.
  void (*barrier)(int line);
  // Waits for the warp, and returns the values of its 32 lanes.
  const uint64_t* (*exchange)(uint64_t value, uint32_t mask, int line);
  void (*access)(const void* address, size_t bytes, size_t alignment,
                 bool write);
  void (*await_inputs)();
  void (*set_conditional)(uint64_t handle, uint32_t value);
  // `stored` is null for a load.
  uint32_t (*reach_host)(uint32_t* word, bool ordered, const uint32_t* stored);
  float (*from_half)(uint16_t bits);
  uint16_t (*to_half)(float value);
};

// The one that all modules share.
DeviceCalls& TheDevice();

// Makes CUDA C into C++. It includes nothing, so g++ starts quickly.
std::string_view DeviceHeader();

}  // namespace sluice::cuda

#endif  // SLUICE_TESTS_BACKENDS_CUDA_SHIM_DEVICE_H_

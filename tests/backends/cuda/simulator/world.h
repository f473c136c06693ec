// What the parts of the simulation share: its objects, memory and streams.

#ifndef SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_WORLD_H_
#define SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_WORLD_H_

#include <cuda.h>

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "sluice/backends/cuda/driver/driver.h"
#include "sluice/backends/cuda/libraries/cublas_lt.h"
#include "sluice/backends/cuda/libraries/cudnn.h"
#include "sluice/backends/cuda/libraries/nccl.h"
#include "sluice/ir/dtype.h"
#include "sluice/tests/backends/cuda/simulator/simulator.h"

// Notes a broken rule, and returns the calling function's `kRejected`.
#define SLUICE_RULE(...)                                           \
  do {                                                             \
    if (!(__VA_ARGS__)) {                                          \
      ::sluice::cuda::simulation::Violate(__func__, #__VA_ARGS__); \
      return kRejected;                                            \
    }                                                              \
  } while (false)

namespace sluice::cuda::simulation {

// The libraries, and functions that return bool, have their own.
inline constexpr CUresult kRejected = CUDA_ERROR_INVALID_VALUE;

// What a handle names. Handles are numbers that are never used twice.
struct Object {
  virtual ~Object() = default;

  // Parts go with their owner, so only the others can leak.
  bool is_part = false;
  std::vector<const void*> parts;
  bool may_stay = false;  // For as long as the toolkit does.
};

// Work on the device. It returns whether it went well.
using Task = std::function<bool()>;

struct Stream : Object {
  std::vector<Task> pending;
  CUgraph capture = nullptr;
  std::vector<CUgraphNode> capture_tail;
  bool capture_is_broken = false;
};

struct Allocation {
  size_t bytes = 0;
  int device = 0;
  int64_t written_in = -1;  // The last graph launch in which a kernel did.
};

// Pinned memory that the device has mapped. See engine.h.
struct Mapping {
  std::byte* host = nullptr;
  std::vector<std::byte> device;
  std::vector<std::byte> agreed;  // What both sides last saw.
};

struct World {
  explicit World(uint32_t seed) : random(seed) {}

  template <typename Handle>
  Handle Add(std::shared_ptr<Object> object, Object* owner = nullptr) {
    return static_cast<Handle>(Register(std::move(object), owner));
  }
  // Null unless the handle names a live T.
  template <typename T>
  std::shared_ptr<T> Find(const void* handle) const {
    const auto found = objects.find(handle);
    if (found == objects.end()) return nullptr;
    return std::dynamic_pointer_cast<T>(found->second);
  }
  template <typename T>
  bool Destroy(const void* handle) {
    const std::shared_ptr<T> object = Find<T>(handle);
    if (object == nullptr || object->is_part) return false;
    Forget(handle);
    return true;
  }
  void* Register(std::shared_ptr<Object> object, Object* owner);
  void Forget(const void* handle);

  // Whether the bytes lie within one allocation.
  bool OnDevice(const void* address, size_t bytes) const;
  // `address` must be on the device.
  Allocation& AllocationAt(const void* address) {
    return (--device_memory.upper_bound(reinterpret_cast<uintptr_t>(address)))
        ->second;
  }
  bool IsPinned(const void* address, size_t bytes) const;

  std::mutex mutex;  // Held in every call, except while that waits.
  std::atomic<int> arriving = 0;        // The calls that have yet to get it.
  std::condition_variable_any changed;  // One of the next two has.
  const Stream* running = nullptr;
  std::atomic<bool> is_loading_module = false;

  SimulatedMachine machine;
  std::mt19937 random;
  std::optional<Driver> driver;
  CublasLt cublas_lt;
  Cudnn cudnn;
  Nccl nccl;
  bool initialized = false;
  bool faulted = false;  // For good, as on a real device.

  std::map<std::string, int64_t> calls;
  int64_t fallible_calls = 0;
  int64_t graph_launches = 0;  // That have begun.
  int64_t kernels_run = 0;
  int64_t host_accesses = 0;
  std::vector<std::string> violations;

  uintptr_t last_handle = 1 << 12;
  std::map<const void*, std::shared_ptr<Object>> objects;
  std::map<uintptr_t, Allocation> device_memory;
  std::map<uintptr_t, Allocation> pinned_memory;
  std::map<const void*, Mapping> mappings;  // By the host's address.
};

World& TheWorld();
void Violate(std::string_view where, std::string_view rule);

// The calling thread's stack of contexts. That of device d is d + 1.
std::vector<CUcontext>& Contexts();

// Runs a function of the simulation, unless the call is to fail.
void Intercept(std::string_view name, absl::FunctionRef<void()> function);

// As a function of that name in a table, with that result for a failure.
#define SLUICE_SIMULATED(name, function, failure)              \
  [](auto... arguments) {                                      \
    auto result = failure;                                     \
    Intercept(name, [&] { result = function(arguments...); }); \
    return result;                                             \
  }

// Puts a library's kernel on a stream, or into the graph that it is capturing.
bool Submit(CUstream stream, Task task,
            CUgraphNodeType type = CU_GRAPH_NODE_TYPE_KERNEL);

// Element `index` of floats in device memory. Both check the bounds.
bool Read(const void* base, DType dtype, int64_t index, double& value);
bool Write(void* base, DType dtype, int64_t index, double value);
double RoundToTf32(double value);
bool IsAligned(const void* address, int64_t alignment);
// Checks a library's workspace, and leaves rubbish in it.
bool Scribble(void* workspace, size_t bytes);

// Each part's functions.
CUresult GetProcAddress(const char* name, void** function, int version,
                        cuuint64_t flags,
                        CUdriverProcAddressQueryResult* found);
CublasLt::Table SimulatedCublasLt();
Cudnn::Table SimulatedCudnn();
Nccl::Table SimulatedNccl();

}  // namespace sluice::cuda::simulation

#endif  // SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_WORLD_H_

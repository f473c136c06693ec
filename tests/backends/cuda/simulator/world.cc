#include "sluice/tests/backends/cuda/simulator/world.h"

#include <cuda.h>

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/driver/driver.h"
#include "sluice/backends/cuda/toolkit.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/half.h"
#include "sluice/ir/status_macros.h"
#include "sluice/tests/backends/cuda/shim/shim.h"
#include "sluice/tests/backends/cuda/simulator/engine.h"
#include "sluice/tests/backends/cuda/simulator/simulator.h"

namespace sluice::cuda {
namespace simulation {
namespace {

World* the_world = nullptr;

bool Holds(const std::map<uintptr_t, Allocation>& memory, const void* pointer,
           size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  auto found = memory.upper_bound(address);
  if (found == memory.begin()) return false;
  --found;
  return address + bytes <= found->first + found->second.bytes;
}

// Nothing could be done about these failing, or they have nothing to fail on.
bool IsInfallible(std::string_view name) {
  for (const char* word : {"Destroy", "Free", "Unload", "cuCtx", "GetError"}) {
    if (absl::StrContains(name, word)) return true;
  }
  return false;
}

}  // namespace

World& TheWorld() { return *the_world; }

void Violate(std::string_view where, std::string_view rule) {
  TheWorld().violations.push_back(absl::StrCat(where, ": ", rule));
}

std::vector<CUcontext>& Contexts() {
  thread_local std::vector<CUcontext> contexts;
  return contexts;
}

void Intercept(std::string_view name, absl::FunctionRef<void()> function) {
  World& world = TheWorld();
  ++world.arriving;
  std::unique_lock lock(world.mutex);
  --world.arriving;
  world.changed.wait(lock, [&] { return !world.is_loading_module; });
  ++world.calls[std::string(name)];
  if (!IsInfallible(name) &&
      (world.fallible_calls++ == world.machine.failing_call ||
       name == world.machine.failing_function)) {
    return;
  }
  function();
}

void* World::Register(std::shared_ptr<Object> object, Object* owner) {
  void* handle = std::bit_cast<void*>(++last_handle);
  if (owner != nullptr) {
    object->is_part = true;
    owner->parts.push_back(handle);
  }
  objects[handle] = std::move(object);
  return handle;
}

void World::Forget(const void* handle) {
  const auto entry = objects.extract(handle);
  for (const void* part : entry.mapped()->parts) Forget(part);
}

bool World::OnDevice(const void* address, size_t bytes) const {
  return Holds(device_memory, address, bytes);
}

bool World::IsPinned(const void* address, size_t bytes) const {
  return Holds(pinned_memory, address, bytes);
}

bool Read(const void* base, DType dtype, int64_t index, double& value) {
  constexpr bool kRejected = false;
  const void* at =
      static_cast<const std::byte*>(base) + index * ByteSize(dtype);
  SLUICE_RULE(TheWorld().OnDevice(at, ByteSize(dtype)));
  if (dtype == kF16)
    value = static_cast<float>(*static_cast<const Float16*>(at));
  if (dtype == kBF16)
    value = static_cast<float>(*static_cast<const BFloat16*>(at));
  if (dtype == kI8) value = *static_cast<const int8_t*>(at);
  if (dtype == kF32) value = *static_cast<const float*>(at);
  if (dtype == kF64) value = *static_cast<const double*>(at);
  return true;
}

bool Write(void* base, DType dtype, int64_t index, double value) {
  constexpr bool kRejected = false;
  void* at = static_cast<std::byte*>(base) + index * ByteSize(dtype);
  SLUICE_RULE(TheWorld().OnDevice(at, ByteSize(dtype)));
  const auto single = static_cast<float>(value);
  if (dtype == kF16) *static_cast<Float16*>(at) = Float16(single);
  if (dtype == kBF16) *static_cast<BFloat16*>(at) = BFloat16(single);
  if (dtype == kI32)
    *static_cast<int32_t*>(at) = static_cast<int32_t>(std::llround(value));
  if (dtype == kF32) *static_cast<float*>(at) = single;
  if (dtype == kF64) *static_cast<double*>(at) = value;
  return true;
}

double RoundToTf32(double value) {
  return std::bit_cast<float>(
      std::bit_cast<uint32_t>(static_cast<float>(value)) & ~0x1fffU);
}

bool IsAligned(const void* address, int64_t alignment) {
  return reinterpret_cast<uintptr_t>(address) % alignment == 0;
}

bool Scribble(void* workspace, size_t bytes) {
  constexpr bool kRejected = false;
  if (bytes == 0) return true;
  SLUICE_RULE(IsAligned(workspace, 256));
  SLUICE_RULE(TheWorld().OnDevice(workspace, bytes));
  std::memset(workspace, 0xff, bytes);
  return true;
}

}  // namespace simulation

Simulator::Simulator(uint32_t seed)
    : world_(std::make_unique<simulation::World>(seed)) {
  CHECK(simulation::the_world == nullptr);
  simulation::the_world = world_.get();
  world_->cublas_lt.table = simulation::SimulatedCublasLt();
  world_->cudnn.table = simulation::SimulatedCudnn();
  world_->nccl.table = simulation::SimulatedNccl();
}

Simulator::~Simulator() { simulation::the_world = nullptr; }

SimulatedMachine& Simulator::machine() { return world_->machine; }

Toolkit Simulator::toolkit() {
  return {.driver = [this]() -> absl::StatusOr<const Driver*> {
            if (!world_->driver.has_value()) {
              SLUICE_ASSIGN_OR_RETURN(
                  world_->driver, Driver::Start(simulation::GetProcAddress));
            }
            return &*world_->driver;
          },
          .nvrtc = [] { return &PassThroughNvrtc(); },
          .cublas_lt = [this] { return &world_->cublas_lt; },
          .cudnn = [this] { return &world_->cudnn; },
          .nccl = [this] { return &world_->nccl; }};
}

bool Simulator::WaitForDevice() {
  bool waited = false;
  simulation::Intercept("cuCtxSynchronize", [&] {
    waited = simulation::CtxSynchronize() == CUDA_SUCCESS;
  });
  return waited;
}

bool Simulator::is_loading_module() const { return world_->is_loading_module; }

std::map<std::string, int64_t>& Simulator::calls() { return world_->calls; }

int64_t Simulator::fallible_calls() const { return world_->fallible_calls; }

int64_t Simulator::kernels_run() const { return world_->kernels_run; }

int64_t Simulator::host_accesses() const { return world_->host_accesses; }

int64_t Simulator::allocated_bytes() const {
  int64_t bytes = 0;
  for (const auto& [address, allocation] : world_->device_memory) {
    bytes += static_cast<int64_t>(allocation.bytes);
  }
  return bytes;
}

std::vector<std::string> Simulator::TakeViolations() {
  return std::exchange(world_->violations, {});
}

std::vector<std::string> Simulator::Leaks() const {
  std::vector<std::string> leaks;
  for (const auto& [handle, pointer] : world_->objects) {
    const simulation::Object& object = *pointer;
    if (object.is_part || object.may_stay) continue;
    leaks.emplace_back(typeid(object).name());
  }
  leaks.insert(leaks.end(), world_->device_memory.size(), "device memory");
  leaks.insert(leaks.end(), world_->pinned_memory.size(), "pinned memory");
  leaks.insert(leaks.end(), simulation::Contexts().size(), "a pushed context");
  return leaks;
}

}  // namespace sluice::cuda

#include "sluice/tests/backends/cuda/simulator/engine.h"

#include <cuda.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "sluice/tests/backends/cuda/simulator/world.h"

namespace sluice::cuda::simulation {
namespace {

// The mapping that holds these bytes of the device's, and their offset in it.
std::pair<Mapping*, size_t> FindMapping(const void* address, size_t bytes) {
  for (auto& [host, mapping] : TheWorld().mappings) {
    const size_t offset = reinterpret_cast<uintptr_t>(address) -
                          reinterpret_cast<uintptr_t>(mapping.device.data());
    const size_t size = mapping.device.size();
    if (offset < size && bytes <= size - offset) return {&mapping, offset};
  }
  return {};
}

// Carries what one side has written since they last agreed to the other.
void Propagate(Mapping& mapping, bool to_host) {
  const std::byte* from = to_host ? mapping.device.data() : mapping.host;
  std::byte* to = to_host ? mapping.host : mapping.device.data();
  for (size_t i = 0; i < mapping.agreed.size(); ++i) {
    const std::byte written = from[i];
    if (written == mapping.agreed[i]) continue;
    if (to[i] != mapping.agreed[i]) {
      Violate("mapped memory", "both sides wrote a byte, in no order");
    }
    to[i] = mapping.agreed[i] = written;
  }
}

void Drain(Stream& stream) {
  World& world = TheWorld();
  world.changed.wait(world.mutex, [&] {
    return world.running == nullptr ||
           (world.running != &stream && stream.pending.empty());
  });
  if (stream.pending.empty()) return;
  world.running = &stream;
  for (auto& [host, mapping] : world.mappings) Propagate(mapping, false);
  for (const Task& task : std::exchange(stream.pending, {})) {
    world.faulted = world.faulted || !task();
  }
  for (auto& [host, mapping] : world.mappings) Propagate(mapping, true);
  world.running = nullptr;
  world.changed.notify_all();
}

CUresult Health() {
  return TheWorld().faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

}  // namespace

CUresult CtxSynchronize() {
  std::vector<std::shared_ptr<Stream>> streams;
  bool is_refused = false;
  for (const auto& [handle, object] : TheWorld().objects) {
    const auto stream = std::dynamic_pointer_cast<Stream>(object);
    if (stream == nullptr) continue;
    streams.push_back(stream);
    if (stream->capture == nullptr) continue;
    stream->capture_is_broken = true;
    is_refused = true;
  }
  if (is_refused) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  for (const auto& stream : streams) Drain(*stream);
  return Health();
}

CUresult StreamSynchronize(CUstream handle) {
  const auto stream = TheWorld().Find<Stream>(handle);
  SLUICE_RULE(!Contexts().empty());
  SLUICE_RULE(stream != nullptr && stream->capture == nullptr);
  Drain(*stream);
  return Health();
}

void AwaitIdleDevice() {
  World& world = TheWorld();
  world.is_loading_module = true;
  world.changed.wait(world.mutex, [&] { return world.running == nullptr; });
  world.is_loading_module = false;
  world.changed.notify_all();
}

bool IsMapped(const void* address, size_t bytes) {
  return FindMapping(address, bytes).first != nullptr;
}

std::optional<uint32_t> ReachHost(const HostAccess& access, absl::Time start) {
  constexpr std::nullopt_t kRejected = std::nullopt;
  World& world = TheWorld();
  SLUICE_RULE(IsMapped(access.word, sizeof(uint32_t)));
  const auto [mapping, offset] = FindMapping(access.word, sizeof(uint32_t));
  const std::atomic_ref word(
      *reinterpret_cast<uint32_t*>(mapping->host + offset));
  const bool ordered = access.ordered && !world.machine.ignores_memory_order;
  if (access.stored.has_value()) {
    if (ordered) Propagate(*mapping, true);
    return word = *access.stored;
  }
  // Only a kernel that waits for an answer acquires.
  if (access.ordered) SLUICE_RULE(absl::Now() - start < world.machine.patience);
  if (access.ordered || world.arriving > 0) {
    world.mutex.unlock();
    std::this_thread::yield();
    world.mutex.lock();
  }
  const uint32_t value = word.load();
  if (ordered) Propagate(*mapping, false);
  return value;
}

}  // namespace sluice::cuda::simulation

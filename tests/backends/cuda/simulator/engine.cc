#include "sluice/tests/backends/cuda/simulator/engine.h"

#include <cuda.h>

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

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

void RunTasks(const std::vector<Task>& tasks) {
  World& world = TheWorld();
  if (tasks.empty()) return;
  for (auto& [host, mapping] : world.mappings) Propagate(mapping, false);
  for (const Task& task : tasks) world.faulted = world.faulted || !task();
  for (auto& [host, mapping] : world.mappings) Propagate(mapping, true);
}

CUresult Health() {
  return TheWorld().faulted ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

}  // namespace

// Its thread needs no lock on the world: the host holds that while it waits.
struct Engine {
  explicit Engine(Stream& source)
      : stream(&source),
        thread([this, tasks = std::exchange(source.pending, {})] {
          AwaitTurn(true);
          RunTasks(tasks);
          finished = true;
          GiveTurn(false);
        }) {}

  void GiveTurn(bool to_device) {
    const std::scoped_lock lock(mutex);
    devices_turn = to_device;
    turn_changed.notify_one();
  }
  void AwaitTurn(bool as_device) {
    std::unique_lock lock(mutex);
    turn_changed.wait(lock, [&] { return devices_turn == as_device; });
  }
  // Lets the other side go on until it does the same.
  void Yield(bool as_device) {
    GiveTurn(!as_device);
    AwaitTurn(as_device);
  }

  const Stream* stream;
  std::thread::id host = std::this_thread::get_id();
  bool host_is_blocked = false;
  bool finished = false;
  std::mutex mutex;
  std::condition_variable turn_changed;
  bool devices_turn = false;
  std::jthread thread;
};

CUresult StreamQuery(CUstream handle) {
  World& world = TheWorld();
  const auto stream = world.Find<Stream>(handle);
  SLUICE_RULE(!Contexts().empty());
  SLUICE_RULE(stream != nullptr && stream->capture == nullptr);
  if (world.engine == nullptr && !stream->pending.empty()) {
    world.engine = std::make_shared<Engine>(*stream);
  }
  if (world.engine != nullptr && world.engine->stream == stream.get()) {
    world.engine->Yield(false);
    if (!world.engine->finished) return CUDA_ERROR_NOT_READY;
    world.engine = nullptr;
  }
  return stream->pending.empty() ? Health() : CUDA_ERROR_NOT_READY;
}

CUresult StreamSynchronize(CUstream handle) {
  World& world = TheWorld();
  const auto stream = world.Find<Stream>(handle);
  SLUICE_RULE(!Contexts().empty());
  SLUICE_RULE(stream != nullptr && stream->capture == nullptr);
  if (world.engine != nullptr && world.engine->stream == stream.get()) {
    world.engine->host_is_blocked = true;
    world.engine->Yield(false);
    world.engine = nullptr;
  }
  // The device runs one stream at a time.
  while (world.engine != nullptr && !stream->pending.empty()) {
    SLUICE_RULE(world.engine->host != std::this_thread::get_id());
    world.mutex.unlock();
    std::this_thread::yield();
    world.mutex.lock();
  }
  RunTasks(std::exchange(stream->pending, {}));
  return Health();
}

bool IsMapped(const void* address, size_t bytes) {
  return FindMapping(address, bytes).first != nullptr;
}

std::optional<uint32_t> ReachHost(const HostAccess& access, int& idle_loads) {
  constexpr std::nullopt_t kRejected = std::nullopt;
  constexpr int kPatience = 100;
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
  if (world.engine != nullptr && !world.engine->host_is_blocked) {
    world.engine->Yield(true);
  } else {
    // Else the two sides wait for each other.
    SLUICE_RULE(++idle_loads < kPatience);
  }
  if (ordered) Propagate(*mapping, false);
  return word.load();
}

}  // namespace sluice::cuda::simulation

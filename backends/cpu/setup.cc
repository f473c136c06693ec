#include "sluice/backends/cpu/setup.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <queue>
#include <tuple>
#include <utility>
#include <vector>

#include "sluice/backends/cpu/compile.h"
#include "sluice/backends/cpu/host_memory.h"
#include "sluice/backends/lowering/plan/access.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cpu {
namespace {

using internal::Deferred;

// Reads deferred buffers in as steps need them.
class Stager {
 public:
  Stager(const std::vector<lowering::Buffer>& buffers, Context& context)
      : buffers_(buffers),
        addresses_(context.buffers),
        staged_(buffers.size()),
        is_read_(buffers.size()) {}

  absl::Status Need(int index) {
    if (is_read_[index]) return absl::OkStatus();
    is_read_[index] = true;
    const lowering::Buffer& buffer = buffers_[index];
    if (buffer.kind == lowering::Buffer::Kind::kSetupSource) {
      Room& room = staged_[index];
      room = std::exchange(spare_, {});
      if (room.bytes < buffer.bytes || room.bytes > 2 * buffer.bytes) {
        room = {.bytes = buffer.bytes};
        SLUICE_ASSIGN_OR_RETURN(
            room.memory, AllocateHost(room.bytes, "reading the weights"));
      }
      addresses_[index] = room.memory.get();
    }
    return Deferred::Read(buffer.data,
                          absl::MakeSpan(addresses_[index], buffer.bytes));
  }

  // The next source is often as large, and fresh pages are slow to get.
  void Release(int index) { spare_ = std::exchange(staged_[index], {}); }

  absl::Status ReadTheRest() {
    spare_ = {};
    for (int i = 0; i < buffers_.size(); ++i) {
      if (buffers_[i].kind == lowering::Buffer::Kind::kConstant &&
          Deferred::Is(buffers_[i].data)) {
        SLUICE_RETURN_IF_ERROR(Need(i));
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Room {
    int64_t bytes = 0;
    HostMemory memory;
  };

  const std::vector<lowering::Buffer>& buffers_;
  std::vector<std::byte*>& addresses_;
  std::vector<Room> staged_;
  Room spare_;
  std::vector<bool> is_read_;
};

struct SetupStep {
  KernelPtr kernel;
  std::vector<int> sources;  // The deferred buffers that it reads.
};

class SetupKernel final : public Kernel {
 public:
  SetupKernel(const lowering::Plan& plan, std::vector<SetupStep> steps)
      : plan_(plan), steps_(std::move(steps)) {
    for (const SetupStep& step : steps_) {
      cost_.threads = std::max(cost_.threads, step.kernel->cost().threads);
    }
  }

  void Run(Context& context) const override {
    if (absl::Status status = TryRun(context); !status.ok()) {
      context.Fail(status);
    }
  }

 private:
  absl::Status TryRun(Context& context) const {
    std::vector<int> readers(plan_.buffers.size());
    for (const SetupStep& step : steps_) {
      for (const int source : step.sources) ++readers[source];
    }
    Stager stager(plan_.buffers, context);
    for (const int32_t i : LargestSourcesFirst()) {
      for (const int source : steps_[i].sources) {
        SLUICE_RETURN_IF_ERROR(stager.Need(source));
      }
      steps_[i].kernel->Run(context);
      for (const int source : steps_[i].sources) {
        if (--readers[source] == 0) stager.Release(source);
      }
    }
    return stager.ReadTheRest();
  }

  // An order that the edges allow, with the readers of one source together.
  std::vector<int32_t> LargestSourcesFirst() const {
    std::vector<std::vector<int32_t>> successors(steps_.size());
    std::vector<size_t> waiting(steps_.size());
    std::priority_queue<std::tuple<int64_t, int, int32_t>> ready;
    const auto make_ready = [&](int32_t i) {
      std::pair<int64_t, int> largest = {
          steps_[i].sources.empty() ? INT64_MAX : 0, 0};
      for (const int source : steps_[i].sources) {
        largest = std::max(largest, {plan_.buffers[source].bytes, -source});
      }
      ready.emplace(largest.first, largest.second, -i);
    };
    for (int32_t i = 0; i < steps_.size(); ++i) {
      const std::vector<int32_t>& after = plan_.setup.steps[i].after;
      for (const int32_t earlier : after) successors[earlier].push_back(i);
      waiting[i] = after.size();
      if (after.empty()) make_ready(i);
    }
    std::vector<int32_t> order;
    while (!ready.empty()) {
      order.push_back(-std::get<2>(ready.top()));
      ready.pop();
      for (const int32_t next : successors[order.back()]) {
        if (--waiting[next] == 0) make_ready(next);
      }
    }
    return order;
  }

  const lowering::Plan& plan_;
  std::vector<SetupStep> steps_;
};

}  // namespace

absl::StatusOr<KernelPtr> CompileSetup(const lowering::Plan& plan,
                                       Compilation& compilation) {
  std::vector<SetupStep> steps;
  steps.reserve(plan.setup.steps.size());
  for (const lowering::Step& step : plan.setup.steps) {
    lowering::Block alone = {{step}};
    alone.steps[0].after.clear();
    SetupStep& compiled = steps.emplace_back();
    SLUICE_ASSIGN_OR_RETURN(compiled.kernel, CompileBlock(alone, compilation));
    lowering::ForEachAccess(
        alone, [&](lowering::Address& address, lowering::ByteRange, bool) {
          const int index = address.buffer.index();
          if (Deferred::Is(plan.buffers[index].data)) {
            compiled.sources.push_back(index);
          }
        });
  }
  return std::make_unique<SetupKernel>(plan, std::move(steps));
}

// Pages are resident only once they are written, and the largest sources come
// first.
int64_t SetupPeakBytes(const lowering::Plan& plan) {
  std::vector<std::pair<int64_t, int64_t>> parts;  // Staged and kept bytes.
  for (const lowering::Preparation& preparation : plan.preparations) {
    auto& [staged, kept] = parts.emplace_back();
    for (const lowering::BufferId id : preparation.constants) {
      const lowering::Buffer& source = plan.buffers[id.index()];
      if (Deferred::Is(source.data)) staged = std::max(staged, source.bytes);
    }
    for (const lowering::BufferId id : preparation.results)
      kept += plan.buffers[id.index()].bytes;
  }
  std::ranges::sort(parts, std::greater());
  int64_t written = 0;
  int64_t peak = plan.memory.weight_bytes;
  for (const auto& [staged, kept] : parts) {
    written += kept;
    peak = std::max(peak, written + staged);
  }
  return peak + plan.buffers[plan.setup_arena.index()].bytes;
}

}  // namespace sluice::cpu

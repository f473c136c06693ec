#include "sluice/backends/cuda/gpu_executable.h"

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "sluice/backends/buffer_view.h"
#include "sluice/backends/cuda/commands/code.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/driver/queue.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/launching/launcher.h"
#include "sluice/backends/cuda/launching/mailbox.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/device.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session/executable.h"
#include "sluice/backends/session/host_link.h"
#include "sluice/backends/session/pool.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

using lowering::Buffer;
using lowering::Plan;
using lowering::Port;

// The allocations of a session.
struct Pools {
  using enum Buffer::Kind;

  explicit Pools(const Plan& plan)
      : weights(plan.buffers, {kConstant, kPrepared}, kBufferAlignment),
        setup(plan.buffers, {kSetupArena, kSetupSource}, kBufferAlignment),
        arena(plan.buffers, {kArena}, kBufferAlignment),
        state(plan.buffers, {kInput, kOutput, kVariable, kResident},
              kBufferAlignment) {}

  // What each fork adds. `callers_arena` may be null.
  int64_t SessionBytes(const void* callers_arena) const {
    return state.bytes() + (callers_arena == nullptr ? arena.bytes() : 0);
  }

  Pool weights;
  Pool setup;
  Pool arena;
  Pool state;
};

// Allocates a pool and notes where its buffers lie.
absl::StatusOr<DeviceMemory> AllocatePool(const Gpu& gpu, const Pool& pool,
                                          Bases& bases) {
  SLUICE_ASSIGN_OR_RETURN(DeviceMemory memory, Allocate(gpu, pool.bytes()));
  pool.Place(ToDevicePointer(memory.get()), bases);
  return memory;
}

absl::Status UploadData(const Plan& plan, const Pool& pool, const Bases& bases,
                        Queue& queue) {
  for (const auto [i, offset] : pool.members()) {
    Array data = plan.buffers[i].data;
    if (internal::Deferred::Is(data)) {  // The host then keeps none of it.
      SLUICE_ASSIGN_OR_RETURN(data, Array::Zeros(data.type()));
      SLUICE_RETURN_IF_ERROR(
          internal::Deferred::Read(plan.buffers[i].data, data.mutable_bytes()));
    }
    SLUICE_RETURN_IF_ERROR(queue.Upload(data.bytes(), bases[i]));
  }
  return absl::OkStatus();
}

std::string DotPath(const CudaOptions& options, std::string_view block) {
  if (options.dump_directory.empty()) return "";
  return absl::StrCat(options.dump_directory, "/", block, ".dot");
}

bool IsOnDevice(const BufferView& view) {
  return view.device().kind() == Device::Kind::kCuda;
}

// What a session and its forks have in common.
struct Shared {
  const Gpu& gpu;
  const CudaOptions& options;
  Plan plan;  // Without its steps, and without its data once that is uploaded.
  Code code;
  bool allow_threads;
  Pools pools = Pools(plan);
  DeviceMemory weights;
  Bases bases;  // Of the weights.
};

absl::Status SetUpWeights(Shared& shared) {
  const Gpu& gpu = shared.gpu;
  const Plan& plan = shared.plan;
  const Pools& pools = shared.pools;
  shared.bases.resize(plan.buffers.size() + 2);  // And the mailbox's two.
  SLUICE_ASSIGN_OR_RETURN(shared.weights,
                          AllocatePool(gpu, pools.weights, shared.bases));
  Bases bases = shared.bases;
  SLUICE_ASSIGN_OR_RETURN(const DeviceMemory setup_memory,
                          AllocatePool(gpu, pools.setup, bases));
  Launcher setup(gpu, shared.code.setup);
  SLUICE_ASSIGN_OR_RETURN(
      const std::unique_ptr<Queue> queue,
      Queue::Create(gpu, nullptr, pools.weights.bytes() + pools.setup.bytes()));
  SLUICE_RETURN_IF_ERROR(UploadData(plan, pools.weights, bases, *queue));
  SLUICE_RETURN_IF_ERROR(UploadData(plan, pools.setup, bases, *queue));
  SLUICE_RETURN_IF_ERROR(
      setup.Prepare(bases, DotPath(shared.options, "setup")));
  Mailbox mailbox;  // Setting up has no loops and no streams.
  HostLink host;
  SLUICE_RETURN_IF_ERROR(setup.Launch(bases, *queue, mailbox, host));
  return queue->Wait();
}

class GpuExecutable final : public Executable {
 public:
  explicit GpuExecutable(std::shared_ptr<const Shared> shared)
      : shared_(std::move(shared)),
        gpu_(shared_->gpu),
        plan_(shared_->plan),
        pools_(shared_->pools),
        own_bases_(shared_->bases),
        load_(gpu_, shared_->code.load),
        run_(gpu_, shared_->code.run),
        store_(gpu_, shared_->code.store) {}

  // The first of a family dumps its graphs and gives the variables their data.
  absl::Status Start(void* arena, bool is_first) {
    if (arena == nullptr) {
      SLUICE_ASSIGN_OR_RETURN(arena_,
                              AllocatePool(gpu_, pools_.arena, own_bases_));
    } else if (const int64_t bytes = pools_.arena.bytes(); bytes > 0) {
      SLUICE_RETURN_IF_ERROR(
          Annotate(CheckOnDevice(gpu_, arena, bytes), "the arena"));
      own_bases_[plan_.arena.index()] = ToDevicePointer(arena);
    }
    SLUICE_ASSIGN_OR_RETURN(state_,
                            AllocatePool(gpu_, pools_.state, own_bases_));
    const MailboxLayout& layout = shared_->code.mailbox;
    SLUICE_RETURN_IF_ERROR(mailbox_.Open(gpu_, layout, shared_->allow_threads));
    own_bases_[layout.buffer.index()] = mailbox_.device_address();
    own_bases_[layout.watched.index()] = mailbox_.watched_address();
    const CudaOptions& options = shared_->options;
    SLUICE_ASSIGN_OR_RETURN(
        queue_, Queue::Create(gpu_, static_cast<CUstream>(options.stream),
                              pools_.state.bytes()));
    const auto prepare = [&](Launcher& launcher, std::string_view block) {
      return launcher.Prepare(own_bases_,
                              is_first ? DotPath(options, block) : "");
    };
    SLUICE_RETURN_IF_ERROR(prepare(load_, "load"));
    SLUICE_RETURN_IF_ERROR(prepare(run_, "run"));
    SLUICE_RETURN_IF_ERROR(prepare(store_, "store"));
    if (!is_first) return absl::OkStatus();
    SLUICE_RETURN_IF_ERROR(
        UploadData(plan_, pools_.state, own_bases_, *queue_));
    return queue_->Wait();
  }

  absl::Status Run(absl::Span<const BufferView> inputs,
                   absl::Span<const BufferView> outputs,
                   HostLink& host) override {
    return gpu_.Enter([&] {
      run_bases_ = own_bases_;
      SLUICE_RETURN_IF_ERROR(Bind("input", plan_.inputs, inputs));
      SLUICE_RETURN_IF_ERROR(Bind("output", plan_.outputs, outputs));
      SLUICE_ASSIGN_OR_RETURN(const bool in_place,
                              run_.Admit(run_bases_, *queue_, mailbox_, host));
      if (!in_place) run_bases_ = own_bases_;
      const absl::Status status = RunBound(inputs, outputs, host);
      // The caller may free its tensors now.
      if (!status.ok()) queue_->Abandon();
      return status;
    });
  }

  absl::Status Load(HostLink& host) override {
    return gpu_.Enter(
        [&] { return load_.Launch(own_bases_, *queue_, mailbox_, host); });
  }

  absl::Status Store(HostLink& host) override {
    return gpu_.Enter(
        [&] { return store_.Launch(own_bases_, *queue_, mailbox_, host); });
  }

  absl::Status ReadVariable(int index, absl::Span<std::byte> bytes) override {
    return gpu_.Enter([&] {
      SLUICE_RETURN_IF_ERROR(
          queue_->Download(OwnCopy(plan_.variables[index]), bytes));
      return queue_->Wait();
    });
  }

  absl::Status WriteVariable(int index,
                             absl::Span<const std::byte> bytes) override {
    return gpu_.Enter([&] {
      SLUICE_RETURN_IF_ERROR(
          queue_->Upload(bytes, OwnCopy(plan_.variables[index])));
      return queue_->Wait();
    });
  }

  absl::StatusOr<std::unique_ptr<Executable>> Fork(void* arena) override {
    auto fork = std::make_unique<GpuExecutable>(shared_);
    SLUICE_RETURN_IF_ERROR(gpu_.Enter([&] {
      SLUICE_RETURN_IF_ERROR(CheckRoom(gpu_, pools_.SessionBytes(arena)));
      return fork->Start(arena, /*is_first=*/false);
    }));
    return fork;
  }

 private:
  CUdeviceptr OwnCopy(const Port& port) const {
    return own_bases_[port.buffer.index()];
  }

  // Checks the caller's device tensors, and picks those fit to use in place.
  absl::Status Bind(std::string_view role, absl::Span<const Port> ports,
                    absl::Span<const BufferView> views) {
    for (int i = 0; i < ports.size(); ++i) {
      const int64_t bytes = ports[i].type.byte_size();
      if (!IsOnDevice(views[i]) || bytes == 0) continue;
      const absl::Status status = CheckOnDevice(gpu_, views[i].data(), bytes);
      if (!status.ok()) {
        return Annotate(status, role, " ", Quoted(ports[i].name));
      }
      const CUdeviceptr address = ToDevicePointer(views[i].data());
      if (bytes >= kInPlaceBytes && address % kBufferAlignment == 0) {
        run_bases_[ports[i].buffer.index()] = address;
      }
    }
    return absl::OkStatus();
  }

  absl::Status CopyOnDevice(CUdeviceptr from, CUdeviceptr to, size_t bytes) {
    if (from == to || bytes == 0) return absl::OkStatus();
    return gpu_.driver().MemcpyDtoDAsync(to, from, bytes, queue_->stream());
  }

  absl::Status RunBound(absl::Span<const BufferView> inputs,
                        absl::Span<const BufferView> outputs, HostLink& host) {
    for (int i = 0; i < inputs.size(); ++i) {
      const CUdeviceptr bound = run_bases_[plan_.inputs[i].buffer.index()];
      const auto* data = static_cast<const std::byte*>(inputs[i].data());
      const size_t bytes = inputs[i].type().byte_size();
      SLUICE_RETURN_IF_ERROR(
          IsOnDevice(inputs[i])
              ? CopyOnDevice(ToDevicePointer(data), bound, bytes)
              : queue_->Upload({data, bytes}, bound));
    }
    SLUICE_RETURN_IF_ERROR(
        run_.Launch(run_bases_, *queue_, mailbox_, host, host.trace()));
    for (int i = 0; i < outputs.size(); ++i) {
      const CUdeviceptr bound = run_bases_[plan_.outputs[i].buffer.index()];
      auto* data = static_cast<std::byte*>(outputs[i].mutable_data());
      const size_t bytes = outputs[i].type().byte_size();
      SLUICE_RETURN_IF_ERROR(
          IsOnDevice(outputs[i])
              ? CopyOnDevice(bound, ToDevicePointer(data), bytes)
              : queue_->Download(bound, {data, bytes}));
    }
    // On the caller's stream, results that stay on the device are ordered as
    // the rest of the caller's work is.
    const bool caller_waits = shared_->options.stream != nullptr &&
                              std::ranges::all_of(outputs, IsOnDevice);
    return caller_waits ? absl::OkStatus() : queue_->Wait();
  }

  std::shared_ptr<const Shared> shared_;
  const Gpu& gpu_;
  const Plan& plan_;
  const Pools& pools_;
  DeviceMemory arena_;
  DeviceMemory state_;
  Mailbox mailbox_;
  Bases own_bases_;
  Bases run_bases_;  // The same, but for the caller's tensors used in place.
  Launcher load_;
  Launcher run_;
  Launcher store_;
  std::unique_ptr<Queue> queue_;  // Goes first, and waits for the device.
};

}  // namespace

absl::Status CheckRoomFor(const Gpu& gpu, const Plan& plan, const void* arena) {
  const Pools pools(plan);
  // What setting up needs is freed before the rest is allocated.
  return CheckRoom(
      gpu, pools.weights.bytes() +
               std::max(pools.setup.bytes(), pools.SessionBytes(arena)));
}

absl::StatusOr<std::unique_ptr<Executable>> CreateExecutable(
    const Gpu& gpu, const CudaOptions& options, Plan plan, Code code,
    void* arena, bool allow_threads) {
  plan.setup = plan.load = plan.run = plan.store = {};
  const auto shared = std::make_shared<Shared>(
      Shared{gpu, options, std::move(plan), std::move(code), allow_threads});
  SLUICE_RETURN_IF_ERROR(SetUpWeights(*shared));
  auto executable = std::make_unique<GpuExecutable>(shared);
  SLUICE_RETURN_IF_ERROR(executable->Start(arena, /*is_first=*/true));
  for (Buffer& buffer : shared->plan.buffers) buffer.data = {};
  return executable;
}

}  // namespace sluice::cuda

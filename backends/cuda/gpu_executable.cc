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
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

using lowering::Buffer;
using lowering::Plan;
using lowering::Port;

// The buffers that share an allocation.
enum class Pool : uint8_t { kWeights, kSetup, kArena, kState };

Pool PoolOf(const Buffer& buffer) {
  using enum Buffer::Kind;
  if (buffer.kind == kConstant || buffer.kind == kPrepared) {
    return Pool::kWeights;
  }
  if (buffer.kind == kSetupArena || buffer.kind == kSetupSource) {
    return Pool::kSetup;
  }
  return buffer.kind == kArena ? Pool::kArena : Pool::kState;
}

int64_t Padded(int64_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

int64_t BytesOf(const Plan& plan, Pool pool) {
  int64_t bytes = 0;
  for (const Buffer& buffer : plan.buffers) {
    if (PoolOf(buffer) == pool) bytes = Padded(bytes) + buffer.bytes;
  }
  return bytes;
}

int64_t SessionBytes(const Plan& plan, const void* arena) {
  return BytesOf(plan, Pool::kState) +
         (arena == nullptr ? BytesOf(plan, Pool::kArena) : 0);
}

// Allocates a pool and notes where its buffers lie.
absl::StatusOr<DeviceMemory> AllocatePool(const Gpu& gpu, const Plan& plan,
                                          Pool pool, Bases& bases) {
  SLUICE_ASSIGN_OR_RETURN(DeviceMemory memory,
                          Allocate(gpu, BytesOf(plan, pool)));
  CUdeviceptr next = ToDevicePointer(memory.get());
  for (int i = 0; i < plan.buffers.size(); ++i) {
    if (PoolOf(plan.buffers[i]) != pool) continue;
    bases[i] = next;
    next += Padded(plan.buffers[i].bytes);
  }
  return memory;
}

absl::Status UploadData(const Plan& plan, Pool pool, const Bases& bases,
                        Queue& queue) {
  for (int i = 0; i < plan.buffers.size(); ++i) {
    if (PoolOf(plan.buffers[i]) != pool) continue;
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
  DeviceMemory weights;
  Bases bases;  // Of the weights.
};

absl::Status SetUpWeights(Shared& shared) {
  const Gpu& gpu = shared.gpu;
  const Plan& plan = shared.plan;
  shared.bases.resize(plan.buffers.size() + 2);  // And the mailbox's two.
  SLUICE_ASSIGN_OR_RETURN(
      shared.weights, AllocatePool(gpu, plan, Pool::kWeights, shared.bases));
  Bases bases = shared.bases;
  SLUICE_ASSIGN_OR_RETURN(const DeviceMemory setup_memory,
                          AllocatePool(gpu, plan, Pool::kSetup, bases));
  Launcher setup(gpu, shared.code.setup);
  SLUICE_ASSIGN_OR_RETURN(const std::unique_ptr<Queue> queue,
                          Queue::Create(gpu, nullptr,
                                        BytesOf(plan, Pool::kWeights) +
                                            BytesOf(plan, Pool::kSetup)));
  SLUICE_RETURN_IF_ERROR(UploadData(plan, Pool::kWeights, bases, *queue));
  SLUICE_RETURN_IF_ERROR(UploadData(plan, Pool::kSetup, bases, *queue));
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
        own_bases_(shared_->bases),
        load_(gpu_, shared_->code.load),
        run_(gpu_, shared_->code.run),
        store_(gpu_, shared_->code.store) {}

  // The first of a family dumps its graphs and gives the variables their data.
  absl::Status Start(void* arena, bool is_first) {
    if (arena == nullptr) {
      SLUICE_ASSIGN_OR_RETURN(
          arena_, AllocatePool(gpu_, plan_, Pool::kArena, own_bases_));
    } else if (const int64_t bytes = BytesOf(plan_, Pool::kArena); bytes > 0) {
      SLUICE_RETURN_IF_ERROR(
          Annotate(CheckOnDevice(gpu_, arena, bytes), "the arena"));
      own_bases_[plan_.arena.index()] = ToDevicePointer(arena);
    }
    SLUICE_ASSIGN_OR_RETURN(
        state_, AllocatePool(gpu_, plan_, Pool::kState, own_bases_));
    const MailboxLayout& layout = shared_->code.mailbox;
    SLUICE_RETURN_IF_ERROR(mailbox_.Open(gpu_, layout, shared_->allow_threads));
    own_bases_[layout.buffer.index()] = mailbox_.device_address();
    own_bases_[layout.watched.index()] = mailbox_.watched_address();
    const CudaOptions& options = shared_->options;
    SLUICE_ASSIGN_OR_RETURN(
        queue_, Queue::Create(gpu_, static_cast<CUstream>(options.stream),
                              BytesOf(plan_, Pool::kState)));
    const auto prepare = [&](Launcher& launcher, std::string_view block) {
      return launcher.Prepare(own_bases_,
                              is_first ? DotPath(options, block) : "");
    };
    SLUICE_RETURN_IF_ERROR(prepare(load_, "load"));
    SLUICE_RETURN_IF_ERROR(prepare(run_, "run"));
    SLUICE_RETURN_IF_ERROR(prepare(store_, "store"));
    if (!is_first) return absl::OkStatus();
    SLUICE_RETURN_IF_ERROR(
        UploadData(plan_, Pool::kState, own_bases_, *queue_));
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
      SLUICE_RETURN_IF_ERROR(CheckRoom(gpu_, SessionBytes(plan_, arena)));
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
  // What setting up needs is freed before the rest is allocated.
  return CheckRoom(
      gpu, BytesOf(plan, Pool::kWeights) + std::max(BytesOf(plan, Pool::kSetup),
                                                    SessionBytes(plan, arena)));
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

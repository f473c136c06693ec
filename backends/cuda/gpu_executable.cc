#include "sluice/backends/cuda/gpu_executable.h"

#include <cuda.h>

#include <algorithm>
#include <atomic>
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
#include "sluice/backends/cuda/host_weights.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/launching/launcher.h"
#include "sluice/backends/cuda/launching/mailbox.h"
#include "sluice/backends/cuda/launching/stretch_launchers.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/device.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/session/allocator.h"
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

using enum Buffer::Kind;

Bases BasesOf(const Addresses& addresses) {
  Bases bases(addresses.size() + 2);  // And the mailbox's two.
  std::ranges::transform(addresses, bases.begin(), ToDevicePointer);
  return bases;
}

// The host keeps none of an array that is still in its file.
absl::Status UploadArray(const Array& data, const StridedBytes& to,
                         Queue& queue) {
  SLUICE_ASSIGN_OR_RETURN(const Array in_memory,
                          internal::Deferred::InMemory(data));
  const size_t each = in_memory.bytes().size() / to.count;
  for (int64_t i = 0; i < to.count; ++i) {
    SLUICE_RETURN_IF_ERROR(
        queue.Upload(in_memory.bytes().subspan(i * each, each),
                     ToDevicePointer(to.first) + i * to.stride));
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

struct CompiledForGpu final : CompiledPlan {
  CompiledForGpu(const GpuAllocator& allocator, const CudaOptions& options,
                 const Plan& plan, Code code, bool allow_threads)
      : allocator(allocator),
        options(options),
        inputs(plan.inputs),
        outputs(plan.outputs),
        arena(plan.arena),
        arena_bytes(plan.buffers[arena.index()].bytes),
        traffic_bytes(
            Pool(allocator, plan.buffers, {kInput, kOutput, kVariable})
                .bytes()),
        code(std::move(code)),
        allow_threads(allow_threads) {}

  absl::Status SetUp(const Plan& plan, Addresses weights) const override;
  absl::StatusOr<std::unique_ptr<Executable>> Bind(
      Addresses addresses) const override;

  const GpuAllocator& allocator;
  const Gpu& gpu = allocator.gpu();
  const CudaOptions& options;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  lowering::BufferId arena;
  int64_t arena_bytes;
  int64_t traffic_bytes;
  Code code;
  bool allow_threads;
  HostWeights late_weights;
  std::optional<GpuCollectives> collectives;
  mutable std::atomic_flag
      is_bound;  // Only the first executable dumps its graphs.
};

class GpuExecutable final : public Executable {
 public:
  GpuExecutable(const CompiledForGpu& plan, const Addresses& addresses)
      : gpu_(plan.gpu),
        plan_(plan),
        own_bases_(BasesOf(addresses)),
        load_(gpu_, plan.code.load),
        run_(gpu_, plan.code.run),
        store_(gpu_, plan.code.store) {}

  absl::Status Start(bool dumps) {
    if (plan_.arena_bytes > 0) {  // It may be the caller's.
      const void* arena = ToPointer(own_bases_[plan_.arena.index()]);
      SLUICE_RETURN_IF_ERROR(
          Annotate(CheckOnDevice(gpu_, arena, plan_.arena_bytes), "the arena"));
    }
    const MailboxLayout& layout = plan_.code.mailbox;
    SLUICE_RETURN_IF_ERROR(mailbox_.Open(gpu_, layout, plan_.allow_threads));
    own_bases_[layout.buffer.index()] = mailbox_.device_address();
    own_bases_[layout.watched.index()] = mailbox_.watched_address();
    const CudaOptions& options = plan_.options;
    SLUICE_ASSIGN_OR_RETURN(
        queue_, Queue::Create(gpu_, static_cast<CUstream>(options.stream),
                              plan_.traffic_bytes));
    const auto prepare = [&](Launcher& launcher, std::string_view block) {
      return launcher.Prepare(own_bases_, dumps ? DotPath(options, block) : "");
    };
    if (const auto& collectives = plan_.collectives) {
      const bool draws = dumps && !options.dump_directory.empty();
      stretches_.emplace(*collectives, plan_.code.run.on_stream,
                         draws ? options.dump_directory + "/run" : "");
    }
    SLUICE_RETURN_IF_ERROR(prepare(load_, "load"));
    SLUICE_RETURN_IF_ERROR(prepare(run_, "run"));
    return prepare(store_, "store");
  }

  absl::Status Run(absl::Span<const BufferView> inputs,
                   absl::Span<const BufferView> outputs,
                   HostLink& host) override {
    return gpu_.Enter([&] {
      run_bases_ = own_bases_;
      SLUICE_RETURN_IF_ERROR(Bind("input", plan_.inputs, inputs));
      SLUICE_RETURN_IF_ERROR(Bind("output", plan_.outputs, outputs));
      SLUICE_ASSIGN_OR_RETURN(
          const bool in_place,
          stretches_ ? false : run_.Admit(run_bases_, *queue_, mailbox_, host));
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

  absl::Status Download(const StridedBytes& from,
                        absl::Span<std::byte> to) override {
    return gpu_.Enter([&] {
      const size_t each = to.size() / from.count;
      for (int64_t i = 0; i < from.count; ++i) {
        SLUICE_RETURN_IF_ERROR(
            queue_->Download(ToDevicePointer(from.first) + i * from.stride,
                             to.subspan(i * each, each)));
      }
      return queue_->Wait();
    });
  }

  absl::Status Upload(const Array& from, const StridedBytes& to) override {
    return gpu_.Enter([&] {
      SLUICE_RETURN_IF_ERROR(UploadArray(from, to, *queue_));
      return queue_->Wait();
    });
  }

 private:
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
        stretches_
            ? stretches_->Run(run_bases_, *queue_, mailbox_, host)
            : run_.Launch(run_bases_, *queue_, mailbox_, host, host.trace()));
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
    const bool caller_waits = plan_.options.stream != nullptr &&
                              std::ranges::all_of(outputs, IsOnDevice);
    return caller_waits ? absl::OkStatus() : queue_->Wait();
  }

  const Gpu& gpu_;
  const CompiledForGpu& plan_;
  Mailbox mailbox_;
  Bases own_bases_;
  Bases run_bases_;  // The same, but for the caller's tensors used in place.
  Launcher load_;
  Launcher run_;
  Launcher store_;
  std::optional<StretchLaunchers> stretches_;  // In place of `run_`.
  std::unique_ptr<Queue> queue_;  // Goes first, and waits for the device.
};

absl::Status CompiledForGpu::SetUp(const Plan& plan, Addresses weights) const {
  std::vector<Buffer::Kind> scratch_kinds = {kSetupArena};
  std::vector<Buffer::Kind> uploaded = {kConstant};
  HostWeights sources;
  if (KeepsSourcesOnHost(plan)) {
    SLUICE_ASSIGN_OR_RETURN(sources, HostWeights::Pin(gpu, plan, kSetupSource));
    sources.Place(weights);
  } else {
    scratch_kinds.push_back(kSetupSource);
    uploaded.push_back(kSetupSource);
  }
  SLUICE_ASSIGN_OR_RETURN(const Allocation scratch,
                          Pool(allocator, plan.buffers, scratch_kinds)
                              .Allocate("preparing the weights", weights));
  const Bases bases = BasesOf(weights);
  const int64_t traffic = Pool(allocator, plan.buffers, uploaded).bytes();
  return gpu.Enter([&] {
    Launcher setup(gpu, code.setup);
    SLUICE_ASSIGN_OR_RETURN(const std::unique_ptr<Queue> queue,
                            Queue::Create(gpu, nullptr, traffic));
    for (int i = 0; i < plan.buffers.size(); ++i) {
      if (std::ranges::count(uploaded, plan.buffers[i].kind) == 0) continue;
      SLUICE_RETURN_IF_ERROR(
          UploadArray(plan.buffers[i].data, {weights[i]}, *queue));
    }
    SLUICE_RETURN_IF_ERROR(setup.Prepare(bases, DotPath(options, "setup")));
    Mailbox mailbox;  // Setting up has no loops and no streams.
    HostLink host;
    SLUICE_RETURN_IF_ERROR(setup.Launch(bases, *queue, mailbox, host));
    return queue->Wait();
  });
}

absl::StatusOr<std::unique_ptr<Executable>> CompiledForGpu::Bind(
    Addresses addresses) const {
  late_weights.Place(addresses);
  auto executable = std::make_unique<GpuExecutable>(*this, addresses);
  SLUICE_RETURN_IF_ERROR(gpu.Enter(
      [&] { return executable->Start(/*dumps=*/!is_bound.test_and_set()); }));
  return executable;
}

}  // namespace

absl::StatusOr<std::unique_ptr<CompiledPlan>> MakeCompiledPlan(
    const GpuAllocator& allocator, const CudaOptions& options, const Plan& plan,
    Code code, const std::optional<GpuCollectives>& collectives,
    bool allow_threads) {
  auto compiled = std::make_unique<CompiledForGpu>(
      allocator, options, plan, std::move(code), allow_threads);
  if (collectives) compiled->collectives.emplace(*collectives);
  SLUICE_ASSIGN_OR_RETURN(compiled->late_weights,
                          HostWeights::Pin(allocator.gpu(), plan, kLate));
  return compiled;
}

}  // namespace sluice::cuda

#include "sluice/backends/cpu/backend.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "sluice/backends/collectives/cluster.h"
#include "sluice/backends/cpu/attention/attention_kernel.h"
#include "sluice/backends/cpu/compile.h"
#include "sluice/backends/cpu/fetch.h"
#include "sluice/backends/cpu/host_memory.h"
#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/cpu/late_constant.h"
#include "sluice/backends/cpu/products/block_product.h"
#include "sluice/backends/cpu/products/pool.h"
#include "sluice/backends/cpu/setup.h"
#include "sluice/backends/cpu/tracer.h"
#include "sluice/backends/cpu/workers.h"
#include "sluice/backends/session/allocator.h"
#include "sluice/backends/session/host_link.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/problem.h"

namespace sluice::cpu {
namespace {

using internal::Deferred;
using lowering::Buffer;
using lowering::Port;
using enum Buffer::Kind;

class HostAllocator final : public Allocator {
 public:
  const void* space() const override { return nullptr; }
  int64_t alignment() const override { return kAlignment; }

  absl::StatusOr<Allocation> Allocate(int64_t bytes,
                                      std::string_view purpose) const override {
    return AllocateHost(Aligned(bytes), purpose);
  }
  absl::Status CheckRoom(int64_t /*bytes*/) const override {
    return absl::OkStatus();
  }
};

// Executes blocks that were compiled together, for one session.
class Runner {
 public:
  explicit Runner(std::vector<std::byte*> addresses) {
    context_.buffers = std::move(addresses);
  }

  std::vector<std::byte*>& addresses() { return context_.buffers; }

  absl::Status Prepare(const Compilation& compilation) {
    for (const Compilation::StateFactory& make : compilation.state_factories) {
      SLUICE_ASSIGN_OR_RETURN(context_.states.emplace_back(), make());
    }
    if (compilation.threads > 1) workers_.emplace(compilation.threads);
    return absl::OkStatus();
  }

  absl::Status Run(const Kernel& block, HostLink& host,
                   Trace* trace = nullptr) {
    context_.host = &host;
    const bool on_workers = workers_.has_value() && block.cost().threads > 1;
    std::optional<Tracer> tracer;
    context_.tracer =
        trace != nullptr ? &tracer.emplace(*trace, on_workers) : nullptr;
    if (on_workers) {
      workers_->Enter([&] { block.Run(context_); });
    } else {
      block.Run(context_);
    }
    return context_.TakeFailure();
  }

 private:
  Context context_;
  std::optional<Workers> workers_;
};

struct Code final : CompiledPlan {
  absl::Status SetUp(const lowering::Plan& plan,
                     Addresses weights) const override;
  absl::StatusOr<std::unique_ptr<Executable>> Bind(
      Addresses addresses) const override;

  std::vector<Port> inputs;
  std::vector<Port> outputs;

  Compilation compilation;
  KernelPtr load;
  KernelPtr run;
  KernelPtr store;
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Code& code, Addresses addresses)
      : code_(code), runner_(std::move(addresses)) {}

  absl::Status Prepare() { return runner_.Prepare(code_.compilation); }

  absl::Status Run(absl::Span<const BufferView> inputs,
                   absl::Span<const BufferView> outputs,
                   HostLink& host) override {
    Bind(code_.inputs, inputs);
    Bind(code_.outputs, outputs);
    return runner_.Run(*code_.run, host, host.trace());
  }
  absl::Status Load(HostLink& host) override {
    return runner_.Run(*code_.load, host);
  }
  absl::Status Store(HostLink& host) override {
    return runner_.Run(*code_.store, host);
  }

  absl::Status Download(const StridedBytes& from,
                        absl::Span<std::byte> to) override {
    const size_t each = to.size() / from.count;
    for (int64_t i = 0; i < from.count; ++i) {
      std::copy_n(from.first + i * from.stride, each, to.data() + i * each);
    }
    return absl::OkStatus();
  }

  absl::Status Upload(const Array& from, const StridedBytes& to) override {
    const size_t each = from.type().byte_size() / to.count;
    if (to.count == 1) return Deferred::Read(from, {to.first, each});
    for (int64_t i = 0; i < to.count; ++i) {
      std::copy_n(from.bytes().data() + i * each, each,
                  to.first + i * to.stride);
    }
    return absl::OkStatus();
  }

 private:
  std::byte*& AddressOf(const Port& port) {
    return runner_.addresses()[port.buffer.index()];
  }
  void Bind(const std::vector<Port>& ports,
            absl::Span<const BufferView> views) {
    for (int i = 0; i < ports.size(); ++i) {
      AddressOf(ports[i]) =
          static_cast<std::byte*>(const_cast<void*>(views[i].data()));
    }
  }

  const Code& code_;
  Runner runner_;
};

absl::Status Code::SetUp(const lowering::Plan& plan, Addresses weights) const {
  for (int i = 0; i < weights.size(); ++i) {
    const Buffer& buffer = plan.buffers[i];
    if (buffer.kind != kSetupSource || Deferred::Is(buffer.data)) continue;
    weights[i] = const_cast<std::byte*>(buffer.data.bytes().data());
  }
  const HostAllocator allocator;
  SLUICE_ASSIGN_OR_RETURN(const Allocation arena,
                          Pool(allocator, plan.buffers, {kSetupArena})
                              .Allocate("preparing the weights", weights));
  Compilation for_setup = {.threads = compilation.threads};
  SLUICE_ASSIGN_OR_RETURN(const KernelPtr setup, CompileSetup(plan, for_setup));
  Runner runner(std::move(weights));
  SLUICE_RETURN_IF_ERROR(runner.Prepare(for_setup));
  HostLink host;
  return runner.Run(*setup, host);
}

absl::StatusOr<std::unique_ptr<Executable>> Code::Bind(
    Addresses addresses) const {
  auto executable =
      std::make_unique<CpuExecutable>(*this, std::move(addresses));
  SLUICE_RETURN_IF_ERROR(executable->Prepare());
  return executable;
}

class CpuBackend final : public Backend, public lowering::Target {
 public:
  // With 0 threads, it takes its share of the cores.
  explicit CpuBackend(int threads) : threads_(threads) {}

  lowering::Target& target() override { return *this; }
  const Allocator& allocator() const override { return allocator_; }

  int64_t alignment() const override { return kAlignment; }

  // The same at any thread count, so that the results are too.
  bool FusesRows(int64_t row_count, int64_t row_length) const override {
    return row_count >= 16 || row_length <= int64_t{1} << 16;
  }

  int64_t longest_fused_image_row() const override { return 2048; }

  bool TakesBlocks(const lowering::BlockMatMulStep& step) const override {
    return SuitsBlockProduct(step);
  }

  bool TakesPool(const lowering::PoolStep& step) const override {
    return SuitsPoolKernel(step);
  }

  bool Fetches(const Array& constant) const override {
    return Deferred::HasParts(constant);
  }

  int64_t StagingBytes(const lowering::Plan& plan) const override {
    int64_t bytes = 0;
    const auto add = [&](int64_t more) {
      bytes += std::min(more, scheduler::kMaxTotalBytes - bytes);
    };
    for (const HostStream& stream : plan.streams) add(stream.type.byte_size());
    for (const Buffer& buffer : plan.buffers) {
      if (buffer.kind == kLate) add(LateConstant::HeldBytes(buffer.bytes));
    }
    return bytes;
  }

  int64_t CreationBytes(const lowering::Plan& plan) const override {
    return SetupPeakBytes(plan);
  }

  bool TakesAttention(DType /*dtype*/, int64_t key_width,
                      int64_t value_width) const override {
    return std::max(key_width, value_width) <= kWidestAttention;
  }

  std::optional<lowering::Needs> Query(const lowering::Work& work) override {
    return QueryStep(work, threads());
  }

  absl::StatusOr<std::unique_ptr<CompiledPlan>> Compile(
      const lowering::Plan& plan,
      absl::Span<const sluice::Kernel> kernels) override {
    auto code = std::make_unique<Code>();
    code->inputs = plan.inputs;
    code->outputs = plan.outputs;
    Compilation& compilation =
        code->compilation = {threads(), {kernels.begin(), kernels.end()}};
    SLUICE_ASSIGN_OR_RETURN(compilation.fetcher, Fetcher::Open(plan));
    SLUICE_ASSIGN_OR_RETURN(code->load, CompileBlock(plan.load, compilation));
    SLUICE_ASSIGN_OR_RETURN(code->run, CompileBlock(plan.run, compilation));
    SLUICE_ASSIGN_OR_RETURN(code->store, CompileBlock(plan.store, compilation));
    return code;
  }

 private:
  // Settled when the first step is lowered. By then, a program that needs the
  // other replicas has joined them.
  int threads() {
    std::call_once(settled_, [&] {
      const int available = AvailableThreads();
      const auto* cluster = collectives::Cluster::Joined();
      if (threads_ == 0)
        threads_ = cluster != nullptr ? cluster->cores() : available;
      threads_ = std::min(threads_, available);
    });
    return threads_;
  }

  HostAllocator allocator_;
  std::once_flag settled_;
  int threads_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Backend>> OpenBackend(
    const SessionOptions& options) {
  if (options.threads < 0) {
    return InvalidArgument("the thread count must not be negative, but is ",
                           options.threads);
  }
  return std::make_shared<CpuBackend>(options.threads);
}

}  // namespace sluice::cpu

#include "sluice/backends/cpu/backend.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "sluice/backends/cpu/compile.h"
#include "sluice/backends/cpu/host_memory.h"
#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/cpu/setup.h"
#include "sluice/backends/cpu/tracer.h"
#include "sluice/backends/cpu/workers.h"
#include "sluice/backends/session/host_link.h"
#include "sluice/backends/session/pool.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cpu {
namespace {

using internal::Deferred;
using lowering::Buffer;
using lowering::Port;
using enum Buffer::Kind;

// Gives the buffers of some kinds their addresses, in one block.
absl::StatusOr<HostMemory> PlaceBuffers(const std::vector<Buffer>& buffers,
                                        absl::Span<const Buffer::Kind> kinds,
                                        std::string_view purpose,
                                        std::vector<std::byte*>& addresses) {
  const Pool pool(buffers, kinds, kAlignment);
  SLUICE_ASSIGN_OR_RETURN(HostMemory block,
                          AllocateHost(Aligned(pool.bytes()), purpose));
  pool.Place(block.get(), addresses);
  return block;
}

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
    if (trace != nullptr) context_.tracer = &tracer.emplace(*trace, on_workers);
    if (on_workers) {
      workers_->Enter([&] { block.Run(context_); });
    } else {
      block.Run(context_);
    }
    context_.tracer = nullptr;
    return std::exchange(context_.failure, absl::OkStatus());
  }

 private:
  Context context_;
  std::optional<Workers> workers_;
};

// What a session and its forks share.
struct Code {
  std::vector<Buffer> buffers;  // Only the constants still have their data.
  std::vector<std::byte*> weight_addresses;
  HostMemory prepared;
  lowering::BufferId arena;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> variables;

  Compilation compilation;
  KernelPtr load;
  KernelPtr run;
  KernelPtr store;
};

class CpuExecutable final : public Executable {
 public:
  static absl::StatusOr<std::unique_ptr<CpuExecutable>> Create(
      std::shared_ptr<const Code> code, void* arena) {
    auto self = std::make_unique<CpuExecutable>(std::move(code));
    const std::vector<Buffer>& buffers = self->code_->buffers;
    std::vector<std::byte*>& addresses = self->runner_.addresses();
    if (arena != nullptr) {
      addresses[self->code_->arena.index()] = static_cast<std::byte*>(arena);
    } else {
      SLUICE_ASSIGN_OR_RETURN(
          self->arena_,
          PlaceBuffers(buffers, {kArena}, "the arena", addresses));
    }
    SLUICE_ASSIGN_OR_RETURN(self->variables_,
                            PlaceBuffers(buffers, {kVariable, kResident},
                                         "the variables", addresses));
    SLUICE_RETURN_IF_ERROR(self->runner_.Prepare(self->code_->compilation));
    return self;
  }

  explicit CpuExecutable(std::shared_ptr<const Code> code)
      : code_(std::move(code)), runner_(code_->weight_addresses) {}

  absl::Status Run(absl::Span<const BufferView> inputs,
                   absl::Span<const BufferView> outputs,
                   HostLink& host) override {
    Bind(code_->inputs, inputs);
    Bind(code_->outputs, outputs);
    return runner_.Run(*code_->run, host, host.trace());
  }
  absl::Status Load(HostLink& host) override {
    return runner_.Run(*code_->load, host);
  }
  absl::Status Store(HostLink& host) override {
    return runner_.Run(*code_->store, host);
  }

  absl::Status ReadVariable(int index, absl::Span<std::byte> bytes) override {
    std::copy_n(AddressOf(code_->variables[index]), bytes.size(), bytes.data());
    return absl::OkStatus();
  }
  absl::Status WriteVariable(int index,
                             absl::Span<const std::byte> bytes) override {
    std::ranges::copy(bytes, AddressOf(code_->variables[index]));
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Executable>> Fork(void* arena) override {
    return Create(code_, arena);
  }

  std::byte*& AddressOf(const Port& port) {
    return runner_.addresses()[port.buffer.index()];
  }

 private:
  void Bind(const std::vector<Port>& ports,
            absl::Span<const BufferView> views) {
    for (int i = 0; i < ports.size(); ++i) {
      AddressOf(ports[i]) =
          static_cast<std::byte*>(const_cast<void*>(views[i].data()));
    }
  }

  std::shared_ptr<const Code> code_;
  HostMemory arena_;
  HostMemory variables_;
  Runner runner_;
};

// Writes the prepared buffers, and then forgets all that this took.
absl::Status RunSetup(const lowering::Plan& plan,
                      std::vector<std::byte*> addresses, int threads) {
  SLUICE_ASSIGN_OR_RETURN(const HostMemory arena,
                          PlaceBuffers(plan.buffers, {kSetupArena},
                                       "preparing the weights", addresses));
  Compilation compilation = {.threads = threads};
  SLUICE_ASSIGN_OR_RETURN(const KernelPtr setup,
                          CompileSetup(plan, compilation));
  Runner runner(std::move(addresses));
  SLUICE_RETURN_IF_ERROR(runner.Prepare(compilation));
  HostLink host;
  return runner.Run(*setup, host);
}

class CpuBackend final : public Backend, public lowering::Target {
 public:
  explicit CpuBackend(int threads) : threads_(threads) {}

  lowering::Target& target() override { return *this; }

  int64_t alignment() const override { return kAlignment; }

  // The same at any thread count, so that the results are too.
  bool FusesRows(int64_t row_count, int64_t row_length) const override {
    return row_count >= 16 || row_length <= int64_t{1} << 16;
  }

  std::optional<lowering::Needs> Query(const lowering::Work& work) override {
    return QueryStep(work, threads_);
  }

  absl::StatusOr<std::unique_ptr<Executable>> Compile(
      lowering::Plan plan, absl::Span<const sluice::Kernel> kernels,
      void* arena) override {
    auto code = std::make_shared<Code>(
        Code{.arena = plan.arena,
             .inputs = plan.inputs,
             .outputs = plan.outputs,
             .variables = plan.variables,
             .compilation = {threads_, {kernels.begin(), kernels.end()}}});
    Compilation& compilation = code->compilation;
    SLUICE_ASSIGN_OR_RETURN(code->load, CompileBlock(plan.load, compilation));
    SLUICE_ASSIGN_OR_RETURN(code->run, CompileBlock(plan.run, compilation));
    SLUICE_ASSIGN_OR_RETURN(code->store, CompileBlock(plan.store, compilation));

    std::vector<std::byte*>& addresses = code->weight_addresses;
    for (Buffer& buffer : plan.buffers) {
      // A session depends on no file, which someone could overwrite.
      const bool in_file = Deferred::Is(buffer.data);
      if (in_file && buffer.kind == kConstant) buffer.kind = kPrepared;
      const bool given =
          !in_file && (buffer.kind == kConstant || buffer.kind == kSetupSource);
      addresses.push_back(
          given ? const_cast<std::byte*>(buffer.data.bytes().data()) : nullptr);
      code->buffers.push_back({buffer.kind, buffer.bytes});
      if (buffer.kind == kConstant) code->buffers.back().data = buffer.data;
    }
    SLUICE_ASSIGN_OR_RETURN(code->prepared,
                            PlaceBuffers(plan.buffers, {kPrepared},
                                         "the prepared weights", addresses));
    SLUICE_RETURN_IF_ERROR(RunSetup(plan, addresses, threads_));

    SLUICE_ASSIGN_OR_RETURN(std::unique_ptr<CpuExecutable> executable,
                            CpuExecutable::Create(std::move(code), arena));
    for (const Port& variable : plan.variables) {
      const Buffer& start = plan.buffers[variable.buffer.index()];
      SLUICE_RETURN_IF_ERROR(Deferred::Read(
          start.data,
          absl::MakeSpan(executable->AddressOf(variable), start.bytes)));
    }
    return executable;
  }

 private:
  int threads_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Backend>> OpenBackend(
    const SessionOptions& options) {
  if (options.threads < 0) {
    return InvalidArgument("the thread count must not be negative, but is ",
                           options.threads);
  }
  const int available = AvailableThreads();
  return std::make_shared<CpuBackend>(
      options.threads == 0 ? available : std::min(options.threads, available));
}

}  // namespace sluice::cpu

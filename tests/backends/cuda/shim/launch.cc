// Runs a launch, with a fiber for each thread that has to wait.
//
// Each warp runs as far as it can before the next one starts, and each thread
// likewise within its warp. That is the schedule most likely to expose a
// missing barrier. This file is not built with sanitizers, which cannot follow
// its switches of stack.

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/half.h"
#include "sluice/tests/backends/cuda/shim/device.h"
#include "sluice/tests/backends/cuda/shim/shim.h"

// Saves the callee-saved registers and the stack pointer in *from, and resumes
// `to`. It is thirty times faster than swapcontext, which makes a system call.
extern "C" void SluiceSwitchStack(void** from, void* to);
asm(R"(
  .pushsection .text
  .type SluiceSwitchStack, @function
SluiceSwitchStack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace sluice::cuda {
namespace {

constexpr uint32_t kWarp = 32;
constexpr uint32_t kMaxThreads = 1024;
constexpr size_t kStackBytes = size_t{1} << 20;
constexpr size_t kGuardBytes = size_t{1} << 16;

enum class State : uint8_t { kNew, kReady, kInWarp, kAtBarrier, kDone };

struct Fiber {
  State state = State::kNew;
  int line = 0;
  bool has_awaited = false;
  uint64_t offered = 0;
  void* stack_pointer = nullptr;
};

void** StackTop(uint32_t number) {
  static char* const stacks = [] {
    void* memory =
        mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    PCHECK(memory != MAP_FAILED);
    char* bytes = static_cast<char*>(memory);
    for (size_t i = 0; i < kMaxThreads; ++i) {
      PCHECK(mprotect(bytes + i * kStackBytes, kGuardBytes, PROT_NONE) == 0);
    }
    return bytes;
  }();
  // Staggered, or all tops would fall into the same cache sets.
  return reinterpret_cast<void**>(stacks + (number + 1) * kStackBytes -
                                  size_t{number % 128} * 576);
}

class Scheduler;
Scheduler* running = nullptr;

class Scheduler {
 public:
  Scheduler(const HostKernel& kernel, const HostLaunch& launch)
      : kernel_(kernel), launch_(launch), fibers_(launch.threads) {}

  absl::Status Run() {
    device_.block_size = {launch_.threads, 1, 1};
    device_.grid_size = {launch_.blocks, 1, 1};
    const uint32_t count = launch_.blocks - launch_.first_block;
    for (uint32_t i = 0; i < count && fault_.empty(); ++i) {
      device_.block = {launch_.first_block + InOrder(i, count), 0, 0};
      RunBlock();
    }
    if (fault_.empty()) return absl::OkStatus();
    return absl::InternalError(
        absl::StrCat(kernel_.name, ", block ", device_.block.x, ": ", fault_));
  }

  // The rest is called on fibers.
  static void Barrier(int line) { running->Wait(State::kAtBarrier, line); }

  static const uint64_t* Exchange(uint64_t value, uint32_t mask, int line) {
    if (mask != ~0U) running->Fail("a shuffle leaves out part of the warp");
    running->current().offered = value;
    running->Wait(State::kInWarp, line);
    return running->exchanged_.data();
  }

  static void Access(const void* address, size_t bytes, size_t alignment,
                     bool write) {
    const bool aligned = reinterpret_cast<uintptr_t>(address) % alignment == 0;
    const auto& may_access = running->launch_.may_access;
    const auto& may_read_early = running->launch_.may_read_early;
    if (may_read_early && !running->current().has_awaited &&
        (write || !may_read_early(address))) {
      running->Fail("it reaches more than a constant before AwaitInputs");
    }
    if (aligned && (!may_access || may_access(address, bytes, write))) return;
    running->fault_ =
        absl::StrCat("thread ", running->device_.thread.x, " makes ",
                     aligned ? "an out-of-bounds " : "a misaligned ",
                     write ? "write" : "read", " of ", bytes, " bytes");
    running->Wait(State::kDone, 0);
  }

  static void AwaitInputs() { running->current().has_awaited = true; }

  static void SetConditional(uint64_t handle, uint32_t value) {
    if (!running->launch_.set_conditional) {
      running->Fail("cudaGraphSetConditional is called outside a graph");
    }
    running->launch_.set_conditional(handle, value);
  }

  static uint32_t ReachHost(uint32_t* word, bool ordered,
                            const uint32_t* stored) {
    const auto& reach_host = running->launch_.reach_host;
    if (!reach_host) return stored != nullptr ? *word = *stored : *word;
    HostAccess access = {word, ordered};
    if (stored != nullptr) access.stored = *stored;
    const std::optional<uint32_t> value = reach_host(access);
    if (!value.has_value()) running->Fail("it cannot reach the host");
    return value.value_or(0);
  }

 private:
  static void Start() {
    running->kernel_.entry(running->launch_.parameters);
    running->Wait(State::kDone, 0);
  }

  Fiber& current() { return fibers_[device_.thread.x]; }

  void Wait(State state, int line) {
    current().state = state;
    current().line = line;
    SluiceSwitchStack(&current().stack_pointer, stack_pointer_);
  }

  // Never returns.
  void Fail(const char* fault) {
    fault_ = fault;
    Wait(State::kDone, 0);
  }

  uint32_t InOrder(uint32_t i, uint32_t count) const {
    return launch_.reverse ? count - 1 - i : i;
  }

  void Resume(uint32_t thread) {
    Fiber& fiber = fibers_[thread];
    device_.thread = {thread, 0, 0};
    const bool fresh = fiber.state == State::kNew;
    if (fresh) {
      // Six registers, Start's address, and a null one for it to return to.
      void** frame = StackTop(stacks_in_use_++) - 8;
      std::fill_n(frame, 8, nullptr);
      frame[6] = reinterpret_cast<void*>(&Start);
      fiber.stack_pointer = static_cast<void*>(frame);
    }
    SluiceSwitchStack(&stack_pointer_, fiber.stack_pointer);
    if (fresh && fiber.state == State::kDone) --stacks_in_use_;
  }

  // Whether these threads all wait at one place. If so, lets them go on.
  bool Release(uint32_t first, uint32_t count, State state) {
    for (uint32_t i = first; i < first + count; ++i) {
      if (fibers_[i].state != state || fibers_[i].line != fibers_[first].line) {
        return false;
      }
    }
    for (uint32_t i = first; i < first + count; ++i) {
      fibers_[i].state = State::kReady;
    }
    return true;
  }

  void RunWarp(uint32_t first) {
    const uint32_t count = std::min(kWarp, launch_.threads - first);
    while (true) {
      for (uint32_t i = 0; i < count && fault_.empty(); ++i) {
        Resume(first + InOrder(i, count));
      }
      if (count < kWarp || !Release(first, count, State::kInWarp)) return;
      for (uint32_t i = 0; i < count; ++i) {
        exchanged_[i] = fibers_[first + i].offered;
      }
    }
  }

  void RunBlock() {
    std::ranges::fill(fibers_, Fiber());
    stacks_in_use_ = 0;
    const uint32_t warps = (launch_.threads + kWarp - 1) / kWarp;
    do {
      for (uint32_t i = 0; i < warps; ++i) RunWarp(InOrder(i, warps) * kWarp);
    } while (fault_.empty() && Release(0, launch_.threads, State::kAtBarrier));
    for (uint32_t i = 0; i < launch_.threads && fault_.empty(); ++i) {
      if (fibers_[i].state == State::kDone) continue;
      fault_ = absl::StrCat(
          "deadlock: thread ", i, " waits at the ",
          fibers_[i].state == State::kInWarp ? "shuffle" : "barrier",
          " on line ", fibers_[i].line, ", which others never reach");
    }
  }

  const HostKernel& kernel_;
  const HostLaunch& launch_;
  DeviceCalls& device_ = TheDevice();
  std::vector<Fiber> fibers_;
  std::array<uint64_t, kWarp> exchanged_ = {};
  uint32_t stacks_in_use_ = 0;
  void* stack_pointer_ = nullptr;
  std::string fault_;
};

}  // namespace

DeviceCalls& TheDevice() {
  static DeviceCalls device = {
      .barrier = &Scheduler::Barrier,
      .exchange = &Scheduler::Exchange,
      .access = &Scheduler::Access,
      .await_inputs = &Scheduler::AwaitInputs,
      .set_conditional = &Scheduler::SetConditional,
      .reach_host = &Scheduler::ReachHost,
      .from_half = [](uint16_t bits) -> float {
        return std::bit_cast<Float16>(bits);
      },
      .to_half = [](float value) { return Float16(value).bits; }};
  return device;
}

absl::Status HostKernel::Run(const HostLaunch& launch) const {
  if (launch.threads == 0 || launch.threads > max_threads ||
      launch.first_block >= launch.blocks || launch.blocks > 0x7fffffff) {
    return InvalidArgument(name, " cannot be launched as ", launch.blocks,
                           " blocks of ", launch.threads, " threads");
  }
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  Scheduler scheduler(*this, launch);
  running = &scheduler;
  absl::Status status = scheduler.Run();
  running = nullptr;
  return status;
}

}  // namespace sluice::cuda

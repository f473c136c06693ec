// The steps of a plan as the GPU runs them.
//
// Commands still name addresses by buffer, so sessions with different memory
// share them. Both a graph and a plain stream are made from these.

#ifndef SLUICE_BACKENDS_CUDA_COMMANDS_COMMAND_H_
#define SLUICE_BACKENDS_CUDA_COMMANDS_COMMAND_H_

#include <cuda.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/backends/session/host_link.h"

namespace sluice::cuda {

// Stands for the handle of a conditional node, which only a graph has.
struct Handle {
  int32_t number = 0;
};

// Eight bytes of a kernel's parameter: plain bits, a device pointer or a
// handle.
using Word = std::variant<uint64_t, lowering::Address, Handle>;
// A struct takes several words.
using Parameter = std::vector<Word>;

struct Function {
  Kernel kernel;  // Until it is loaded. Of a user's kernel, just the name.
  bool is_users = false;
  CUfunction handle = nullptr;  // Once it is loaded.
};

// Holds each function once, at an address that stays.
class Functions {
 public:
  Function* Generated(Kernel kernel);
  Function* Users(const std::string& name);

 private:
  std::map<std::string, Function> generated_;
  std::map<std::string, Function> users_;
};

struct KernelCall {
  Function* function = nullptr;
  uint32_t blocks = 1;
  uint32_t threads = 1;
  std::vector<Parameter> parameters;
};

// The parameters of a call in the form that the driver takes.
class Arguments {
 public:
  // `handles` are by number.
  Arguments(const KernelCall& call, const Bases& bases,
            absl::Span<const uint64_t> handles = {});
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  void** addresses() { return addresses_.data(); }

 private:
  std::vector<uint64_t> words_;
  std::vector<void*> addresses_;
};

// One after another. With none, the command only joins its edges.
using KernelCalls = std::vector<KernelCall>;

struct LibraryCall {
  std::shared_ptr<Algorithm> algorithm;
  lowering::Address input;
  lowering::Address weights;
  lowering::Address output;
  lowering::Epilogue epilogue;
  lowering::Address workspace;
  std::optional<lowering::Address> values;  // Of attention.

  LibraryPointers Pointers(const Bases& bases) const;
  absl::Status Enqueue(const Bases& bases, CUstream stream) const;
};

// From pinned host memory. It needs no multiprocessor, so in a graph it runs
// beside kernels.
struct HostCopy {
  lowering::Address source;
  lowering::Address destination;
  int64_t bytes = 0;
};

// A request to the host, with the copies into the mailbox or out of it.
struct Transfer {
  uint32_t request = 0;
  KernelCalls before;
  KernelCalls after;
};

struct Command;

// In an order in which they can run one after another.
using Routine = std::vector<Command>;

// As lowering::BranchStep. In a graph, an If may lack its second routine.
struct Branch {
  lowering::Address selector;
  bool is_switch = false;
  std::vector<Routine> routines;
  // The command of the same routine that computes the selector, if known.
  std::optional<int32_t> decided_by;
  Handle handle;
};

struct Loop {
  std::optional<lowering::Address> condition;
  std::optional<int64_t> max_trips;
  lowering::Address counter;  // With max_trips.
  LoopLevel level = LoopLevel::kOuter;
  Transfer feed;  // Opens each pass, unless its request is 0.
  Routine body;
  Handle handle;
  // Set for a loop over slices, which nothing stops and whose body reads the
  // counter. On a stream, this kernel writes it.
  Function* numbers_slice = nullptr;
};

// One block of a plan, for each way of running it.
struct Forms {
  Routine on_stream;
  Routine in_graph;  // With the kernels that steer its branches and loops.
};

// Part of a routine that the host drives: see stretches.h.
struct Stretch {
  Forms forms;
};

struct Command {
  std::variant<KernelCalls, LibraryCall, HostCopy, Transfer, Branch, Loop,
               Stretch>
      action;
  std::vector<int32_t> after;  // As lowering::Step::after.
  std::string name;            // It holds users' text.
  bool communicates = false;   // It starts a collective, at some depth.

  bool is_barrier() const;
  std::vector<Routine*> bodies();

  // Puts the name before an error, unless that is from a command inside.
  absl::Status Blame(const absl::Status& status) const;
};

// At any depth, each before those inside it.
void ForEachCommand(Routine& routine, absl::FunctionRef<void(Command&)> visit);

// The positions of the commands that no other waits for.
std::vector<int32_t> Leaves(const Routine& routine);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_COMMANDS_COMMAND_H_

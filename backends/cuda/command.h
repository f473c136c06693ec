// The steps of a plan as the GPU runs them.
//
// Commands still name addresses by buffer, so sessions with different memory
// share them. Both a graph and a plain stream are made from these.

#ifndef SLUICE_BACKENDS_CUDA_COMMAND_H_
#define SLUICE_BACKENDS_CUDA_COMMAND_H_

#include <cuda.h>

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/cuda/memory.h"
#include "sluice/backends/host_link.h"
#include "sluice/backends/lowering/plan.h"
#include "sluice/backends/lowering/view.h"

namespace sluice::cuda {

// Eight bytes of a kernel's parameter: a device pointer, or plain bits.
using Word = std::variant<uint64_t, lowering::Address>;
// A struct takes several words.
using Parameter = std::vector<Word>;

struct KernelCall {
  const CUfunction* function = nullptr;  // Set when its module is loaded.
  uint32_t blocks = 1;
  uint32_t threads = 1;
  std::vector<Parameter> parameters;
};

// The parameters of a call in the form that the driver takes.
class Arguments {
 public:
  Arguments(const KernelCall& call, const Bases& bases);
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
  Algorithm* algorithm = nullptr;
  lowering::Address input;
  lowering::Address weights;
  lowering::Address output;
  lowering::Epilogue epilogue;
  lowering::Address workspace;

  LibraryPointers Pointers(const Bases& bases) const;
  absl::Status Enqueue(const Bases& bases, CUstream stream) const;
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

struct Branch {
  lowering::Address condition;
  Routine then_routine;
  Routine else_routine;
};

struct Loop {
  std::optional<lowering::Address> condition;
  std::optional<int64_t> max_trips;
  lowering::Address counter;  // With max_trips.
  LoopLevel level = LoopLevel::kOuter;
  Transfer feed;  // Opens each pass, unless its request is 0.
  Routine body;
};

struct Command {
  std::variant<KernelCalls, LibraryCall, Transfer, Branch, Loop> action;
  std::vector<int32_t> after;  // As lowering::Step::after.
  std::string name;            // It holds users' text.

  // Puts the name before an error, unless that is from a command inside.
  absl::Status Blame(const absl::Status& status) const;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_COMMAND_H_

#include "sluice/backends/cuda/commands/command.h"

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/overload.h"
#include "absl/status/status.h"
#include "sluice/backends/cuda/driver/memory.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/errors.h"

namespace sluice::cuda {

Function* Functions::Generated(Kernel kernel) {
  const auto [entry, is_new] = generated_.try_emplace(kernel.name);
  if (is_new) entry->second.kernel = std::move(kernel);
  return &entry->second;
}

Function* Functions::Users(const std::string& name) {
  return &users_.try_emplace(name, Function{{name}, /*is_users=*/true})
              .first->second;
}

Arguments::Arguments(const KernelCall& call, const Bases& bases,
                     absl::Span<const uint64_t> handles) {
  const absl::Overload resolve{
      [](uint64_t bits) { return bits; },
      [&](lowering::Address address) -> uint64_t {
        return Resolve(bases, address);
      },
      [&](Handle handle) { return handles[handle.number]; }};
  for (const Parameter& parameter : call.parameters) {
    for (const Word& word : parameter)
      words_.push_back(std::visit(resolve, word));
  }
  size_t start = 0;
  for (const Parameter& parameter : call.parameters) {
    addresses_.push_back(words_.data() + start);
    start += parameter.size();
  }
}

LibraryPointers LibraryCall::Pointers(const Bases& bases) const {
  LibraryPointers pointers = {.input = Resolve(bases, input),
                              .weights = Resolve(bases, weights),
                              .output = Resolve(bases, output)};
  if (epilogue.bias) pointers.bias = Resolve(bases, *epilogue.bias);
  if (epilogue.residual) pointers.residual = Resolve(bases, *epilogue.residual);
  if (values) pointers.values = Resolve(bases, *values);
  if (algorithm->workspace_bytes() > 0) {
    pointers.workspace = Resolve(bases, workspace);
  }
  return pointers;
}

absl::Status LibraryCall::Enqueue(const Bases& bases, CUstream stream) const {
  const std::scoped_lock lock(algorithm->mutex());
  return algorithm->Enqueue(Pointers(bases), stream);
}

bool Command::is_barrier() const {
  const auto* calls = std::get_if<KernelCalls>(&action);
  return calls != nullptr && calls->empty();
}

std::vector<Routine*> Command::bodies() {
  if (auto* branch = std::get_if<Branch>(&action)) {
    std::vector<Routine*> routines;
    routines.reserve(branch->routines.size());
    for (Routine& routine : branch->routines) routines.push_back(&routine);
    return routines;
  }
  if (auto* loop = std::get_if<Loop>(&action)) return {&loop->body};
  if (auto* stretch = std::get_if<Stretch>(&action))
    return {&stretch->forms.on_stream, &stretch->forms.in_graph};
  return {};
}

absl::Status Command::Blame(const absl::Status& status) const {
  if (status.ok() || std::holds_alternative<Branch>(action) ||
      std::holds_alternative<Loop>(action) ||
      std::holds_alternative<Stretch>(action)) {
    return status;
  }
  return Annotate(status, Quoted(name));
}

void ForEachCommand(Routine& routine, absl::FunctionRef<void(Command&)> visit) {
  for (Command& command : routine) {
    visit(command);
    for (Routine* body : command.bodies()) ForEachCommand(*body, visit);
  }
}

std::vector<int32_t> Leaves(const Routine& routine) {
  std::vector<bool> followed(routine.size());
  for (const Command& command : routine) {
    for (const int32_t earlier : command.after) followed[earlier] = true;
  }
  std::vector<int32_t> leaves;
  for (int32_t i = 0; i < routine.size(); ++i) {
    if (!followed[i]) leaves.push_back(i);
  }
  return leaves;
}

}  // namespace sluice::cuda

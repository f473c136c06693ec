#include "sluice/backends/cuda/command.h"

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <variant>

#include "absl/status/status.h"
#include "sluice/backends/cuda/libraries/library.h"
#include "sluice/backends/cuda/memory.h"
#include "sluice/backends/lowering/view.h"
#include "sluice/ir/errors.h"

namespace sluice::cuda {

Arguments::Arguments(const KernelCall& call, const Bases& bases) {
  for (const Parameter& parameter : call.parameters) {
    for (const Word& word : parameter) {
      const auto* address = std::get_if<lowering::Address>(&word);
      words_.push_back(address != nullptr ? Resolve(bases, *address)
                                          : std::get<uint64_t>(word));
    }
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
  if (algorithm->workspace_bytes() > 0) {
    pointers.workspace = Resolve(bases, workspace);
  }
  return pointers;
}

absl::Status LibraryCall::Enqueue(const Bases& bases, CUstream stream) const {
  const std::scoped_lock lock(algorithm->mutex());
  return algorithm->Enqueue(Pointers(bases), stream);
}

absl::Status Command::Blame(const absl::Status& status) const {
  if (status.ok() || std::holds_alternative<Branch>(action) ||
      std::holds_alternative<Loop>(action)) {
    return status;
  }
  return Annotate(status, Quoted(name));
}

}  // namespace sluice::cuda

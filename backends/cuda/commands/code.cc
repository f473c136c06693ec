#include "sluice/backends/cuda/commands/code.h"

#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/commands/kernel_loader.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/kernel/binding.h"
#include "sluice/backends/kernel/code.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

absl::Status DumpSource(const std::filesystem::path& folder,
                        absl::Span<const Kernel> kernels) {
  std::error_code ignored;  // Writing then fails too.
  std::filesystem::create_directories(folder, ignored);
  const std::filesystem::path path = folder / "kernels.cu";
  std::ofstream file(path);
  file << ModuleSource(kernels);
  file.close();
  if (file.good()) return absl::OkStatus();
  return InvalidArgument("cannot write ", Quoted(path.string()));
}

// Each once, in order of first use. The links of a chain are not among them.
std::vector<Function*> CalledFunctions(Translation& translation) {
  std::vector<Function*> functions;
  absl::flat_hash_set<Function*> seen;
  const auto note = [&](const KernelCalls& calls) {
    for (const KernelCall& call : calls) {
      if (seen.insert(call.function).second) functions.push_back(call.function);
    }
  };
  for (Forms* forms : translation.all_forms()) {
    for (Routine* routine : {&forms->on_stream, &forms->in_graph}) {
      ForEachCommand(*routine, [&](Command& command) {
        if (const auto* calls = std::get_if<KernelCalls>(&command.action)) {
          note(*calls);
        } else if (const auto* loop = std::get_if<Loop>(&command.action)) {
          note(loop->feed.after);
          if (loop->numbers_slice != nullptr) note({{loop->numbers_slice}});
        } else if (const auto* transfer =
                       std::get_if<Transfer>(&command.action)) {
          note(transfer->before);
          note(transfer->after);
        }
      });
    }
  }
  return functions;
}

}  // namespace

absl::StatusOr<Code> LoadCode(Translation translation,
                              absl::Span<const sluice::Kernel> users_kernels,
                              KernelLoader& loader,
                              const CudaOptions& options) {
  Code code = {std::move(translation)};
  if (options.mode == CudaOptions::Mode::kStream) {
    for (Forms* forms : code.all_forms()) forms->in_graph.clear();
    ForEachCommand(code.run.on_stream, [](Command& command) {
      if (auto* stretch = std::get_if<Stretch>(&command.action))
        stretch->forms.in_graph.clear();
    });
  }
  const auto use = [&](Function& function, const LoadedKernel& loaded) {
    function.handle = loaded.handle;
    code.modules.insert(loaded.module);
  };
  std::vector<Function*> generated;
  std::vector<Kernel> kernels;
  for (Function* function : CalledFunctions(code)) {
    if (!function->is_users) {
      generated.push_back(function);
      kernels.push_back(std::move(function->kernel));
      continue;
    }
    const std::string& name = function->kernel.name;
    const absl::StatusOr<LoadedKernel> loaded =
        loader.Users(internal::FindKernel(users_kernels, name));
    SLUICE_RETURN_IF_ERROR(Annotate(loaded.status(), "kernel ", Quoted(name)));
    use(*function, *loaded);
  }
  if (!options.dump_directory.empty()) {
    SLUICE_RETURN_IF_ERROR(DumpSource(options.dump_directory, kernels));
  }
  SLUICE_ASSIGN_OR_RETURN(const std::vector<LoadedKernel> loaded,
                          loader.Generated(kernels));
  for (int i = 0; i < generated.size(); ++i) use(*generated[i], loaded[i]);
  return code;
}

}  // namespace sluice::cuda

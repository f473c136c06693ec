// Compiles a translation unit into a shared object, and finds its kernels.

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/container/node_hash_map.h"
#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/tests/backends/cuda/shim/device.h"
#include "sluice/tests/backends/cuda/shim/shim.h"

namespace sluice::cuda {
namespace {

namespace fs = std::filesystem;

// Removes and returns what precedes the first `stop`, and removes that too.
std::string_view TakeUntil(std::string_view& text, char stop) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits(stop, 1));
  text = parts.second;
  return absl::StripAsciiWhitespace(parts.first);
}

// A function that hands each kernel of `source` to the host.
std::string Exports(std::string_view source) {
  std::string text =
      "\nextern \"C\" __attribute__((visibility(\"default\"))) void "
      "shim_start(shim::DeviceCalls* device, shim::Export add, void* to) {\n"
      "shim::device = device;\n";
  const std::vector<std::string_view> pieces =
      absl::StrSplit(source, "extern \"C\" __global__ void");
  for (size_t i = 1; i < pieces.size(); ++i) {
    std::string_view rest = absl::StripLeadingAsciiWhitespace(pieces[i]);
    std::string_view bounds = "1024";
    if (absl::ConsumePrefix(&rest, "__launch_bounds__(")) {
      bounds = TakeUntil(rest, ')');
    }
    const std::string_view name = TakeUntil(rest, '(');
    absl::StrAppend(&text, "{ using W = shim::Wrapper<", name, ">; add(to, \"",
                    name, "\", W::kEntry, ", TakeUntil(bounds, ','),
                    ", W::kSizes, W::kCount); }\n");
  }
  return text + "}\n";
}

absl::Status RunCompiler(const fs::path& input, const fs::path& output,
                         const fs::path& log) {
  // Undefined behaviour traps, as does an index beyond a shared array.
  std::vector<std::string> words = absl::StrSplit(
      "-std=c++17 -O0 -w -pipe -shared -fPIC -nostdinc -nostdlib "
      "-fvisibility=hidden -fno-exceptions -fno-asynchronous-unwind-tables "
      "-ffp-contract=off -fno-strict-aliasing -fno-use-linker-plugin "
      "-fsanitize=bounds,shift,signed-integer-overflow,integer-divide-by-zero "
      "-fsanitize-trap=all",
      ' ');
  words.insert(words.begin(), SLUICE_HOST_COMPILER);
  words.insert(words.end(), {input, "-o", output});
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return absl::ErrnoToStatus(error, words[0]);
  int status = 0;
  PCHECK(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child);
  if (status == 0) return absl::OkStatus();
  std::ostringstream messages;
  messages << std::ifstream(log).rdbuf();
  return InvalidArgument("g++ refuses the kernels:\n",
                         messages.str().substr(0, 4000));
}

void AddKernel(void* to, const char* name, void (*entry)(void* const*),
               uint32_t max_threads, const size_t* sizes, size_t count) {
  static_cast<std::vector<HostKernel>*>(to)->push_back(
      {.name = name,
       .parameter_sizes = {sizes, sizes + count},
       .max_threads = max_threads,
       .entry = entry});
}

absl::StatusOr<std::vector<HostKernel>> Build(std::string_view source) {
  std::string name = fs::temp_directory_path() / "sluice-shim-XXXXXX";
  PCHECK(mkdtemp(name.data()) != nullptr);
  const fs::path folder = name;
  const absl::Cleanup remove = [&] { fs::remove_all(folder); };

  std::ofstream(folder / "kernels.cc") << DeviceHeader() << "#line 1\n"
                                       << source << Exports(source);
  const fs::path library = folder / "kernels.so";
  SLUICE_RETURN_IF_ERROR(
      RunCompiler(folder / "kernels.cc", library, folder / "log"));
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return InvalidArgument(dlerror());
  using Start = void (*)(DeviceCalls*, decltype(&AddKernel), void*);
  std::vector<HostKernel> kernels;
  reinterpret_cast<Start>(dlsym(handle, "shim_start"))(&TheDevice(), &AddKernel,
                                                       &kernels);
  return kernels;
}

}  // namespace

absl::StatusOr<const std::vector<HostKernel>*> CompileForHost(
    std::string_view source) {
  static std::mutex mutex;
  static absl::NoDestructor<
      absl::node_hash_map<std::string, std::vector<HostKernel>>>
      modules;
  source = source.substr(0, source.find('\0'));
  const std::scoped_lock lock(mutex);
  auto found = modules->find(source);
  if (found == modules->end()) {
    SLUICE_ASSIGN_OR_RETURN(std::vector<HostKernel> kernels, Build(source));
    found = modules->emplace(source, std::move(kernels)).first;
  }
  return &found->second;
}

}  // namespace sluice::cuda

// The entry points that libFuzzer calls. It leaves alone the flags that start
// with two dashes:
//
//   --target=NAME  --cpu-seconds=N  --write-seeds=FOLDER
//
// Time is CPU time throughout, so a busy machine neither shortens a run nor
// makes an input look endless.

#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "sluice/tests/fuzz/target.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);
extern "C" void __asan_poison_memory_region(const void* address, size_t size);
extern "C" void* __real_mmap(void*, size_t, int, int, int, off_t);

// The sanitizer would let a loader read on to the end of a file's last page.
extern "C" void* __wrap_mmap(void* hint, size_t size, int protection, int flags,
                             int file, off_t offset) {
  void* data = __real_mmap(hint, size, protection, flags, file, offset);
  if (file >= 0 && reinterpret_cast<intptr_t>(data) != -1) {
    __asan_poison_memory_region(static_cast<char*>(data) + size,
                                -size % getpagesize());
  }
  return data;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace sluice::fuzz {
namespace {

constexpr int kMostSecondsForAnInput = 20;

Target target;
int64_t cpu_seconds = 0;
int64_t accepted = 0;

std::string_view AsText(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// The size of the mutant, or 0 if there is none.
size_t Mutate(std::string_view input, std::string_view donor, unsigned seed,
              uint8_t* out, size_t max_size) {
  Dice dice(seed);
  const std::optional<std::string> mutant = target.mutate(input, donor, dice);
  if (!mutant || mutant->size() > max_size) return 0;
  std::ranges::copy(*mutant, out);
  return mutant->size();
}

void WriteSeeds(std::string_view folder) {
  int count = 0;
  for (const std::string& seed : target.seeds()) {
    std::ofstream(absl::StrCat(folder, "/seed-", count++), std::ios::binary)
        << seed;
  }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  for (int i = 1; i < *argc; ++i) {
    std::string_view flag = (*argv)[i];
    if (absl::ConsumePrefix(&flag, "--target=")) {
      for (const Target& each :
           {ProgramsTarget(), DataTarget(), OnnxTarget(), RunTarget()}) {
        if (each.name == flag) target = each;
      }
    } else if (absl::ConsumePrefix(&flag, "--cpu-seconds=")) {
      CHECK(absl::SimpleAtoi(flag, &cpu_seconds)) << flag;
    } else if (absl::ConsumePrefix(&flag, "--write-seeds=") && target.seeds) {
      WriteSeeds(flag);
      std::_Exit(0);
    }
  }
  CHECK(target.test) << "the targets are programs, data, onnx and run";
  std::signal(SIGPROF, [](int /*signal*/) { std::abort(); });
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const itimerval limit = {.it_value = {kMostSecondsForAnInput}};
  setitimer(ITIMER_PROF, &limit, nullptr);
  accepted += target.test(AsText(data, size)) ? 1 : 0;
  if (cpu_seconds > 0 && std::clock() / CLOCKS_PER_SEC >= cpu_seconds) {
    std::cerr << target.name << ": no fault in " << cpu_seconds
              << " s of CPU time; " << accepted << " inputs were accepted\n";
    cpu_seconds = 0;
    std::raise(SIGUSR1);  // Asks libFuzzer to stop.
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size,
                                          size_t max_size, unsigned seed) {
  const std::string_view input = AsText(data, size);
  const size_t mutated = Mutate(input, input, seed, data, max_size);
  return mutated > 0 ? mutated : LLVMFuzzerMutate(data, size, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size,
                                            const uint8_t* donor,
                                            size_t donor_size, uint8_t* out,
                                            size_t max_size, unsigned seed) {
  return Mutate(AsText(data, size), AsText(donor, donor_size), seed, out,
                max_size);
}

}  // namespace sluice::fuzz

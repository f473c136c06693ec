// What the fuzzer needs to know of one kind of input. tools/fuzz runs them.

#ifndef SLUICE_TESTS_FUZZ_TARGET_H_
#define SLUICE_TESTS_FUZZ_TARGET_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/tests/conformance/dice.h"

namespace sluice::fuzz {

using conformance::Dice;

struct Target {
  std::string_view name;
  std::vector<std::string> (*seeds)();
  // A variant of `input` that is likely to get past the parser, perhaps with a
  // part of `donor`. Without one, libFuzzer changes bytes at random.
  std::optional<std::string> (*mutate)(std::string_view input,
                                       std::string_view donor, Dice& dice);
  // Whether the input was accepted. A fault ends the process.
  bool (*test)(std::string_view input);
};

// Program files in binary, text and JSON.
Target ProgramsTarget();
// Tensors in .npy, .safetensors and ONNX files; problems in .dag and CSV files.
Target DataTarget();
// ONNX models.
Target OnnxTarget();
// Programs that verify, through the scheduler and onto the CPU.
Target RunTarget();

// The folder, of this process alone, for the files that loaders are given.
const std::string& ScratchFolder();
// Returns the path.
std::string WriteScratchFile(std::string_view name, std::string_view contents);
std::string ReadWholeFile(const std::string& path);

}  // namespace sluice::fuzz

#endif  // SLUICE_TESTS_FUZZ_TARGET_H_

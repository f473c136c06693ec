// Reads the program and the inputs that the flags name.

#ifndef SLUICE_TOOLS_CLI_MODEL_H_
#define SLUICE_TOOLS_CLI_MODEL_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/session.h"
#include "sluice/ir/program.h"
#include "sluice/tools/cli/commands.h"

namespace sluice::cli {

struct Model {
  Program program;  // Verified.
  // Those that were given, in the program's order. Each has the right type.
  std::vector<NamedArray> inputs;
};

absl::StatusOr<Model> LoadModel(const Flags& flags);

// A tensor's file. Of several tensors in it, the one that has this name.
absl::StatusOr<Array> LoadInput(const std::string& name,
                                const std::string& path);

// Whether SaveProgram and LoadProgram take it.
inline bool IsProgramExtension(std::string_view extension) {
  return extension == ".sluice" || extension == ".txtpb" ||
         extension == ".json";
}

// The inputs of the main graph.
std::vector<NamedType> InputsOf(const Program& program);

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_MODEL_H_

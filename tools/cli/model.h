// Reads the program and the inputs that the flags name.

#ifndef SLUICE_TOOLS_CLI_MODEL_H_
#define SLUICE_TOOLS_CLI_MODEL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/session.h"
#include "sluice/ir/program.h"
#include "sluice/tools/cli/commands.h"

namespace sluice::cli {

struct Model {
  // Verified. With bounds, it is for the sizes of the inputs, and else for the
  // largest. It is empty if a size depends on data.
  Program program;
  // Is set in both of those cases.
  std::optional<ProgramFamily> family;
  Sizes sizes;

  std::vector<NamedType> ports;  // The inputs.
  // Those that were given, in the same order. Each has the right type.
  std::vector<NamedArray> inputs;

  absl::StatusOr<Session> CreateSession(const SessionOptions& options) const {
    return family ? Session::Create(*family, options)
                  : Session::Create(program, options);
  }
};

// Whether a model may be one whose sizes depend on data.
enum class Stages : uint8_t { kOne, kAny };

absl::StatusOr<Model> LoadModel(const Flags& flags,
                                Stages stages = Stages::kOne);

// A tensor's file. Of several tensors in it, the one that has this name.
absl::StatusOr<Array> LoadInput(const std::string& name,
                                const std::string& path);

// Whether SaveProgram and LoadProgram take it.
inline bool IsProgramExtension(std::string_view extension) {
  return extension == ".sluice" || extension == ".txtpb" ||
         extension == ".json";
}

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_MODEL_H_

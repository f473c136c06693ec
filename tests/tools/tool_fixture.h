// Files for the tests of the tool's commands.

#ifndef SLUICE_TESTS_TOOLS_TOOL_FIXTURE_H_
#define SLUICE_TESTS_TOOLS_TOOL_FIXTURE_H_

#include <string>
#include <string_view>

#include "gtest/gtest.h"
#include "sluice/proto/program_file.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/tests/proto/scratch.h"

namespace sluice::cli {

inline constexpr char kProgram[] = "tests/proto/version1/program.sluice";
inline constexpr char kInputs[] = "tests/proto/version1/inputs.safetensors";
inline constexpr char kOutputs[] = "tests/proto/version1/outputs.safetensors";

class Tool : public ScratchTest {
 protected:
  std::string Saved(const Program& program) const {
    EXPECT_EQ(SaveProgram(program, Path("a.sluice")), absl::OkStatus());
    return Path("a.sluice");
  }

  std::string Saved(const Array& array, std::string_view name = "x.npy") const {
    EXPECT_EQ(SaveNpy(array, Path(name)), absl::OkStatus());
    return Path(name);
  }
};

}  // namespace sluice::cli

#endif  // SLUICE_TESTS_TOOLS_TOOL_FIXTURE_H_

// Runs an example as its user would.

#ifndef SLUICE_TESTS_EXAMPLES_EXAMPLE_TEST_H_
#define SLUICE_TESTS_EXAMPLES_EXAMPLE_TEST_H_

#include <sys/wait.h>

#include <cstdlib>
#include <string>

#include "absl/strings/str_cat.h"
#include "sluice/tests/proto/scratch.h"

namespace sluice {

class ExampleTest : public ScratchTest {
 protected:
  // As under `bazel run` from the scratch folder. Returns what it printed: on
  // standard output after success, and else on standard error.
  std::string Run(const std::string& command, int expected_status = 0,
                  const std::string& launcher = "") {
    const std::string line = absl::StrCat(
        "BUILD_WORKING_DIRECTORY='", Path(""), "' ", launcher, " examples/",
        command, " >'", Path("out"), "' 2>'", Path("err"), "'");
    // NOLINTNEXTLINE(bugprone-command-processor)
    const int status = std::system(line.c_str());
    EXPECT_EQ(WEXITSTATUS(status), expected_status) << Contents(Path("err"));
    return Contents(Path(expected_status == 0 ? "out" : "err"));
  }
};

}  // namespace sluice

#endif  // SLUICE_TESTS_EXAMPLES_EXAMPLE_TEST_H_

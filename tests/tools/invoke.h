// Runs the sluice tool inside a test.

#ifndef SLUICE_TESTS_TOOLS_INVOKE_H_
#define SLUICE_TESTS_TOOLS_INVOKE_H_

#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"
#include "sluice/tools/cli/command_line.h"

namespace sluice::cli {

using Json = nlohmann::json;
using Arguments = std::vector<std::string>;

// What the tool prints to the one stream that it should print to. The other
// must hold just `notes`.
inline std::string Sluice(const Arguments& arguments, int expected_code = 0,
                          const std::string& notes = "") {
  std::ostringstream out;
  std::ostringstream err;
  EXPECT_EQ(Main(arguments, out, err), expected_code)
      << absl::StrJoin(arguments, " ") << "\n"
      << err.str();
  EXPECT_EQ((expected_code == 0 ? err : out).str(), notes);
  return (expected_code == 0 ? out : err).str();
}

inline Json JsonOf(Arguments arguments) {
  arguments.emplace_back("--json");
  return Json::parse(Sluice(arguments));
}

}  // namespace sluice::cli

#endif  // SLUICE_TESTS_TOOLS_INVOKE_H_

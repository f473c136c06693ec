// The sluice tool, as a function.

#ifndef SLUICE_TOOLS_CLI_COMMAND_LINE_H_
#define SLUICE_TOOLS_CLI_COMMAND_LINE_H_

#include <iosfwd>
#include <string>
#include <vector>

namespace sluice::cli {

// Takes the arguments after the tool's name, and returns its exit code: 0 for
// success, 1 for a refused input or a failed run, and 2 for a usage mistake.
int Main(const std::vector<std::string>& arguments, std::ostream& out,
         std::ostream& err);

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_COMMAND_LINE_H_

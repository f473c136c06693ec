// The folder that a command writes its files into.

#ifndef SLUICE_TOOLS_CLI_OUTPUT_FOLDER_H_
#define SLUICE_TOOLS_CLI_OUTPUT_FOLDER_H_

#include <string>

#include "absl/status/status.h"

namespace sluice::cli {

// Creates it if need be, and clears away what killed writes have left there.
absl::Status MakeOutputFolder(const std::string& folder);

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_OUTPUT_FOLDER_H_

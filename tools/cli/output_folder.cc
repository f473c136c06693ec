#include "sluice/tools/cli/output_folder.h"

#include <filesystem>
#include <string>
#include <system_error>

#include "absl/status/status.h"
#include "sluice/ir/errors.h"
#include "sluice/proto/file.h"

namespace sluice::cli {

absl::Status MakeOutputFolder(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) {
    return InvalidArgument(
        Quoted(folder), ": cannot create the output folder: ", error.message());
  }
  RemoveAbandonedDrafts(folder);
  return absl::OkStatus();
}

}  // namespace sluice::cli

#include <cstdlib>
#include <filesystem>
#include <string>

#include "tests/api2/parts.h"

// NOLINTNEXTLINE(bugprone-exception-escape): from == on std::variant.
int main() {
  std::string folder = std::filesystem::temp_directory_path() / "api-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return 1;
  api::UseNewOps();
  api::UsePrograms(folder);
  api::UseNewSessions(folder);
  std::filesystem::remove_all(folder);
  return api::ExitCode();
}

#include "sluice/tests/fuzz/target.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <string_view>

#include "absl/base/no_destructor.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"

namespace sluice::fuzz {

const std::string& ScratchFolder() {
  static const absl::NoDestructor<std::string> kFolder([] {
    std::string folder = std::filesystem::temp_directory_path() / "fuzz-XXXXXX";
    CHECK(mkdtemp(folder.data()) != nullptr);
    return folder;
  }());
  return *kFolder;
}

std::string WriteScratchFile(std::string_view name, std::string_view contents) {
  std::string path = absl::StrCat(ScratchFolder(), "/", name);
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

std::string ReadWholeFile(const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

}  // namespace sluice::fuzz

// A folder of a test's own, and plain reads and writes within it.

#ifndef SLUICE_TESTS_PROTO_SCRATCH_H_
#define SLUICE_TESTS_PROTO_SCRATCH_H_

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <ostream>
#include <set>
#include <sstream>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ir/listing.h"
#include "sluice/ir/program.h"

namespace sluice {

inline std::string Contents(const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

class ScratchTest : public testing::Test {
 protected:
  ScratchTest() { CHECK(mkdtemp(folder_.data()) != nullptr); }
  ~ScratchTest() override { std::filesystem::remove_all(folder_); }

  std::string Path(std::string_view name) const {
    return (std::filesystem::path(folder_) / name).string();
  }

  // Returns the path.
  std::string Write(std::string_view name, std::string_view contents) const {
    std::filesystem::remove(Path(name));
    std::ofstream(Path(name), std::ios::binary) << contents;
    return Path(name);
  }

  std::set<std::string> Files(std::string_view subfolder = "") const {
    std::set<std::string> names;
    for (const auto& entry :
         std::filesystem::directory_iterator(Path(subfolder))) {
      names.insert(entry.path().filename().string());
    }
    return names;
  }

 private:
  // Users' paths have spaces and accents.
  std::string folder_ = testing::TempDir() + "/données de XXXXXX";
};

inline void PrintTo(const Program& program, std::ostream* out) {
  *out << Listing(program);
}

MATCHER_P(FailsWith, text, "") {
  return !arg.ok() && arg.message().find(text) != std::string_view::npos;
}

}  // namespace sluice

#endif  // SLUICE_TESTS_PROTO_SCRATCH_H_

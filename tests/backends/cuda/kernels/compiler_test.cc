// The compiler, its disk cache, and the opening of libraries.

#include "sluice/backends/cuda/kernels/compiler/compiler.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <optional>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/kernels/compiler/disk_cache.h"
#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/shapes/control.h"
#include "sluice/backends/session/shared_library.h"
#include "sluice/tests/backends/cuda/shim/shim.h"

namespace sluice::cuda {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(SharedLibrary, SaysWhatIsMissing) {
  const absl::Status absent =
      SharedLibrary::Open("Nothing 1", "libnothing.so.1").status();
  EXPECT_EQ(absent.code(), absl::StatusCode::kUnavailable);
  EXPECT_THAT(absent.message(),
              HasSubstr("Nothing 1 is missing: cannot open libnothing.so.1"));

  SharedLibrary library = SharedLibrary::Open("Maths 9", "libm.so.6").value();
  double (*function)(double) = nullptr;
  library.Bind("fabs", function);
  EXPECT_EQ(function(-2), 2);
  EXPECT_TRUE(library.status().ok());
  library.Bind("first", function);
  library.Bind("second", function);
  EXPECT_THAT(library.status().message(),
              AllOf(HasSubstr("Maths 9 is needed"),
                    HasSubstr("libm.so.6 lacks first, second")));
}

TEST(Compiler, ChoosesTheImageForTheDevice) {
  const auto compile = [](int architecture) {
    return CompileModule(*OpenNvrtc().value(), ModuleSource({BranchKernel()}),
                         {.architecture = architecture});
  };
  EXPECT_TRUE(compile(75).value().image.starts_with("\177ELF"));
  const std::string ptx = compile(990).value().image;
  EXPECT_THAT(ptx, HasSubstr(".entry " + BranchKernel().name));
  EXPECT_EQ(ptx.back(), '\0');
  EXPECT_THAT(compile(70).status().message(),
              HasSubstr("the GPU is too old: it is sm_70"));
}

TEST(Compiler, ReportsTheLog) {
  const Kernel broken = DefineKernel("broken", 1, {}, "no_such_name;");
  EXPECT_THAT(
      CompileKernels(*OpenNvrtc().value(), {broken}, {}).status().message(),
      HasSubstr("no_such_name"));
}

TEST(Compiler, CompilesEachKernelOnce) {
  const Kernel a = BranchKernel();
  const Kernel b = NoOpKernel();
  const Kernel c = LoopTestKernel({});
  const std::vector<CompiledModule> modules =
      CompileKernels(PassThroughNvrtc(), {a, b, a, c, b}, {.batch_size = 2})
          .value();
  ASSERT_EQ(modules.size(), 2);
  EXPECT_THAT(modules[0].kernel_names, ElementsAre(a.name, b.name));
  EXPECT_THAT(modules[1].kernel_names, ElementsAre(c.name));
  EXPECT_EQ(modules[1].image, ModuleSource({c}) + '\0');
  EXPECT_TRUE(CompileKernels(PassThroughNvrtc(), {}, {}).value().empty());
  EXPECT_THAT(CompileKernels(PassThroughNvrtc(), {a, {a.name, b.source}}, {})
                  .status()
                  .message(),
              HasSubstr("two different kernels"));
}

class KernelCache : public testing::Test {
 protected:
  KernelCache() { fs::remove_all(root_); }

  // Expects the right image in any case.
  static bool Hits(const std::string& source, const CompileOptions& options,
                   const Nvrtc& nvrtc = PassThroughNvrtc()) {
    const CompiledModule module = CompileModule(nvrtc, source, options).value();
    EXPECT_EQ(module.image, source + '\0');
    return module.from_cache;
  }
  bool Hits(const std::string& source) const {
    return Hits(source, {.cache_folder = folder_});
  }

  std::vector<fs::path> Files() const {
    return {fs::directory_iterator(folder_), fs::directory_iterator()};
  }

  const fs::path root_ = fs::path(testing::TempDir()) / "kernel_cache";
  const fs::path folder_ = root_ / "nested";
};

TEST_F(KernelCache, IsKeyedBySourceOptionsAndVersion) {
  EXPECT_FALSE(Hits("a"));
  EXPECT_TRUE(Hits("a"));
  EXPECT_FALSE(Hits("b"));
  EXPECT_FALSE(Hits("a", {.architecture = 80, .cache_folder = folder_}));
  Nvrtc newer = PassThroughNvrtc();
  newer.version = [](int* major, int* minor) {
    *major = 0;
    *minor = 1;
    return NVRTC_SUCCESS;
  };
  EXPECT_FALSE(Hits("a", {.cache_folder = folder_}, newer));
  EXPECT_FALSE(Hits("a", {}));
  EXPECT_TRUE(Hits("a"));
  EXPECT_EQ(Files().size(), 4);
}

TEST_F(KernelCache, ReplacesDamagedEntries) {
  const auto read = [](const fs::path& path) {
    return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  };
  Hits("another text");
  const std::string another = read(Files().front());
  fs::remove_all(folder_);
  Hits("the own text");
  const fs::path path = Files().front();
  const std::string whole = read(path);

  std::vector<std::string> damaged = {another, whole + "x"};
  for (size_t i = 0; i < whole.size(); ++i) {
    damaged.push_back(whole.substr(0, i));
    damaged.push_back(whole);
    damaged.back()[i] ^= 1;
  }
  for (const std::string& entry : damaged) {
    std::ofstream(path) << entry;
    ASSERT_FALSE(Hits("the own text")) << entry;
    ASSERT_EQ(read(path), whole);
  }
}

TEST_F(KernelCache, CompilesWhereItCannotWrite) {
  Hits("a");
  const fs::path entry = Files().front();
  // Permissions would not stop root, but a file in a folder's place does.
  EXPECT_FALSE(Hits("a", {.cache_folder = entry / "below"}));
  fs::remove(entry);
  fs::create_directory(entry);
  EXPECT_FALSE(Hits("a"));
  EXPECT_THAT(Files(), ElementsAre(entry));
}

TEST_F(KernelCache, NeverShowsHalfOfAWrite) {
  const auto value = [](char letter) { return std::string(1 << 16, letter); };
  WriteCacheEntry(folder_, "key", value('a'));
  {
    std::vector<std::jthread> writers;
    for (char letter : {'a', 'b', 'c', 'd'}) {
      writers.emplace_back([&, letter] {
        for (int i = 0; i < 50; ++i) {
          WriteCacheEntry(folder_, "key", value(letter));
          const std::optional<std::string> read =
              ReadCacheEntry(folder_, "key");
          ASSERT_TRUE(read.has_value() && *read == value(read->front()));
        }
      });
    }
  }
  EXPECT_EQ(Files().size(), 1);
}

TEST(KernelCacheDeathTest, FolderFollowsTheEnvironment) {
  const auto print_folders = [] {
    clearenv();
    std::cerr << DefaultCacheFolder();
    for (const char* name : {"HOME", "XDG_CACHE_HOME", "SLUICE_CACHE_DIR"}) {
      setenv(name, "/x", 1);
      std::cerr << DefaultCacheFolder();
    }
    setenv("SLUICE_CACHE_DIR", "", 1);
    std::cerr << DefaultCacheFolder();
    std::_Exit(0);
  };
  EXPECT_EXIT(
      print_folders(), testing::ExitedWithCode(0),
      R"("""/x/.cache/sluice/kernels""/x/sluice/kernels""/x/kernels""")");
}

}  // namespace
}  // namespace sluice::cuda

#include "sluice/proto/program_file.h"

#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ir/verifier.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/tests/proto/samples.h"
#include "sluice/tests/proto/scratch.h"

namespace sluice {

namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

constexpr std::string_view kVersion1 = "tests/proto/version1/program";

Program Loaded(const std::string& path) {
  absl::StatusOr<Program> program = LoadProgram(path);
  EXPECT_EQ(program.status(), absl::OkStatus());
  return std::move(program).value_or(Program());
}

// Its addend is too large to be stored inline.
Program Weighty(float first) { return AddProgram(Ramp(300, first)); }

class ProgramFile : public ScratchTest {
 protected:
  std::string Saved(const Program& program, std::string_view name) const {
    EXPECT_EQ(SaveProgram(program, Path(name)), absl::OkStatus());
    return Path(name);
  }

  std::vector<std::string> WeightsFiles() const {
    std::vector<std::string> names;
    for (const std::string& name : Files()) {
      if (name.ends_with(".safetensors")) names.push_back(name);
    }
    return names;
  }
};

// The parameter is the extension.
class EachForm : public ProgramFile,
                 public testing::WithParamInterface<std::string> {
 protected:
  const std::string name_ = "a." + GetParam();
};

INSTANTIATE_TEST_SUITE_P(ProgramFile, EachForm,
                         testing::Values("sluice", "txtpb", "json"),
                         [](const auto& info) { return info.param; });

TEST_P(EachForm, FilesOfVersion1LoadWhole) {
  EXPECT_EQ(Loaded(absl::StrCat(kVersion1, ".", GetParam())),
            Version1Program());
}

TEST_P(EachForm, KeepsEverythingAndSavesTheSameBytesAgain) {
  const std::string path = Saved(Version1Program(), name_);
  const std::string bytes = Contents(path);
  const std::set<std::string> files = Files();
  const Program loaded = Loaded(path);
  EXPECT_EQ(loaded, Version1Program());

  // Over the very files that `loaded` maps, and then under another name.
  EXPECT_EQ(Contents(Saved(loaded, name_)), bytes);
  EXPECT_EQ(Files(), files);
  EXPECT_EQ(Contents(Saved(loaded, "other." + GetParam())), bytes);
  EXPECT_EQ(Loaded(path), Version1Program());
}

TEST_P(EachForm, KeepsEveryBitOfEveryDType) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<Array> arrays;
  for (DType dtype : kAllDTypes) {
    // Short arrays mostly have no NaN, and so are written as numbers.
    for (int count : {0, 1, 8, 8, 8, 8, 8, 8, 8, 8, 128, 1025}) {
      std::vector<std::byte> bytes(count * ByteSize(dtype));
      for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
      arrays.push_back(Array::FromBytes({dtype, {count}}, bytes).value());
    }
  }
  const auto add_extremes = [&]<typename T>(std::numeric_limits<T> limits) {
    for (T value :
         {limits.lowest(), limits.min(), limits.max(), T(-0.0),
          limits.denorm_min(), limits.infinity(), limits.signaling_NaN()}) {
      arrays.push_back(Array::Scalar(value));
    }
  };
  add_extremes(std::numeric_limits<float>());
  add_extremes(std::numeric_limits<double>());
  add_extremes(std::numeric_limits<int64_t>());
  add_extremes(std::numeric_limits<uint64_t>());
  arrays.push_back(Array::Zeros({kI8, {0, int64_t{1} << 44}}).value());

  const Program loaded = Loaded(Saved(Holding(arrays), name_));
  ASSERT_THAT(loaded.main().constants, SizeIs(arrays.size()));
  for (int i = 0; i < arrays.size(); ++i) {
    EXPECT_EQ(loaded.main().constants[i].array, arrays[i]);
  }
}

TEST_P(EachForm, KeepsAnyUtf8NameAndRefusesOthers) {
  std::string name = "<b>\"é😀\u2028\ufeff\u009b\U0010ffff'\\";
  for (char c = 0; c < 0x7f; ++c) name += c;
  Program program = AddProgram(Ramp(300), name, name);
  program.graphs[0].constants[0].name = name;
  program.graphs[0].ops[0].scope = name;
  EXPECT_EQ(Loaded(Saved(program, name_)), program);

  EXPECT_THAT(SaveProgram(AddProgram(Ramp(1), "caf\xe9"), Path(name_)),
              FailsWith(R"(the name "caf\xe9" is not UTF-8)"));
  EXPECT_EQ(Loaded(Path(name_)), program);
}

TEST_P(EachForm, IsRefusedWhenCutShortAtAnyLength) {
  Program program = AddProgram(Ramp(2));
  program.graphs.push_back({.name = "second"});
  const std::string path = Saved(program, name_);
  // The newline that ends a text file is not part of the program.
  const std::string bytes = Contents(path);
  for (size_t size = absl::StripTrailingAsciiWhitespace(bytes).size();
       size-- > 0;) {
    fs::resize_file(path, size);
    EXPECT_THAT(LoadProgram(path).status(), FailsWith(name_)) << size;
  }
}

TEST_P(EachForm, CorruptionGivesAnErrorOrAVerifiedProgram) {
  Program program = Version1Program();
  program.graphs[1] = {};  // The vocabulary is long and repetitive.
  const std::string bytes = Contents(Saved(program, name_));
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  int refused = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::string damaged = bytes;
    size_t at = random() % bytes.size();
    if (trial % 3 == 0) {
      damaged[at] = static_cast<char>(random());
    } else if (trial % 3 == 1) {
      damaged.erase(at, 1 + random() % 40);
    } else {
      // Changing a number keeps the syntax, and so reaches the later checks.
      const bool is_text = GetParam() != "sluice";
      while (is_text ? !absl::ascii_isdigit(bytes[at]) : bytes[at] > 9) {
        at = (at + 1) % bytes.size();
      }
      damaged[at] = static_cast<char>((is_text ? '0' : 0) + random() % 10);
    }
    const absl::StatusOr<Program> loaded = LoadProgram(Write(name_, damaged));
    if (loaded.ok()) {
      EXPECT_EQ(Verify(*loaded), absl::OkStatus());
    } else {
      EXPECT_THAT(loaded.status(), FailsWith(name_));
      ++refused;
    }
  }
  EXPECT_GT(refused, 150);
}

TEST_P(EachForm, SaysThatANewerVersionNeedsANewerRelease) {
  std::string newer = "\x0a\x06sluice\x10\x02\x48\x01";
  if (GetParam() == "txtpb")
    newer = "format: 'sluice' more { a: 1 } version: 2";
  if (GetParam() == "json")
    newer = R"({"more":[],"format":"sluice","version":2})";
  EXPECT_THAT(
      LoadProgram(Write(name_, newer)).status(),
      FailsWith("format version 2, but this release reads up to version 1"));
  const std::string unknown_field =
      absl::StrReplaceAll(newer, {{"2", "1"}, {"\x02", "\x01"}});
  EXPECT_THAT(LoadProgram(Write(name_, unknown_field)).status(),
              FailsWith(GetParam() == "sluice" ? "its version lacks" : "more"));
}

TEST_F(ProgramFile, TextMayHaveAByteOrderMarkCrlfAndBlankLines) {
  for (const char* name : {"a.txtpb", "a.JSON"}) {
    const std::string text = Contents(Saved(Weighty(0), name));
    Write(name,
          "\xef\xbb\xbf\r\n" + absl::StrReplaceAll(text, {{"\n", "\r\n\r\n"}}));
    EXPECT_EQ(Loaded(Path(name)), Weighty(0));
  }
}

TEST_F(ProgramFile, TheDocumentedSampleRuns) {
  const Program program = Weighty(0);
  const fs::path folder = Path("");
  // [save_and_load]
  absl::Status saved = SaveProgram(program, folder / "model.sluice");
  absl::StatusOr<Program> loaded = LoadProgram(folder / "model.sluice");
  // [/save_and_load]
  EXPECT_EQ(saved, absl::OkStatus());
  EXPECT_EQ(loaded.value(), program);
}

TEST_F(ProgramFile, SmallConstantsAreReadableAndNeedNoSecondFile) {
  EXPECT_THAT(Contents(Saved(AddProgram(Ramp(3, 0.5)), "a.txtpb")),
              HasSubstr("floats: [0.5, 1.5, 2.5]"));
  EXPECT_THAT(Files(), ElementsAre("a.txtpb"));
}

TEST_F(ProgramFile, NamesTheFaultInAnEditedFile) {
  const std::string text =
      Contents(Saved(AddProgram(Ramp(2).Cast(kI8).value()), "a.txtpb"));
  const struct {
    std::string_view from, to, error;
  } edits[] = {
      {"\"sluice\"", "\"other\"", "is not a Sluice program"},
      {"version: 1", "version: one", "line 2, column 10"},
      {"\"Elementwise\"", "\"Fft\"", "op #0: unknown primitive \"Fft\""},
      {"\"Add\"", "\"Frob\"", "\"function\" has an invalid value"},
      {"text: \"Add\"", "", "\"function\" has no value"},
      {"\"i8\"", "\"f8\"", "input \"x\": unknown dtype \"f8\""},
      {"id: 2", "id: 2000000000", "the id 2000000000 is out of range"},
      {"id: 2", "id: 1", "%1 is defined twice"},
      {"operands: [0, 1]", "operands: [0, 7]", "%7 is not defined"},
      {"ints: [0, 1]", "ints: [0, 128]", "does not fit in i8"},
      {"ints: [0, 1]", "floats: [0, 1]", "the field for i8 has 0"},
      {"ints: [0, 1]", "ints: [0, 1] raw: 'ab'", "in several fields"},
      {"ints: [0, 1]", "raw: 'abc'", "but got 3 bytes"},
      {"ints: [0, 1]", "weights_key: 'w'", "has no tensor \"w\""},
      {"shape: [2]", "shape: [1099511627776]", "needs 1099511627776 elements"},
      {"shape: [2]", "shape: [4294967296, 4294967296]", "above the limit"},
      {"primitive:", "context: 'later' primitive:", "unknown context"},
      {"ops {",
       "ops { primitive: 'Call' attributes { name: 'callee' integer: 0 } } ops "
       "{",
       "may not call itself"},
      {"version: 1", "version: 1 weights_file: '../w.safetensors'",
       "own folder"},
      {"version: 1", "version: 1 weights_file: '/w.safetensors'", "own folder"},
      {"version: 1", "version: 1 weights_file: 'w.safetensors'",
       "No such file"},
  };
  for (const auto& [from, to, error] : edits) {
    Write("a.txtpb", absl::StrReplaceAll(text, {{from, to}}));
    EXPECT_THAT(LoadProgram(Path("a.txtpb")).status(), FailsWith(error));
  }
}

TEST_F(ProgramFile, NamesWhatAFileIsInstead) {
  fs::create_directory(Path("folder.sluice"));
  const std::pair<std::string, std::string_view> cases[] = {
      {Path("missing.sluice"), "No such file"},
      {Path("folder.sluice"), "is a folder"},
      {Write("empty.sluice", ""), "the file is empty"},
      {Write("lfs.sluice", "version https://git-lfs.github.com/spec/v1\n"),
       "Git LFS pointer"},
      {Write("config.json", R"({"layers": 6})"), "is not a Sluice program"},
      {Write(
           "null.json",
           R"({"format":"sluice","graphs":[{"constants":[{"floats":[null]}]}]})"),
       "null cannot"},
      {Write("a.txt", "text"), "must end in .sluice, .txtpb or .json"},
      {Write("deep.json", std::string(100'000, '[')), "deep.json"},
  };
  for (const auto& [path, error] : cases) {
    EXPECT_THAT(LoadProgram(path).status(), FailsWith(error));
  }
  EXPECT_THAT(SaveProgram(Weighty(0), Path("folder.sluice")),
              FailsWith("is a folder"));
  EXPECT_THAT(SaveProgram(Weighty(0), Path("missing/a.sluice")),
              FailsWith("No such file"));
  Program faulty = Weighty(0);
  faulty.graphs[0].outputs[0].value = ValueId(9);
  EXPECT_THAT(SaveProgram(faulty, Path("a.sluice")), FailsWith("%9"));
  EXPECT_THAT(WeightsFiles(), SizeIs(0));
}

TEST_F(ProgramFile, WeightsAreMappedAlignedAndStoredOnce) {
  const Program program = Holding({Ramp(301), Ramp(320), Ramp(320)});
  const Program loaded = Loaded(Saved(program, "a.sluice"));
  EXPECT_EQ(loaded, program);
  ASSERT_THAT(WeightsFiles(), SizeIs(1));
  EXPECT_THAT(LoadSafetensors(Path(WeightsFiles()[0])).value(), SizeIs(2));
  EXPECT_THAT(Contents("/proc/self/maps"), HasSubstr(WeightsFiles()[0]));
  const std::byte* data = loaded.main().constants[1].array.bytes().data();
  EXPECT_EQ(reinterpret_cast<uintptr_t>(data) % 64, 0);
}

TEST_F(ProgramFile, RefusesWeightsOfAnotherTypeAndNeverOverwritesThem) {
  const std::string path = Saved(Weighty(0), "a.sluice");
  const std::string weights = Path(WeightsFiles()[0]);
  ASSERT_EQ(SaveSafetensors({{"addend", Ramp(7)}}, weights), absl::OkStatus());
  EXPECT_THAT(LoadProgram(path).status(),
              FailsWith("declared f32[300] but holds f32[7]"));
  EXPECT_EQ(Loaded(Saved(Weighty(0), "b.sluice")), Weighty(0));
  EXPECT_EQ(LoadSafetensors(weights).value().at("addend"), Ramp(7));
}

TEST_P(EachForm, RemovesOldWeightsOnceNothingRefersToThem) {
  const Program first = Loaded(Saved(Weighty(1), name_));
  fs::copy_file(Path(name_), Path("a.backup"));
  Saved(Weighty(2), name_);
  EXPECT_THAT(WeightsFiles(), SizeIs(2));
  Saved(Weighty(3), name_);
  EXPECT_THAT(WeightsFiles(), SizeIs(2));

  fs::rename(Path("a.backup"), Path("b." + GetParam()));
  EXPECT_EQ(Loaded(Path("b." + GetParam())), Weighty(1));
  Saved(Program(), "b." + GetParam());
  EXPECT_THAT(WeightsFiles(), SizeIs(1));
  EXPECT_EQ(first, Weighty(1));
}

TEST_F(ProgramFile, NeverRemovesWeightsThatTheUserNamed) {
  const std::string text = Contents(Saved(Weighty(0), "a.txtpb"));
  const std::string given = WeightsFiles()[0];
  fs::rename(Path(given), Path("mine.safetensors"));
  Write("a.txtpb", absl::StrReplaceAll(text, {{given, "mine.safetensors"}}));
  EXPECT_EQ(Loaded(Path("a.txtpb")), Weighty(0));
  Saved(Program(), "a.txtpb");
  EXPECT_THAT(WeightsFiles(), ElementsAre("mine.safetensors"));
}

TEST_F(ProgramFile, KeepsALinkAndThePermissionsOfWhatItReplaces) {
  fs::create_directory(Path("real"));
  const std::string real = Saved(Weighty(1), "real/a.sluice");
  const fs::perms owner = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(real, owner);
  fs::create_symlink(real, Path("link.sluice"));
  EXPECT_EQ(Loaded(Saved(Weighty(2), "link.sluice")), Weighty(2));
  EXPECT_EQ(Loaded(real), Weighty(2));
  EXPECT_THAT(Files("real"), SizeIs(2));
  for (const fs::directory_entry& file : fs::directory_iterator(Path("real"))) {
    EXPECT_EQ(file.status().permissions(), owner) << file;
  }
}

// Saves with room for only `bytes` in any file, and then exits with 1 for an
// error; or is killed at that point.
[[noreturn]] void SaveWithRoomFor(rlim_t bytes, bool killed,
                                  const std::string& path) {
  std::signal(SIGXFSZ, killed ? +[](int) { std::raise(SIGKILL); } : SIG_IGN);
  const rlimit limit = {bytes, bytes};
  setrlimit(RLIMIT_FSIZE, &limit);
  _exit(SaveProgram(Version1Program(), path).ok() ? 0 : 1);
}

TEST_P(EachForm, AFullDiskOrAKillLeavesTheOldProgramAndItsWeights) {
  const std::string path = Saved(Weighty(1), name_);
  const std::set<std::string> before = Files();
  // The new weights take about 1,300 bytes, and the new program over 3,000.
  for (rlim_t room : {1, 700, 2000}) {
    EXPECT_EXIT(SaveWithRoomFor(room, false, path), testing::ExitedWithCode(1),
                "");
    EXPECT_EQ(Files(), before);
    EXPECT_EQ(Loaded(path), Weighty(1));
  }
  for (rlim_t room : {1, 700, 2000}) {
    EXPECT_EXIT(SaveWithRoomFor(room, true, path),
                testing::KilledBySignal(SIGKILL), "");
    EXPECT_EQ(Loaded(path), Weighty(1));
  }
  EXPECT_THAT(WeightsFiles(), SizeIs(2))
      << "the last kill came between the files";
  EXPECT_EQ(Loaded(Saved(Version1Program(), name_)), Version1Program());
  EXPECT_THAT(Files(), SizeIs(2));
}

TEST_F(ProgramFile, LoadsWhileOthersSaveAndShareItsWeights) {
  const std::string path = Saved(Weighty(0), "a.sluice");
  std::atomic<int> saving = 2;
  const auto keep_saving = [&](const char* name) {
    for (int i = 0; i < 30; ++i) {
      const Program program = Weighty(static_cast<float>(i % 2));
      EXPECT_EQ(Loaded(Saved(program, name)), program);
    }
    --saving;
  };
  const std::jthread first(keep_saving, "a.sluice");
  const std::jthread second(keep_saving, "b.sluice");
  while (saving > 0) {
    EXPECT_THAT(Loaded(path), testing::AnyOf(Weighty(0), Weighty(1)));
  }
}

}  // namespace
}  // namespace sluice

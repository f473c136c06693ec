// The built tool in a process of its own, with little memory or disk, and
// killed while it writes. docs/limits.md states what is tested here.

#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/proto/program_file.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/tests/proto/onnx/model_text.h"
#include "sluice/tests/proto/samples.h"

namespace sluice::onnx::text {
namespace {

using absl::StrCat;
using absl::StrFormat;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Arguments = std::vector<std::string>;

constexpr int64_t kTeraFloats = int64_t{1} << 38;

struct Disk {
  rlim_t room_in_a_file = RLIM_INFINITY;
  bool kills_when_full = false;
};

class ToolProcess : public ModelTest {
 protected:
  // With 1 GiB of address space. Work without end is killed, and so fails.
  pid_t Start(Arguments arguments, const Disk& disk = {}) {
    arguments.insert(arguments.begin(), "tools/sluice");
    std::vector<char*> argv;
    for (std::string& argument : arguments) argv.push_back(argument.data());
    argv.push_back(nullptr);
    CHECK(pipe2(pipe_, O_CLOEXEC) == 0);
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
      for (const auto& [resource, value] :
           {std::pair<int, rlim_t>{RLIMIT_AS, 1 << 30},
            {RLIMIT_CPU, 60},
            {RLIMIT_CORE, 0},
            {RLIMIT_FSIZE, disk.room_in_a_file}}) {
        const rlimit limit = {value, value};
        setrlimit(resource, &limit);
      }
      std::signal(SIGXFSZ, disk.kills_when_full ? SIG_DFL : SIG_IGN);
      std::signal(SIGINT, SIG_DFL);
      dup2(pipe_[1], STDOUT_FILENO);
      dup2(pipe_[1], STDERR_FILENO);
      execv(argv[0], argv.data());
      _exit(127);
    }
    close(pipe_[1]);
    return child;
  }

  // "exit 1: " or "signal 9: ", and then all that it printed.
  std::string Finish(pid_t child) {
    std::string printed;
    char piece[4096];
    for (ssize_t size; (size = read(pipe_[0], piece, sizeof(piece))) > 0;) {
      printed.append(piece, size);
    }
    close(pipe_[0]);
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child);
    return WIFEXITED(status)
               ? StrCat("exit ", WEXITSTATUS(status), ": ", printed)
               : StrCat("signal ", WTERMSIG(status), ": ", printed);
  }

  std::string Sluice(Arguments arguments, const Disk& disk = {}) {
    return Finish(Start(std::move(arguments), disk));
  }

  std::string Saved(const Program& program, std::string_view name) const {
    EXPECT_EQ(SaveProgram(program, Path(name)), absl::OkStatus());
    return Path(name);
  }

  std::string Txtpb(std::string_view graphs) const {
    return Write("a.txtpb",
                 StrCat("format: 'sluice' version: 1 ", graphs, " end {}"));
  }

 private:
  int pipe_[2] = {-1, -1};
};

auto Passes() { return testing::StartsWith("exit 0: "); }
auto Refuses(std::string_view cause) {
  return AllOf(testing::StartsWith("exit 1: "), HasSubstr(cause));
}

std::string Repeated(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

// From x to x, through so many calls of one graph.
std::string Caller(int callee, int calls, std::string_view shape = "2") {
  const auto value = [&](int id) {
    return StrFormat("{ id: %d dtype: 'f32' shape: [%s] }", id, shape);
  };
  std::string text =
      StrCat("graphs { inputs { name: 'x' value ", value(0), "}");
  for (int i = 0; i < calls; ++i) {
    absl::StrAppendFormat(&text,
                          "ops { primitive: 'Call' operands: %d results %s "
                          "attributes { name: 'callee' integer: %d } }",
                          i, value(i + 1), callee);
  }
  return StrCat(text, "outputs { name: 'y' value: ", calls, " } }");
}

// Each level calls the one below.
std::string Tower(int levels, int calls) {
  std::string text = Caller(levels, calls) + Caller(0, 0);
  for (int i = 1; i < levels; ++i) text += Caller(i, calls);
  return text;
}

TEST_F(ToolProcess, ProgramsPassAtEachLimitAndAreRefusedBeyondIt) {
  const auto verify = [&](std::string_view graphs) {
    return Sluice({"verify", Txtpb(graphs)});
  };
  EXPECT_THAT(Sluice({"schedule", Txtpb(Tower(64, 1))}), Passes());
  EXPECT_THAT(verify(Tower(65, 1)), Refuses("deeper than the limit of 64"));
  EXPECT_THAT(verify(Tower(22, 2)), Passes());
  EXPECT_THAT(verify(Tower(23, 2)), Refuses("above the limit of 8388608"));
  EXPECT_THAT(verify(Tower(60, 9)), AllOf(Refuses("above the limit of 8388608"),
                                          testing::Not(HasSubstr("\ngraph"))));
  EXPECT_THAT(verify(Caller(0, 1)), Refuses("may not call itself"));
  EXPECT_THAT(verify(Caller(1, 1) + Caller(2, 1) + Caller(1, 1)),
              Refuses("may not call itself"));

  EXPECT_THAT(verify(Caller(0, 0, Repeated("1,", 15) + "1")), Passes());
  EXPECT_THAT(verify(Caller(0, 0, Repeated("1,", 16) + "1")),
              Refuses("rank 17"));
  EXPECT_THAT(Sluice({"schedule", Txtpb(Caller(0, 0, "4398046511104"))}),
              Passes());
  for (const char* shape : {"4398046511105", "4294967296, 4294967296",
                            "0, 4611686018427387904, 4"}) {
    EXPECT_THAT(verify(Caller(0, 0, shape)), Refuses("bytes for a tensor"));
  }
}

TEST_F(ToolProcess, DeepNestingIsRefusedInEveryForm) {
  const auto deep = [](std::string_view text) {
    return Repeated(text, 200'000);
  };
  const std::pair<std::string, std::string> files[] = {
      {"a.txtpb", deep("graphs {")},
      {"a.txtpb", "a: " + deep("[")},
      {"a.json", deep(R"({"graphs":[)")},
      {"a.sluice", deep("{")},  // The tag that opens a group.
      {"a.onnx", deep("{")}};
  for (const auto& [name, contents] : files) {
    EXPECT_THAT(Sluice({"verify", Write(name, contents)}), Refuses(name));
  }
  std::string graph = Out("x");
  for (int i = 0; i < 40; ++i) {
    graph = Op("y", "If", "x", GraphAttr("then_branch", graph));
  }
  EXPECT_THAT(Sluice({"verify", Save(graph)}), Refuses("nested too deeply"));
}

TEST_F(ToolProcess, AHeaderThatClaimsATerabyteIsRefused) {
  const auto with_length = [](const std::string& header, size_t width) {
    const uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), width) + header;
  };
  const std::string npy = StrCat(
      "\x93NUMPY\x01", std::string(1, '\0'),
      with_length(StrCat("{'descr': '>f4', 'fortran_order': True, 'shape': (",
                         kTeraFloats, ",)}"),
                  2));
  const std::string safetensors = with_length(
      StrFormat(R"({"x":{"dtype":"F32","shape":[%d],"data_offsets":[0,%d]}})",
                kTeraFloats, 4 * kTeraFloats),
      8);
  wire::TensorProto tensor;
  tensor.set_data_type(kFloat);
  tensor.add_dims(kTeraFloats);
  tensor.set_raw_data("four");
  const std::string program = Saved(AddProgram(Ramp(1)), "a.sluice");
  for (const std::string& path :
       {Write("x.npy", npy), Write("x.safetensors", safetensors),
        Write("x.pb", tensor.SerializeAsString()),
        Write("y.safetensors", std::string("\0\0\0\0\0\1\0\0{}", 10))}) {
    EXPECT_THAT(Sluice({"verify", program, "--input", "x=" + path}),
                Refuses("1099511627776"));
  }
  EXPECT_THAT(
      Sluice({"verify", Txtpb(StrCat("graphs { constants { floats: 1 value { "
                                     "id: 0 dtype: 'f32' shape: ",
                                     kTeraFloats, "}}}"))}),
      Refuses("needs 274877906944 elements"));
  EXPECT_THAT(Sluice({"verify", Save(Floats("w", StrCat(kTeraFloats), "1"))}),
              Refuses("needs 274877906944 elements"));
}

// F0 is `leaf`, and each of the others calls the one before it twice.
std::string Doubling(int levels, std::string_view leaf) {
  constexpr char kFunction[] =
      "functions { name: 'F%d' input: 'x' output: 'y' %s } ";
  std::string text = StrFormat(kFunction, 0, leaf);
  for (int i = 0; i < levels; ++i) {
    const std::string below = StrCat("F", i);
    text +=
        StrFormat(kFunction, i + 1, Op("t", below, "x") + Op("y", below, "t"));
  }
  return text;
}

TEST_F(ToolProcess, OnnxFunctionsMayNotExpandWithoutBound) {
  const auto verify = [&](int levels, std::string_view leaf) {
    return Sluice(
        {"verify",
         Save(In("x", "2") + Op("y", StrCat("F", levels), "x") + Out("y"),
              Doubling(levels, leaf))});
  };
  EXPECT_THAT(verify(8, Op("y", "Neg", "x")), HasSubstr("256 ops"));
  EXPECT_THAT(verify(60, Op("y", "Neg", "x")), Refuses("limit of 1048576"));
  // Few nodes, but too many ops.
  EXPECT_THAT(verify(21, Op("y", "LogSoftmax", "x")),
              Refuses("limit of 1048576"));
  EXPECT_THAT(verify(14, Op("y", "Sum", Repeated("x ", 1000))),
              Refuses("limit of 1048576"));
  EXPECT_THAT(verify(1, Op("y", "F1", "x")), Refuses("recursive"));
}

TEST_F(ToolProcess, ImportLeavesHugeTensorsToTheDevice) {
  const std::string sizes = Longs("size", "1", StrCat(kTeraFloats / 2)) +
                            Longs("end", "", StrCat(kTeraFloats / 2)) +
                            Longs("one", "", "1") + Longs("ones", "1", "1") +
                            Longs("square", "2", "4294967296, 4294967296");
  for (const std::string& nodes :
       {Op("t", "ConstantOfShape", "size"), Op("t", "Range", "one end one"),
        Op("t", "Tile", "ones size"), Op("t", "Expand", "one size")}) {
    const std::string model =
        Save(sizes + nodes + Op("y", "Add", "t t") + Out("y"));
    EXPECT_THAT(Sluice({"schedule", model}), Passes()) << nodes;
    EXPECT_THAT(
        Sluice({"run", model, "--threads", "1", "--output-dir", Path("out")}),
        Refuses("out of memory"));
  }
  EXPECT_THAT(
      Sluice({"verify",
              Save(sizes + Op("y", "ConstantOfShape", "square") + Out("y"))}),
      Refuses("bytes for a tensor"));
}

TEST_F(ToolProcess, ImportBuildsFewTablesHoweverManyNodesAsk) {
  std::string graph = In("x", "8388608") + Longs("pads", "2", "1, 1");
  for (int i = 0; i < 100; ++i) {
    graph += Op(StrCat("y", i), "Pad", "x pads",
                Attr("mode", "type: STRING s: 'reflect'"));
  }
  EXPECT_THAT(Sluice({"verify", Save(graph)}), Refuses("entries in all"));
}

TEST_F(ToolProcess, AFullDiskOrAKillAtAnyPointLosesNoFile) {
  const std::string x = Path("x.npy");
  ASSERT_EQ(SaveNpy(Ramp(1000), x), absl::OkStatus());
  std::filesystem::create_directory(Path("out"));
  const auto snapshot = [&] {
    std::set<std::pair<std::string, std::string>> files;
    for (const std::string& name : Files("out")) {
      files.emplace(name, Contents(Path("out/" + name)));
    }
    return files;
  };
  const auto commands = [&](const Program& program) {
    const std::string path = Saved(program, "a.sluice");
    return std::vector<Arguments>{
        {"convert", path, Path("out/a.dot")},
        {"convert", path, Path("out/a.txtpb")},
        {"run", path, "--input", "x=" + x, "--threads", "1", "--output-dir",
         Path("out")}};
  };
  for (const Arguments& command : commands(AddProgram(Ramp(1000, 1)))) {
    ASSERT_THAT(Sluice(command), Passes());
  }
  const auto before = snapshot();
  const std::vector<Arguments> again = commands(AddProgram(Ramp(1000, 2)));
  for (const Arguments& command : again) {
    EXPECT_THAT(Sluice(command, {100}), Refuses("File too large"));
    EXPECT_EQ(snapshot(), before);
  }
  for (const Arguments& command : again) {
    EXPECT_EQ(Sluice(command, {100, /*kills_when_full=*/true}),
              StrCat("signal ", SIGXFSZ, ": "));
    EXPECT_THAT(snapshot(), testing::IsSupersetOf(before));
  }
  EXPECT_EQ(Files("out").size(), before.size() + 1) << "only the last draft";
  EXPECT_THAT(Sluice(again.back()), Passes());
  EXPECT_EQ(Files("out").size(), before.size());
}

TEST_F(ToolProcess, CtrlCDuringASaveLeavesTheOldProgramOrTheNew) {
  const Program old_program = AddProgram(Ramp(300));
  const Program new_program = AddProgram(Ramp(4'000'000));
  const std::string source = Saved(new_program, "new.sluice");
  std::filesystem::create_directory(Path("out"));
  for (int signal : {SIGINT, SIGKILL}) {
    const std::string target = Saved(old_program, "out/a.sluice");
    const int watch = inotify_init1(IN_CLOEXEC);
    ASSERT_GE(inotify_add_watch(watch, Path("out").c_str(), IN_CREATE), 0);
    const pid_t child = Start({"convert", source, target});
    pollfd first_draft = {watch, POLLIN};
    EXPECT_EQ(poll(&first_draft, 1, /*timeout=*/60'000), 1);
    kill(child, signal);
    close(watch);
    EXPECT_THAT(Finish(child),
                testing::AnyOf(testing::StartsWith(StrCat("signal ", signal)),
                               Passes()));
    const Program found = LoadProgram(target).value();
    EXPECT_TRUE(found == old_program || found == new_program);
  }
}

TEST_F(ToolProcess, ReadsFilesAsPeopleSaveThem) {
  const std::string program =
      Write("modèle 模型.txtpb",
            "\xef\xbb\xbf"
            "format: 'sluice'\r\nversion: 1\r\n\r\ngraphs {\r\n"
            "  inputs { name: 'entrée' value { id: 0 dtype: 'i16' shape: [2, "
            "2] } }\r\n"
            "  outputs { name: '出力' value: 0 }\r\n}\r\nend {}\r\n");
  const auto run = [&](std::string_view descr, const std::string& elements) {
    const std::string header = StrCat(
        "{'descr': '", descr, "', 'fortran_order': True, 'shape': (2, 2)}\n");
    const std::string npy =
        StrCat("\x93NUMPY",
               std::string{3, 0, static_cast<char>(header.size()), 0, 0, 0},
               header, elements);
    return Sluice({"run", program, "--input", "entrée=" + Write("é.npy", npy),
                   "--threads", "1", "--output-dir", Path("résultats")});
  };
  EXPECT_THAT(run(">i2", {0, 1, 0, 3, 0, 2, 1, 0}), Passes());
  const Array output = LoadNpy(Path("résultats/出力.npy")).value();
  EXPECT_THAT(output.values<int16_t>(), ElementsAre(1, 2, 3, 256));
  EXPECT_THAT(run("<f8", std::string(32, '\0')),
              Refuses("must be i16[2,2], but got f64[2,2]"));

  const std::string pointer = "version https://git-lfs.github.com/spec/v1\n";
  for (const char* name : {"a.onnx", "a.sluice", "a.json", "a.bin"}) {
    EXPECT_THAT(Sluice({"inspect", Write(name, pointer)}),
                Refuses("Git LFS pointer"));
  }
}

}  // namespace
}  // namespace sluice::onnx::text

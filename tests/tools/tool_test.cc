// The contract of the sluice tool, from its arguments to its exit code.

#include <cstdint>
#include <filesystem>
#include <ostream>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"
#include "sluice/ops/ops.h"
#include "sluice/proto/program_file.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/tests/proto/samples.h"
#include "sluice/tests/tools/invoke.h"
#include "sluice/tests/tools/tool_fixture.h"
#include "sluice/tools/cli/command_line.h"
#include "sluice/tools/cli/text.h"

namespace sluice::cli {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// Two large buffers, each shrunk to one byte. As created, both are live at
// once.
constexpr char kDag[] = R"(dag 1
op a out 100 in after
op b out 100 in after
op shrink_a out 1 in 0 after
op shrink_b out 1 in 1 after
keep 2 3
)";

TEST_F(Tool, EachCommandHasHelpWithAnExample) {
  for (const std::string command :
       {"inspect", "verify", "convert", "schedule", "view", "pack", "run",
        "bench", "devices"}) {
    EXPECT_THAT(Sluice({"--help"}), HasSubstr(command));
    EXPECT_THAT(Sluice({command, "--help"}),
                HasSubstr("Example:\n  sluice " + command + " "));
  }
  EXPECT_THAT(Sluice({"--version"}), testing::StartsWith("sluice "));
}

TEST_F(Tool, ConvertNarrowsTheWeights) {
  Builder b;
  b.Output("y", MatMul(b.Input("x", {kF32, {2, 64}}),
                       b.Constant(Ramp(4096).Reshape({64, 64}))));
  const std::string wide = Saved(b.Build().value());
  EXPECT_THAT(Sluice({"convert", wide, Path("q4.sluice"), "--weights", "q4"}),
              AllOf(HasSubstr("(16384 bytes)"), HasSubstr("(2304 bytes)")));
  EXPECT_EQ(
      LoadProgram(Path("q4.sluice")).value().main().constants[0].array.type(),
      (TensorType{kU8, {64, 2, 16}}));
  EXPECT_THAT(Sluice({"convert", wide, Path("half.sluice"), "--weights", "bf16",
                      "--json"}),
              HasSubstr("\"constant_bytes_after\":8192"));
  EXPECT_THAT(Sluice({"convert", wide, Path("b.sluice"), "--weights", "q3"}, 2),
              HasSubstr("is not f16, bf16, q8 or q4"));
}

TEST_F(Tool, AUsageMistakeExitsWith2) {
  const std::pair<Arguments, std::string> cases[] = {
      {{}, "inspect"},
      {{"frobnicate"}, "frobnicate"},
      {{"verify"}, "FILE is required"},
      {{"verify", kProgram, "--fast"}, "--fast"},
      {{"convert", kProgram}, "OUT is required"},
      {{"run", kProgram}, "--output-dir is required"},
      {{"inspect", "a.onnx", "--dim", "n"}, "NAME=N"},
      {{"inspect", "a.onnx", "--dim", "n=-1"}, "NAME=N"},
      {{"inspect", "a.onnx", "--dim", "n=1", "--dim", "n=2"}, "given twice"},
      {{"bench", kProgram, "--input", "x.npy"}, "NAME=PATH"},
      {{"bench", kProgram, "--device", "tpu"}, "unknown device"},
      {{"bench", kProgram, "--cuda-mode", "fast"}, "graph or stream"},
      {{"bench", kProgram, "--threads", "-1"}, "--threads"},
      {{"bench", kProgram, "--gpus", "1,x"}, "not a list of GPU ids"},
      {{"bench", kProgram, "--gpu-memory-limit", "2"}, "at most 1"},
      {{"bench", kProgram, "--runs", "0"}, "--runs"},
      {{"bench", kProgram, "--timeout", "nan"}, "seconds above 0"},
      {{"schedule", kProgram, "--effort", "some"}, "default or max"},
      {{"schedule", kProgram, "--memory-budget", "lots"}, "is not a size"},
  };
  for (const auto& [arguments, error] : cases) {
    EXPECT_THAT(Sluice(arguments, 2), HasSubstr(error));
  }
}

TEST_F(Tool, ARefusedInputExitsWith1) {
  const std::string add = Saved(AddProgram(Ramp(3)));
  const auto run = [&](const std::string& input) -> Arguments {
    return {"run", add, "--input", input, "--output-dir", Path("out")};
  };
  const std::pair<Arguments, std::string> cases[] = {
      {{"inspect", Path("none.sluice")}, "No such file"},
      {{"inspect", Write("a.pt", "?")}, ".txtpb, .json or .onnx"},
      {{"verify", Write("a.onnx", "version https://git-lfs.github.com/spec")},
       "Git LFS pointer"},
      {{"inspect", add, "--dim", "n=1"}, "--dim is for ONNX models"},
      {{"convert", add, Path("b.onnx")}, ".json or .dot"},
      {{"schedule", Write("a.dag", "dag 1\nop a out x in after")}, "line 2"},
      {{"pack", Write("a.csv", "id,lower,upper,size\na,0,1,x")}, "line 2"},
      {{"run", add, "--output-dir", Path("out")}, "\"x\" (f32[3]) is missing"},
      {run("x=" + Saved(Ramp(3).Cast(kF64).value(), "f64.npy")),
       "\"x\" must be f32[3], but got f64[3]"},
      {run("x=" + Saved(Ramp(4), "four.npy")), "but got f32[4]"},
      {run("z=" + Saved(Ramp(3))), "no input \"z\"; its inputs are: \"x\""},
      {run("x=" + Write("x.txt", "1 2 3")), ".npy, .safetensors or .pb"},
      {run(absl::StrCat("x=", kOutputs)), "none is named \"x\""},
      {{"run", add, "--input", "x=" + Path("x.npy"), "--output-dir", add},
       "cannot create the output folder"},
  };
  for (const auto& [arguments, error] : cases) {
    EXPECT_THAT(Sluice(arguments, 1), HasSubstr(error));
  }
  EXPECT_FALSE(std::filesystem::exists(Path("out")));

  std::ostream full(nullptr);
  std::ostringstream err;
  EXPECT_EQ(Main({"verify", add}, full, err), 1);
}

TEST_F(Tool, InspectShowsTheSignatureAndTheCallSites) {
  const Json json = JsonOf({"inspect", kProgram});
  EXPECT_EQ(json["inputs"][0],
            R"({"name":"x","dtype":"f32","shape":[2,3],"by_ref":false})"_json);
  EXPECT_EQ(json["outputs"][2],
            R"({"name":"steps","dtype":"i32","shape":[]})"_json);
  EXPECT_EQ(json["graphs"][4]["op_counts"], R"({"Add":1,"Less":1})"_json);
  const Json& sites = json["graphs"][0]["call_sites"];
  EXPECT_EQ(sites[2]["callees"], R"([
      {"graph":2,"slot_of_input":[1],"output_of_graph_output":[0]},
      {"graph":3,"slot_of_input":[2],"output_of_graph_output":[0]}])"_json);
  EXPECT_EQ(sites[3],
            R"({"op":20,"kind":"While","scope":"","modified_slots":[1],
      "callees":[{"graph":4,"slot_of_input":[1],"output_of_graph_output":[null]}]})"_json);

  EXPECT_THAT(Sluice({"inspect", kProgram}),
              AllOf(HasSubstr("\"x\": f32[2,3]"), HasSubstr("If#19"),
                    HasSubstr("slot 2 -> input 0")));
  EXPECT_THAT(Sluice({"inspect", kProgram, "--ir"}),
              HasSubstr("Call#17(%0, callee=2)"));
}

TEST_F(Tool, VerifyNamesEachFaultAndOrderingCycles) {
  EXPECT_EQ(Sluice({"verify", kProgram}), "ok: 5 graphs, 77 ops\n");

  Program program = Version1Program();
  program.graphs[0].edges.push_back({OpId(2), OpId(3)});
  program.graphs[4].edges.push_back({OpId(1), OpId(0)});
  EXPECT_THAT(
      Sluice({"verify", Saved(program)}, 1),
      AllOf(HasSubstr("cycle"), HasSubstr("Transpose#3"), HasSubstr("Less#1")));

  Sluice({"convert", kProgram, Path("a.txtpb")});
  Write("a.txtpb", absl::StrReplaceAll(
                       Contents(Path("a.txtpb")),
                       {{"\"flag\"", "\"x\""}, {"before: 3", "before: 99"}}));
  EXPECT_THAT(Sluice({"verify", Path("a.txtpb")}, 1),
              AllOf(HasSubstr("the name is taken"),
                    HasSubstr("op #99 does not exist")));
}

TEST_F(Tool, ConvertGoesRoundTheFormsAndBack) {
  Sluice({"convert", kProgram, Path("a.sluice")});
  Sluice({"convert", Path("a.sluice"), Path("b.json")});
  Sluice({"convert", Path("b.json"), Path("c.txtpb")});
  Sluice({"convert", Path("c.txtpb"), Path("d.sluice")});
  EXPECT_EQ(Contents(Path("d.sluice")), Contents(Path("a.sluice")));
  EXPECT_TRUE(LoadProgram(Path("d.sluice")).value() == Version1Program());

  Sluice({"convert", kProgram, Path("a.dot")});
  EXPECT_THAT(Contents(Path("a.dot")),
              AllOf(HasSubstr("g0_op3 -> g0_op2 [style=dashed"),
                    HasSubstr("g0_op1 -> g0_op2 [label=\"f32[3,2]\"]")));
}

TEST_F(Tool, NamesStayText) {
  const std::string name = "\"];<b>&lt;\\N\x1b[2J\u009b\r";
  Program program = AddProgram(Ramp(1), name, name);
  program.graphs[0].name = program.graphs[0].ops[0].scope = name;
  const std::string path = Saved(program);
  const std::string dag =
      Write("a.dag", "dag 1\nop \x1b[2J\u009b\xff out 1 in after\nkeep\n");

  const auto harmless = AllOf(Not(HasSubstr("\x1b")), Not(HasSubstr("\x9b")),
                              Not(HasSubstr("\r")), HasSubstr("[2J"));
  EXPECT_THAT(Sluice({"inspect", path}), harmless);
  EXPECT_THAT(Sluice({"inspect", path, "--ir"}), harmless);
  EXPECT_THAT(Sluice({"inspect", path, "--json"}), harmless);
  EXPECT_THAT(Sluice({"schedule", dag, "--explain"}), harmless);
  EXPECT_THAT(Sluice({"inspect", name}, 1), harmless);
  EXPECT_THAT(Sluice({name}, 2), harmless);

  EXPECT_EQ(JsonOf({"inspect", path})["inputs"][0]["name"], name);
  EXPECT_EQ(JsonOf({"schedule", dag, "--explain"})["explanation"]["peak_step"],
            "\x1b[2J\u009b\ufffd#0");
  Sluice({"convert", path, Path("a.dot")});
  EXPECT_THAT(
      Contents(Path("a.dot")),
      HasSubstr(R"(label="input \"];<b>&amp;lt;\\N\\x1b[2J\\xc2\\x9b\\x0d"])"));
}

TEST_F(Tool, SchedulesADag) {
  const std::string dag = Write("a.dag", kDag);
  Json json = JsonOf({"schedule", dag, "--explain", "--effort", "max"});
  EXPECT_EQ(json["order"], "[0,2,1,3]"_json);
  EXPECT_EQ(json["peak_bytes"], 102);
  EXPECT_EQ(json["lower_bound_bytes"], 102);
  EXPECT_EQ(json["arena_bytes"], 102);
  EXPECT_EQ(json["creation_order_peak_bytes"], 201);
  EXPECT_EQ(json["explanation"]["constraint_cost_bytes"], 0);
  EXPECT_THAT(Sluice({"schedule", dag, "--explain"}),
              AllOf(HasSubstr("102 bytes, optimal"),
                    HasSubstr("made by b#1, last needed by shrink_b#3")));

  EXPECT_THAT(Sluice({"schedule", dag, "--memory-budget", "101"}, 1),
              HasSubstr("needs 102"));
  EXPECT_LE(JsonOf({"schedule", dag, "--memory-budget", "1KiB"})["arena_bytes"],
            1024);

  Write("a.dag", absl::StrReplaceAll(kDag, {{"in 0 after", "in 0 after 1"},
                                            {"in 1 after", "in 1 after 0"}}));
  json = JsonOf({"schedule", dag, "--explain"});
  EXPECT_EQ(json["explanation"]["constraint_cost_bytes"], 201 - 102);
}

TEST_F(Tool, PacksBuffersInRowOrder) {
  const std::string csv = Write("a.csv",
                                "\xef\xbb\xbfid,lower,upper,size\r\nb,1,2,"
                                "8\r\n\r\né,0,2,4\r\na,0,1,8\r\n");
  const Json json = JsonOf({"pack", csv});
  EXPECT_EQ(json["arena_bytes"], 12);
  EXPECT_TRUE(json["offsets"] == "[0,8,0]"_json ||
              json["offsets"] == "[4,0,4]"_json);
  EXPECT_THAT(Sluice({"pack", csv}), HasSubstr("12 bytes, optimal"));
  EXPECT_THAT(Sluice({"pack", csv, "--memory-budget", "11"}, 1),
              HasSubstr("needs 12"));
}

TEST_F(Tool, ScheduleAndBenchAgreeOnTheArena) {
  const Json schedule = JsonOf({"schedule", kProgram, "--explain"});
  const auto order = schedule["order"].get<std::vector<int>>();
  EXPECT_EQ(order.size(), 22);
  EXPECT_EQ(std::set(order.begin(), order.end()).size(), 22);
  EXPECT_GT(schedule["lower_bound_bytes"], 0);
  EXPECT_LE(schedule["lower_bound_bytes"], schedule["peak_bytes"]);
  EXPECT_LE(schedule["peak_bytes"], schedule["arena_bytes"]);
  EXPECT_FALSE(schedule["explanation"]["largest"].empty());

  const Json bench = JsonOf({"bench", kProgram, "--runs", "2"});
  EXPECT_EQ(bench["arena_bytes"], schedule["arena_bytes"]);
  EXPECT_EQ(bench["runs"], 2);
  EXPECT_EQ(bench["made_up_inputs"], 2);
  EXPECT_GT(bench["median_ms"], 0);
  EXPECT_GT(bench["compile_ms"], 0);

  EXPECT_THAT(Sluice({"schedule", kProgram, "--memory-budget", "1"}, 1),
              HasSubstr(schedule["arena_bytes"].dump()));
}

TEST_F(Tool, ScheduleExplainsWhatABudgetRecomputes) {
  // "kept" waits while two more tensors are live, unless it is made again.
  Builder b;
  const Tensor kept = CumSum(b.Input("x", {kF32, {65536}}), 0);
  b.Output("y", CumSum(kept * Sum(CumSum(CumSum(kept, 0), 0)), 0));
  const Arguments command = {"schedule", Saved(b.Build().value()), "--explain",
                             "--memory-budget", "700KiB"};
  const Json json = JsonOf(command);
  EXPECT_GT(json["recomputation_saved_bytes"], 200'000);
  const Json recomputed = {{"bytes", 262144},
                           {"what", "f32[65536]"},
                           {"made_by", "Scan#0"},
                           {"repeats", 1},
                           {"cost", json["recomputation_cost"]}};
  EXPECT_EQ(json["explanation"]["recomputed"], Json::array({recomputed}));
  EXPECT_THAT(Sluice(command),
              AllOf(HasSubstr("saves 2"),
                    HasSubstr("f32[65536], made by Scan#0; about ")));
}

TEST_F(Tool, ScheduleExplainsWhatABudgetSplitsAndDrawsACurve) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {1024, 16}});
  b.Output("y", MatMul(Exp(MatMul(x, SwapAxes(x, 0, 1))), x));
  const std::string path = Saved(b.Build().value());
  const Arguments command = {"schedule",        path,  "--explain", "--curve",
                             "--memory-budget", "1MiB"};
  const Json json = JsonOf(command);
  const Json split = json["explanation"]["split"].at(0);
  EXPECT_EQ(split["what"], "f32[1024,1024]");
  EXPECT_GE(split["slices"], 4);
  EXPECT_EQ(split["cost"], json["splitting_cost"]);
  EXPECT_THAT(Sluice(command), AllOf(HasSubstr(" of f32[1024,1024], from "),
                                     HasSubstr("estimated time")));
  EXPECT_THAT(
      Sluice({"schedule", path, "--memory-budget=1MiB", "--no-splitting"}, 1),
      HasSubstr("holds f32[1024,1024]"));

  // A budget of each point's size is met.
  const Json& curve = json["curve"];
  ASSERT_GT(curve.size(), 3);
  EXPECT_EQ(curve[0]["arena_bytes"], JsonOf({"schedule", path})["arena_bytes"]);
  for (int i = 1; i < curve.size(); ++i) {
    EXPECT_LT(curve[i]["arena_bytes"], curve[i - 1]["arena_bytes"]);
    EXPECT_GE(curve[i]["relative_time"], curve[i - 1]["relative_time"]);
    Sluice(
        {"schedule", path, "--memory-budget", curve[i]["arena_bytes"].dump()});
  }
}

TEST_F(Tool, ScheduleDumpsEachStageTheSameWayEveryTime) {
  for (const char* device : {"cpu", "cuda"}) {
    const auto dump = [&](const std::string& folder) {
      Sluice(
          {"schedule", kProgram, "--device", device, "--dump", Path(folder)});
      std::vector<std::string> texts;
      for (const char* stage :
           {"program", "transforms", "graph", "select", "memory", "plan"}) {
        texts.push_back(Contents(Path(folder + "/" + stage + ".txt")));
      }
      return texts;
    };
    const std::vector<std::string> first = dump("new/first");
    EXPECT_THAT(first, testing::ElementsAre(
                           HasSubstr("graph 0"), HasSubstr("graph 0"),
                           HasSubstr("= input"), HasSubstr("temporary"),
                           HasSubstr(", at b0"), HasSubstr("\nrun\n")));
    EXPECT_EQ(dump("second"), first);
  }
  EXPECT_THAT(
      Sluice({"schedule", kProgram, "--dump", Path("second/plan.txt")}, 1),
      HasSubstr("cannot create"));
}

TEST_F(Tool, AFailedDumpLeavesNothingOfAnEarlierProgram) {
  Sluice({"schedule", kProgram, "--dump", Path("out")});
  Builder b;
  for (int i = 0; i < 70'000; ++i) {
    b.Input(absl::StrCat("x", i), {kU8, {int64_t{1} << 44}});
  }
  b.Output("y", -b.Input("last", {kF32, {}}));
  EXPECT_THAT(
      Sluice({"schedule", Saved(b.Build().value()), "--dump", Path("out")}, 1),
      HasSubstr("more than 2^60 bytes"));
  EXPECT_THAT(Contents(Path("out/graph.txt")), HasSubstr("last"));
  EXPECT_EQ(Contents(Path("out/plan.txt")), "");
}

TEST_F(Tool, ScheduleCountsLaunchesWithOrWithoutAGpu) {
  Builder b;
  const Tensor x = b.Input("x", {kF16, {64, 64}});
  const auto step = [](const Tensor& v) { return Tanh(MatMul(v, v)); };
  b.Output("y", Repeat(3, {b.Subgraph("step", step, x), {x}}).output(0));
  const Arguments command = {"schedule", Saved(b.Build().value()), "--device",
                             "cuda"};
  const Json json = JsonOf(command);
  EXPECT_EQ(json["device"], "cuda:0");
  EXPECT_EQ(json["staging_bytes"], 2 * 64 * 64 * 2);
  // A copy and the first test; then the product, Tanh and the next test.
  const Json pass = {{"kernels", 2},
                     {"library_calls", 1},
                     {"conditional_nodes", 0},
                     {"name", "Repeat#0"}};
  EXPECT_EQ(json["launches"], Json({{"kernels", 4},
                                    {"library_calls", 1},
                                    {"conditional_nodes", 1},
                                    {"loops", Json::array({pass})}}));
  const bool has_gpu = !JsonOf({"devices"}).contains("cuda_error");
  ASSERT_EQ(json["gpu_described"], !has_gpu);
  if (has_gpu) return;
  EXPECT_THAT(Sluice(command), AllOf(HasSubstr("a described NVIDIA H100"),
                                     HasSubstr("workspaces are unknown")));
}

TEST_F(Tool, DevicesListsTheGpusOrSaysWhyThereAreNone) {
  const Json json = JsonOf({"devices", "--check"});
  EXPECT_EQ(json["devices"][0]["device"], "cpu");
  if (!json.contains("cuda_error")) {
    EXPECT_EQ(json["devices"][1]["device"], "cuda:0");
    return;
  }
  const std::string reason = json["cuda_error"];
  EXPECT_THAT(reason, testing::ContainsRegex("NVIDIA|NVRTC"));
  EXPECT_EQ(json["default"], "cpu");
  EXPECT_THAT(Sluice({"devices", "--check"}),
              AllOf(HasSubstr(reason), HasSubstr("skipped")));
  EXPECT_THAT(Sluice({"bench", kProgram, "--device", "cuda"}, 1),
              HasSubstr(reason));
}

TEST(Sizes, TakeUnits) {
  const std::pair<std::string_view, int64_t> sizes[] = {
      {"0", 0},
      {"4096", 4096},
      {"12B", 12},
      {"1kb", 1000},
      {"64MiB", 64 << 20},
      {"64m", 64 << 20},
      {"1.5 GB", 1'500'000'000},
      {"2TiB", int64_t{2} << 40}};
  for (const auto& [text, bytes] : sizes)
    EXPECT_EQ(ParseBytes(text).value(), bytes);
  for (const char* text :
       {"", "MiB", "-1", "1.5", "1,5GB", "5iB", "nan", "inf", "9e30"}) {
    EXPECT_THAT(ParseBytes(text).status(), FailsWith("is not a size")) << text;
  }
}

TEST_F(Tool, SchedulesReplicasThatWereNotLaunched) {
  Builder b;
  Tensor w = b.Variable("w", Array::Zeros({kF32, {4096}}));
  w -= AllReduce(Exp(w));
  w -= AllReduce(b.Input("x", w.type()));
  const std::string file = Saved(b.Build().value());
  for (const char* device : {"cpu", "cuda"}) {
    const Json plain =
        JsonOf({"schedule", file, "--replicas", "4", "--device", device});
    EXPECT_EQ(plain["replicas"], 4);
    EXPECT_EQ(plain["collectives"], 1);  // The two are joined.
    // Each sends 3/4 of the tensor twice.
    EXPECT_EQ(plain["sent_bytes"], 2 * 24576);
  }
  EXPECT_EQ(JsonOf({"schedule", file, "--replicas", "4", "--shard",
                    "weights"})["variable_bytes"],
            4096);
  EXPECT_THAT(Sluice({"schedule", file, "--shard", "all"}, 2),
              testing::HasSubstr("none, state or weights"));
}

}  // namespace
}  // namespace sluice::cli

// The commands that run a program: run and bench.

#include <csignal>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"
#include "sluice/backends/runtime.h"
#include "sluice/backends/session/runtime_state.h"
#include "sluice/ops/ops.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/proto/program_file.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/tests/proto/samples.h"
#include "sluice/tests/tools/invoke.h"
#include "sluice/tests/tools/tool_fixture.h"
#include "sluice/tools/cli/command_line.h"
#include "sluice/tools/cli/steps.h"
#include "sluice/tools/cli/text.h"

namespace sluice::cli {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST_F(Tool, ChecksAndWatches) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {}});
  {
    const NameScope scope("../head");
    b.Output("y", Log(x - 2));
  }
  const std::string program = Saved(b.Build().value());
  const auto run = [&](float value) -> Arguments {
    return {"run",           program,   "--output-dir",
            Path("out"),     "--check", "--watch",
            "../head/Sub#0", "--input", "x=" + Saved(Array::Scalar(value))};
  };
  const std::string watched = JsonOf(run(3))["watched"][0]["path"];
  EXPECT_THAT(watched, testing::StartsWith(Path("out/watched/")));
  EXPECT_EQ(LoadNpy(watched).value(), Array::Scalar(1.0F));
  EXPECT_THAT(Sluice(run(1), 1), HasSubstr("head/Log#1: it made a NaN"));
  EXPECT_EQ(LoadNpy(watched).value(), Array::Scalar(-1.0F));
}

TEST_F(Tool, ServesStreamsAlongALeadingAxis) {
  Builder b;
  Repeat(2, {b.Subgraph("pass", [&] {
           b.Send("twice", b.Receive("x", {kI32, {2}}) * 2);
         })});
  const std::string program = Saved(b.Build().value());
  EXPECT_THAT(Sluice({"inspect", program}),
              AllOf(HasSubstr("receives"), HasSubstr(R"("twice": i32[2])")));
  EXPECT_EQ(JsonOf({"inspect", program})["input_streams"][0]["name"], "x");

  const auto run = [&](const std::string& name, const Shape& shape,
                       const std::vector<int32_t>& values) -> Arguments {
    return {
        "run",
        program,
        "--output-dir",
        Path("out"),
        "--stream",
        name + "=" + Saved(Array::FromValues<int32_t>(shape, values).value())};
  };
  const Json written = JsonOf(run("x", {3, 2}, {1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(
      LoadNpy(written["output_streams"][0]["path"].get<std::string>()).value(),
      Array::FromValues<int32_t>({2, 2}, {2, 4, 6, 8}).value());
  EXPECT_THAT(
      Sluice(run("x", {2}, {1, 2}), 1),
      HasSubstr("items of i32[2] along a leading axis, but got i32[2]"));
  EXPECT_THAT(Sluice(run("y", {1}, {1}), 1),
              HasSubstr(R"(no input stream "y")"));
  EXPECT_THAT(Sluice({"run", program, "--output-dir", Path("out")}, 1),
              HasSubstr("needs --stream"));
  Arguments too_few = run("x", {1, 2}, {1, 2});
  EXPECT_THAT(Sluice(too_few, 1), HasSubstr("ended after 1 item"));
  too_few[0] = "bench";
  too_few.insert(too_few.end(), {"--runs", "2"});
  EXPECT_EQ(JsonOf(too_few)["runs"], 2);
  EXPECT_EQ(JsonOf({"bench", program, "--runs", "2"})["runs"], 2);
}

TEST_F(Tool, ATimeoutOrCtrlCStopsAnEndlessLoopAndWritesNothing) {
  Builder b;
  const Tensor n = b.Zeros({kI64, {}});
  const auto pass = [](const Tensor& i) { return std::vector{i >= 0, i + 1}; };
  b.Output("y", While(true, {b.Subgraph("pass", pass, n), {n}}).output(0));
  const std::string program = Saved(b.Build().value());
  const std::string old = Saved(Array::Scalar(7), "y.npy");
  const auto is_caught = [] {
    struct sigaction action = {};
    sigaction(SIGINT, nullptr, &action);
    return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
  };
  for (const char* command : {"run", "bench"}) {
    EXPECT_THAT(Sluice({command, program, "--output-dir", Path(""), "--timeout",
                        "0.02"},
                       1),
                HasSubstr("deadline"));
    ASSERT_FALSE(is_caught());
    const std::jthread keyboard([&] {
      while (!is_caught()) std::this_thread::yield();
      std::raise(SIGINT);
    });
    EXPECT_THAT(Sluice({command, program, "--output-dir", Path("")}, 130),
                HasSubstr("cancelled"));
    EXPECT_EQ(LoadNpy(old).value(), Array::Scalar(7));
  }
}

TEST_F(Tool, BenchListsTheSlowestSteps) {
  const Json bench = JsonOf({"bench", kProgram, "--runs=2", "--steps=3"});
  ASSERT_EQ(bench["steps"].size(), 3);
  EXPECT_GE(bench["steps"][0]["ms"], bench["steps"][2]["ms"]);
  EXPECT_GT(bench["peak_resident_bytes"], 1 << 20);
  EXPECT_THAT(Sluice({"bench", kProgram, "--runs=1", "--steps=1"}),
              HasSubstr("shows them all"));
}

TEST(StepTable, ALoopGetsOnlyTheTimeOutsideItsBody) {
  const Trace trace = {{{"loop", 0, 7'000'000},
                        {"body", 1'000'000, 3'000'000},
                        {"beside", 1'500'000, 2'500'000, 1},
                        {"body", 3'000'000, 6'000'000}}};
  StepTable table;
  table.Add(trace);
  table.Add(trace);
  EXPECT_EQ(table.ToText(2), R"(
        ms  share   calls  step
    5.0000  62.5%       2  "body"
    2.0000  25.0%       1  "loop"
--steps 3 shows them all.
)");
}

TEST_F(Tool, TheRuntimeFlagsReachTheRuntime) {
  const internal::RuntimeState saved = internal::ExchangeRuntimeState(
      {.probe = [] { return std::vector<cuda::GpuInfo>(); }});
  EXPECT_EQ(
      JsonOf({"schedule", kProgram, "--gpus", "1, 2", "--gpu-memory-limit",
              "0.25", "--no-parallel-threads"})["device"],
      "cpu");
  EXPECT_EQ(InitializedRuntime(), (RuntimeOptions{{1, 2}, 0.25, false}));
  internal::ExchangeRuntimeState(saved);
}

TEST_F(Tool, OnlyRunningNeedsAProgramsKernels) {
  Builder b;
  b.Apply(prim::Launch{"heat::Diffuse", {4}, {0}},
          b.Variable("x", Array::Scalar(1)));
  const std::string path = Saved(b.Build().value());
  EXPECT_THAT(Sluice({"inspect", path, "--ir"}), HasSubstr("heat::Diffuse"));
  EXPECT_EQ(JsonOf({"schedule", path})["order"].size(), 1);
  EXPECT_THAT(Sluice({"bench", path}, 1), HasSubstr("\"heat::Diffuse\""));
}

TEST_F(Tool, RunGivesTheExpectedOutputsOfVersion1) {
  const Json json = JsonOf({"run", "--input", absl::StrCat("x=", kInputs),
                            "--input", absl::StrCat("flag=", kInputs), kProgram,
                            "--output-dir", Path("new/out"), "--threads", "2",
                            "--trace", Path("trace.json")});
  const auto expected = LoadSafetensors(kOutputs).value();
  std::vector<std::string> names;
  for (const Json& output : json["outputs"]) {
    const std::string name = names.emplace_back(output["name"]);
    EXPECT_EQ(output["path"], Path("new/out/" + name + ".npy"));
    EXPECT_EQ(LoadNpy(output["path"].get<std::string>()).value(),
              expected.at(name));
  }
  EXPECT_THAT(names, ElementsAre("sums", "y", "steps"));

  const Json events = Json::parse(Contents(Path("trace.json")))["traceEvents"];
  EXPECT_THAT(events.dump(), HasSubstr("MatMul#2"));
  for (const Json& event : events) {
    EXPECT_EQ(event["ph"], "X");
    EXPECT_GE(event["dur"], 0);
  }
}

TEST_F(Tool, RunKeepsEveryOutputApartAndInsideTheFolder) {
  Program program = AddProgram(Ramp(2), "a=b");
  const std::string long_name(300, 'n');
  for (const std::string& name :
       Arguments{"../up", "/root", "a/b", "a%2Fb", "a_b", "..",
                 std::string("a\0b", 3), long_name + "1", long_name + "2"}) {
    program.graphs[0].outputs.push_back(
        {name, program.main().outputs[0].value});
  }
  const Json json = JsonOf({"run", Saved(program), "--input",
                            "a=b=" + Saved(Ramp(2), "day=1.npy"),
                            "--output-dir", Path("out")});
  EXPECT_EQ(Files("out").size(), 10);
  EXPECT_THAT(Files(), ElementsAre("a.sluice", "day=1.npy", "out"));
  for (const Json& output : json["outputs"]) {
    const Array array = LoadNpy(output["path"].get<std::string>()).value();
    EXPECT_THAT(array.values<float>(), ElementsAre(0, 2));
  }
  EXPECT_EQ(OutputFileName("sortie é:0.1", 0), "sortie é:0.1.npy");
  EXPECT_EQ(OutputFileName("../a\n", 0), "%2E.%2Fa%0A.npy");
}

// Protobuf fields, for values and lengths below 128.
std::string Field(char number, char value) {
  return {static_cast<char>(number << 3), value};
}
std::string Field(char number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2),
                     static_cast<char>(bytes.size())} +
         bytes;
}

TEST_F(Tool, AnOnnxModelTakesSizesAndShapesFromItsInputs) {
  // y = Reshape(x: f32[n], shape: i64[2]), by the field numbers of onnx.proto.
  const auto input = [](const char* name, char type, const std::string& dim) {
    return Field(
        11, Field(1, name) +
                Field(2, Field(1, Field(1, type) + Field(2, Field(1, dim)))));
  };
  const std::string graph = Field(1, Field(1, "x") + Field(1, "shape") +
                                         Field(2, "y") + Field(4, "Reshape")) +
                            input("x", 1, Field(2, "n")) +
                            input("shape", 7, Field(1, 2)) +
                            Field(12, Field(1, "y"));
  const std::string model =
      Write("a.onnx", Field(1, 8) + Field(7, graph) + Field(8, Field(2, 17)));
  const std::string shape =
      "shape=" +
      Write("shape.pb", Field(1, 2) + Field(2, 7) + Field(7, "\2\3"));

  const std::string note =
      "sluice: note: input \"shape\" decides a shape, so it became the "
      "constant i64[2] {2, 3} and is no input of the program\n";
  Sluice({"run", model, "--input", "x=" + Saved(Ramp(6)), "--input", shape,
          "--output-dir", Path("out")},
         0, note);
  EXPECT_EQ(LoadNpy(Path("out/y.npy")), Ramp(6).Reshape({2, 3}));
  EXPECT_EQ(Json::parse(Sluice({"bench", model, "--dim", "n=6", "--input",
                                shape, "--runs", "1", "--json"},
                               0, note))["made_up_inputs"],
            1);

  // It is shown before it can be imported.
  EXPECT_THAT(Sluice({"inspect", model}),
              AllOf(HasSubstr("\"x\": f32[n]"), HasSubstr("1 Reshape"),
                    HasSubstr("--dim n=N"), HasSubstr("--input shape=PATH")));
  const Json refused = JsonOf({"inspect", model, "--dim", "n=6"});
  EXPECT_EQ(refused["onnx"], Json::parse(R"({"opsets": {"ai.onnx": 17},
      "inputs": [{"name": "x", "dtype": "f32", "shape": ["n"]},
                 {"name": "shape", "dtype": "i64", "shape": [2]}],
      "outputs": [{"name": "y", "dtype": "unknown", "shape": null}],
      "op_counts": {"Reshape": 1}})"));
  EXPECT_TRUE(refused.contains("refusal"));
  Sluice({"inspect", model, "--ir"}, 1);
  EXPECT_THAT(Sluice({"inspect", model, "--input", shape}, 1),
              HasSubstr("--dim"));
  EXPECT_THAT(Sluice({"verify", model, "--input", shape, "--input",
                      "x=" + Saved(Ramp(6).Cast(kF64).value())},
                     1),
              AllOf(HasSubstr("f32"), HasSubstr("f64")));
}

}  // namespace
}  // namespace sluice::cli

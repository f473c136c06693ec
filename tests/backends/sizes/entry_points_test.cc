// Several ways into one program, and checkpoints that are loaded in part.

#include <algorithm>
#include <filesystem>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ir/listing.h"
#include "sluice/ir/verifier.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/program_file.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/tests/backends/sizes/cases.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/proto/scratch.h"

namespace sluice::sizes {
namespace {

using testing::ElementsAre;
using EntryPoints = ScratchTest;

// y = x frozen w. The program itself evaluates, and "train" adds 1 to w.
Program Trainer(int64_t rows = 3) {
  const auto model = [&](Builder& b, const Tensor& w) {
    return MatMul(MatMul(b.Input("x", {kF32, {rows, 64}}),
                         b.Constant(Eighths({64, 64}, 2))),
                  w);
  };
  Builder evaluate;
  evaluate.Output("y",
                  model(evaluate, evaluate.Variable("w", Eighths({64, 64}))));
  Builder train;
  const Tensor w = train.Variable("w", Eighths({64, 64}));
  train.Output("loss", Sum(model(train, w)));
  train.Variable("steps", Array::Scalar(0)) += 1;
  w += 1;
  Program program = std::move(evaluate).Build().value();
  program.entry_points["train"] = std::move(train).Build().value();
  return program;
}

void CheckTraining(Session& session, int64_t rows = 3) {
  const std::vector<NamedArray> x = {{"x", Eighths({rows, 64})}};
  Program expected = Trainer(rows);
  for (int step = 0; step < 3; ++step) {
    const std::vector<Array> y = Expected(expected, x);
    ExpectClose(session.Run(x), y);
    const absl::Span<const float> values = y[0].values<float>();
    ExpectClose(
        session.Run(x, {.entry_point = "train"}),
        {Array::Scalar(std::accumulate(values.begin(), values.end(), 0.0F))});
    for (float& weight :
         expected.graphs[0].variables[0].array.mutable_values<float>())
      weight += 1;
  }
  EXPECT_EQ(session.ReadVariable("steps").value(), Array::Scalar(3));
}

TEST_F(EntryPoints, ShareVariablesWeightsAndOneArena) {
  const auto backend = std::make_shared<WatchedBackend>();
  Session session = SessionFactory::Create(Trainer(), {}, backend).value();
  EXPECT_THAT(session.entry_points(), ElementsAre("train"));
  EXPECT_THAT(session.variables(), ElementsAre(NamedType{"w", {kF32, {64, 64}}},
                                               NamedType{"steps", {kI32, {}}}));
  const PlanSummary train = session.Prepare({}, "train").value();
  const PlanSummary own = session.Prepare({}).value();
  EXPECT_THAT(train.outputs, ElementsAre(NamedType{"loss", {kF32, {}}}));
  EXPECT_EQ(session.memory().weight_bytes, own.memory.weight_bytes);
  EXPECT_EQ(session.memory().arena_bytes,
            std::max(own.memory.arena_bytes, train.memory.arena_bytes));
  EXPECT_EQ(
      Session::PlanMemory(Trainer(), {.threads = 1}).value().session_bytes(),
      session.memory().session_bytes());
  CheckTraining(session);
  EXPECT_EQ(backend->plans(), 2);
  EXPECT_EQ(backend->most_bytes(), session.memory().session_bytes());
  EXPECT_THAT(
      session.Run({}, {.entry_point = "test"}),
      IsRefused(R"(no entry point "test"; its entry points are: "train")"));
}

TEST_F(EntryPoints, ServeEverySizeOfAFamily) {
  const ProgramFamily family({{"x", {"rows", 64}}}, [](const Sizes& sizes) {
    return Trainer(sizes.at("rows"));
  });
  Session session =
      Session::Create(family, {.bounds = {{"rows", {1, 40}}}}).value();
  Session fork = session.Fork().value();
  CheckTraining(session, 2);
  CheckTraining(fork, 5);
  EXPECT_THAT(session.Run({}, {.entry_point = "test"}),
              IsRefused(R"(no entry point "test")"));
}

TEST_F(EntryPoints, SurviveSavingWithTheirWeightsStoredOnce) {
  for (const char* name : {"a.sluice", "a.txtpb", "a.json"}) {
    ASSERT_THAT(SaveProgram(Trainer(), Path(name)), Succeeds());
    const Program loaded = LoadProgram(Path(name)).value();
    EXPECT_EQ(loaded, Trainer());
    Session session = Session::Create(loaded).value();
    CheckTraining(session);
  }
  for (const auto& file : std::filesystem::directory_iterator(Path(""))) {
    if (file.path().extension() == ".safetensors") {
      EXPECT_EQ(LoadSafetensors(file.path()).value().size(), 2);
    }
  }
  EXPECT_THAT(Listing(Trainer()),
              testing::HasSubstr("entry point \"train\"\ngraph 0"));
}

TEST_F(EntryPoints, ThatDisagreeOrNestAreRefused) {
  Program program = Trainer();
  program.entry_points["train"].graphs[0].variables[0].array.Fill(2);
  EXPECT_THAT(Verify(program),
              IsRefused(R"(entry point "train", variable "w": it starts as)"));
  program.entry_points["train"] = Trainer();
  EXPECT_THAT(Session::Create(program),
              IsRefused("cannot have entry points of its own"));
  program.entry_points = {{"", Program()}};
  EXPECT_THAT(SaveProgram(program, Path("a.sluice")),
              IsRefused("needs a name"));
}

TEST_F(EntryPoints, ACheckpointLoadsInPart) {
  Session session = Session::Create(Trainer()).value();
  const std::string path = Path("part.safetensors");
  ASSERT_THAT(SaveSafetensors(
                  {{"steps", Array::Scalar(7)}, {"other", Floats({1})}}, path),
              Succeeds());
  EXPECT_THAT(session.LoadCheckpoint(path), IsRefused(R"("w" is missing)"));
  EXPECT_THAT(session.LoadPartialCheckpoint(path, {"steps", "w"}),
              IsRefused(R"("w" is missing)"));
  EXPECT_THAT(session.LoadPartialCheckpoint(path, {"other"}),
              IsRefused(R"(no variable "other")"));
  EXPECT_EQ(session.ReadVariable("steps").value(), Array::Scalar(0));
  EXPECT_THAT(session.LoadPartialCheckpoint(path).value(),
              ElementsAre("steps"));
  EXPECT_EQ(session.ReadVariable("steps").value(), Array::Scalar(7));
  EXPECT_EQ(session.ReadVariable("w").value(), Eighths({64, 64}));

  ASSERT_THAT(
      SaveSafetensors({{"steps", Array::Scalar(9)}, {"w", Floats({1})}}, path),
      Succeeds());
  EXPECT_THAT(session.LoadPartialCheckpoint(path),
              IsRefused(R"("w" must be f32[64,64])"));
  EXPECT_EQ(session.ReadVariable("steps").value(), Array::Scalar(7));
  EXPECT_THAT(session.LoadPartialCheckpoint(path, {"steps"}).value(),
              ElementsAre("steps"));
  ASSERT_THAT(SaveSafetensors({{"other", Floats({1})}}, path), Succeeds());
  EXPECT_THAT(session.LoadPartialCheckpoint(path),
              IsRefused("has none of this program's variables"));
}

}  // namespace
}  // namespace sluice::sizes

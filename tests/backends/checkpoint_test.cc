#include "sluice/backends/session/checkpoint.h"

#include <cstdint>
#include <filesystem>
#include <iterator>
#include <map>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/tests/backends/testing.h"

namespace sluice {
namespace {

class Checkpoint : public testing::Test {
 protected:
  Checkpoint() {
    std::filesystem::create_directory(folder_);
    const Tensor w = b_.Variable("w", Floats({1, 2}));
    const Tensor runs = b_.Variable("runs", Array::Scalar<int64_t>(0));
    b_.Variable("empty", Floats({}));
    Tensor doubled;
    {
      const InContext once(ExecutionContext::kLoadWeights);
      doubled = w * 2;
    }
    runs += 1;
    b_.Output("y", doubled + Cast(runs, kF32));
  }
  ~Checkpoint() override { std::filesystem::remove_all(folder_); }

  static std::map<std::string, Array> Tensors(int64_t runs) {
    return {{"w", Floats({5, 6})},
            {"runs", Array::Scalar(runs)},
            {"empty", Floats({})}};
  }

  Builder b_;
  std::filesystem::path folder_ = testing::TempDir() + "/checkpoints";
  std::filesystem::path path_ = folder_ / "saved.safetensors";
};

TEST_F(Checkpoint, HoldsEveryVariableAndResumes) {
  Session first = SessionOf(b_);
  ASSERT_THAT(first.WriteVariable("w", Floats({5, 6})), Succeeds());
  ASSERT_THAT(first.Run({}), Succeeds());
  ASSERT_THAT(first.SaveCheckpoint(path_), Succeeds());
  EXPECT_EQ(LoadSafetensors(path_).value(), Tensors(1));

  Session second = SessionOf(b_);
  EXPECT_EQ(second.Run({}).value()[0], Floats({3, 5}));
  ASSERT_THAT(second.LoadCheckpoint(path_), Succeeds());
  EXPECT_EQ(second.Run({}).value()[0], Floats({12, 14}));
}

TEST_F(Checkpoint, OfAnotherProgramIsRefusedByNameAndChangesNothing) {
  Session session = SessionOf(b_);
  auto load = [&](auto change) {
    std::map<std::string, Array> tensors = Tensors(7);
    change(tensors);
    EXPECT_THAT(SaveSafetensors(tensors, path_), Succeeds());
    return session.LoadCheckpoint(path_);
  };
  EXPECT_THAT(load([](auto& t) { t.erase("empty"); }),
              IsRefused("\"empty\" is missing"));
  EXPECT_THAT(load([](auto& t) { t["more"] = Floats({1}); }),
              IsRefused("\"more\" is no variable"));
  EXPECT_THAT(load([](auto& t) { t["runs"] = Array::Scalar(7); }),
              IsRefused("\"runs\" must be i64[], but is i32[]"));
  ASSERT_THAT(SaveSafetensors(Tensors(7), path_), Succeeds());
  std::filesystem::resize_file(path_, std::filesystem::file_size(path_) - 1);
  EXPECT_THAT(session.LoadCheckpoint(path_), IsRefused("saved.safetensors"));
  EXPECT_THAT(load([](auto& t) { t["empty"] = Floats({1}); }),
              IsRefused("\"empty\" must be f32[0], but is f32[1]"));
  EXPECT_EQ(session.Run({}).value()[0], Floats({3, 5}));
}

TEST_F(Checkpoint, IsNotReplacedByWhatAFailedRunLeft) {
  b_.Send("first", b_.Zeros({kF32, {}}));
  b_.Output("z", b_.Receive("then", {kF32, {}}));
  Session session = SessionOf(b_);
  ASSERT_THAT(SaveSafetensors(Tensors(7), path_), Succeeds());
  auto accept = [](const Array&) { return absl::OkStatus(); };
  auto fail = [](Array&) { return absl::InvalidArgumentError("no data"); };
  ASSERT_THAT(session.Run({}, {.input_streams = {{"then", fail}},
                               .output_streams = {{"first", accept}}}),
              IsRefused("no data"));
  EXPECT_THAT(session.SaveCheckpoint(path_),
              FailsWith(absl::StatusCode::kFailedPrecondition, "undefined"));
  ASSERT_THAT(session.LoadCheckpoint(path_), Succeeds());
  EXPECT_THAT(session.SaveCheckpoint(path_), Succeeds());
  EXPECT_EQ(LoadSafetensors(path_).value(), Tensors(7));
}

TEST_F(Checkpoint, ThatFailsHalfwayLeavesTheOldFile) {
  ASSERT_THAT(SaveSafetensors(Tensors(7), path_), Succeeds());
  Session session = SessionOf(b_);
  int reads = 0;
  auto read = [&](int index) -> absl::StatusOr<Array> {
    if (++reads == 3) return absl::InvalidArgumentError("the device is gone");
    return session.ReadVariable(session.variables()[index].name);
  };
  EXPECT_THAT(checkpoint::Save(session.variables(), read, path_),
              IsRefused("the device is gone"));
  EXPECT_EQ(LoadSafetensors(path_).value(), Tensors(7));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_), {}), 1);
}

}  // namespace
}  // namespace sluice

// The parts of training give the CPU's results on a GPU.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "sluice/backends/session.h"
#include "sluice/examples/gpt2.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/examples/tiny_gpt2.h"
#include "sluice/tools/benchmarks/training_programs.h"

namespace sluice::cuda {
namespace {

using CudaTraining = CudaTest;

TEST_F(CudaTraining, RandomNumbersHaveTheSameBits) {
  Builder b;
  const Tensor key = FoldIn(3, b.Variable("step", Array::Scalar(5)));
  b.Output("bits", RandomBits(key, {kU64, {257}}));
  b.Output("uniform", RandomUniform(key, {kBF16, {257}}));
  b.Output("wide", RandomNormal(key, {kF64, {257}}));
  b.Output("dropout", Dropout(RandomNormal(key, {kF32, {257}}), 0.3, key + 1));
  const Program program = b.Build().value();
  const Outputs expected = Session::Create(program).value().Run({}).value();
  const Outputs actual = Create(program).value().Run({}).value();
  for (const auto& [name, array] : actual) {
    EXPECT_EQ(array, expected.Find(name).value()) << name;
  }
}

TEST_F(CudaTraining, TakesOverFromTheCpuAndHandsBack) {
  using benchmarks::ResNetTrainingStep;
  using benchmarks::TransformerTrainingStep;
  const std::string path = testing::TempDir() + "/handover.safetensors";
  for (const Program& program :
       {TransformerTrainingStep({1, 8, 2, 4, 2, 5}).value(),
        ResNetTrainingStep({1, 1, 4, 4, 2, 5}).value()}) {
    const std::vector<NamedArray> batch = benchmarks::RandomBatch(program, 5);
    auto step = [&](Session& session) {
      return session.Run(batch).value()[0].values<float>()[0];
    };
    Session cpu = Session::Create(program).value();
    Session gpu = Create(program).value();
    const float first_loss = step(cpu);
    SLUICE_ASSERT_OK(cpu.SaveCheckpoint(path));
    SLUICE_ASSERT_OK(gpu.LoadCheckpoint(path));
    for (int i = 0; i < 2; ++i) EXPECT_NEAR(step(gpu), step(cpu), 1e-4);
    const float last_loss = step(cpu);
    EXPECT_LT(last_loss, first_loss - 0.01);
    SLUICE_ASSERT_OK(gpu.SaveCheckpoint(path));
    SLUICE_ASSERT_OK(cpu.LoadCheckpoint(path));
    EXPECT_NEAR(step(cpu), last_loss, 1e-4);
  }
  std::filesystem::remove(path);
}

TEST_F(CudaTraining, DecodesTheSameTokens) {
  gpt2::Model model = TinyGpt2();
  model.layers = 1;
  const Program program = gpt2::BuildDecoder(model, 3, 8).value();
  Session cpu = Session::Create(program).value();
  Session gpu = Create(program).value();
  const std::vector<int64_t> prompt = {7, 49, 0};
  EXPECT_EQ(gpt2::Generate(model, gpu, prompt).value(),
            gpt2::Generate(model, cpu, prompt).value());
}

}  // namespace
}  // namespace sluice::cuda

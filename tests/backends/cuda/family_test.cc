// Sessions of many sizes on a GPU.

#include <fstream>
#include <memory>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/backend.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/backends/sizes/cases.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/proto/onnx/model_text.h"

namespace sluice::cuda {
namespace {

class CudaFamily : public CudaTest {
 protected:
  Session Open(const ProgramFamily& family, SessionOptions options = {}) {
    options.device = Device::Cuda();
    options.cuda.cache_directory = rig_.cache_directory;
    backend_ = std::make_shared<WatchedBackend>(
        OpenCudaBackend(0, options.cuda, rig_.toolkit).value());
    return SessionFactory::Create(family, options, backend_).value();
  }

  void TearDown() override {
    backend_ = nullptr;
    CudaTest::TearDown();
  }

  static std::string Saved(const std::string& graph) {
    std::string path = testing::TempDir() + "/family.onnx";
    std::ofstream(path, std::ios::binary) << onnx::text::Serialized(graph);
    return path;
  }

  std::shared_ptr<WatchedBackend> backend_;
};

TEST_F(CudaFamily, ServesEverySizeWithinItsBounds) {
  Session session = Open(sizes::EncoderFamily(16),
                         {.bounds = {{"batch", {1, 2}}, {"length", {1, 40}}}});
  for (const int64_t length : {5, 40, 6, 5})
    sizes::CheckEncoder(session, 2, length, 16);
  // The report leaves out the padding between buffers.
  EXPECT_LE(backend_->most_bytes(), session.memory().session_bytes() + 4096);
}

TEST_F(CudaFamily, DecodesWithKeptAndWithPassedCaches) {
  const std::string path =
      Saved(sizes::DecoderText(sizes::DecoderStyle::kMaskAndPositions));
  for (const bool keeps : {true, false}) {
    Session session =
        Open(ImportOnnxFamily(path, {.keep_caches = keeps}).value());
    sizes::Conversation talk(path, session, 2);
    talk.Say(3);
    talk.Say(1);
    const int plans = backend_->plans();
    talk.Say(1);
    talk.Truncate(2);
    talk.Say(1);
    EXPECT_EQ(backend_->plans(), plans);
  }
}

TEST_F(CudaFamily, FollowsSizesThatDependOnData) {
  Session session =
      Open(ImportOnnxFamily(Saved(sizes::DetectorText())).value());
  sizes::CheckDetector(session, 7);
}

TEST_F(CudaFamily, SuppressesBoxesInOneGraphAndSwitchesEntryPoints) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {12, 4}});
  const auto [picks, count] =
      NonMaxSuppression(x, Sum(x, 1), 12, {.iou_threshold = 0.125});
  b.Output("picks", picks + b.Variable("shift", Array::Scalar(int64_t{0})));
  b.Output("count", count);
  Builder shift;
  shift.Variable("shift", Array::Scalar(int64_t{0})) += 2;
  Program program = std::move(b).Build().value();
  program.entry_points["shift"] = std::move(shift).Build().value();
  Session session = Create(program).value();
  SLUICE_ASSERT_OK(session.Run({}, {.entry_point = "shift"}).status());
  program.graphs[0].variables[0].array.Fill(2);
  const std::vector<NamedArray> inputs = {{"x", sizes::Eighths({12, 4})}};
  sizes::ExpectClose(session.Run(inputs), sizes::Expected(program, inputs));
}

}  // namespace
}  // namespace sluice::cuda

// One backend that compiles plans of many sizes.

#include <atomic>
#include <cstdint>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/backend.h"
#include "sluice/backends/cuda/commands/kernel_loader.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/gpu_target.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/executable.h"
#include "sluice/backends/session/session_factory.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/backends/cuda/shim/shim.h"
#include "sluice/tests/backends/cuda/simulator/simulator.h"
#include "sluice/tests/backends/sizes/cases.h"
#include "sluice/tests/conformance/case.h"
#include "sluice/tests/conformance/dice.h"
#include "sluice/tests/conformance/op_table.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/conformance/rows.h"

namespace sluice::cuda {
namespace {

// For results of about 1, after a few layers.
constexpr reference::Tolerance kAfterLayers = {
    .ulps = 256, .scale = 1, .either_zero = true};

conformance::Case EncoderCase(int64_t batch, int64_t length) {
  constexpr int64_t kWidth = 16;
  constexpr int64_t kHeads = 2;
  conformance::Rows rows;
  const auto weights = [&](const Shape& shape) {
    return rows.Weights({kF32, shape}, 4) / 16;
  };
  const auto linear = [&](const Tensor& x, int64_t width) {
    return MatMul(x, weights({x.shape().back(), width})) + weights({width});
  };
  const Tensor ids =
      rows.Given(rows.dice().Integers({kI32, {batch, length}}, 0, 49));
  const Tensor used =
      rows.Given(rows.dice().Integers({kI32, {batch}}, 1, length));
  Tensor x = LayerNorm(Take(weights({50, kWidth}), ids) +
                       Slice(weights({64, kWidth}), 0, {0, length}));
  const auto heads = [&] {
    return Transpose(
        Reshape(linear(x, kWidth), {batch, length, kHeads, kWidth / kHeads}),
        {0, 2, 1, 3});
  };
  const conformance::Tensors qkv = {heads(), heads(), heads()};
  const Tensor mixed = Attention(qkv[0], qkv[1], qkv[2], {.length = used});
  x = LayerNorm(
      x + linear(Reshape(Transpose(mixed, {0, 2, 1, 3}), x.shape()), kWidth));
  x = LayerNorm(x + linear(Gelu(linear(x, 2 * kWidth)), kWidth));
  rows.Expect(x, kAfterLayers);
  rows.Expect(Mean(x, 1), kAfterLayers);
  return rows.Finish(absl::StrCat("encoder ", batch, " ", length));
}

conformance::Case ConvNetCase(int64_t batch, int64_t height, int64_t width) {
  conformance::Rows rows;
  const auto weights = [&](const Shape& shape) {
    return rows.Weights({kF32, shape}, 4) / 16;
  };
  Tensor x = rows.Small({kF32, {batch, 3, height, width}}, 3);
  x = Relu(Conv(x, weights({8, 3, 3, 3}),
                {.bias = weights({8}), .strides = {2}, .padding = {1}}));
  x = MaxPool(x, {2, 2});
  const Tensor each =
      Conv(x, weights({8, 1, 3, 3}), {.padding = {1}, .groups = 8});
  x = x + Conv(Clamp(each, 0.0, 6.0), weights({8, 8, 1, 1}));
  rows.Expect(Softmax(MatMul(Mean(x, {2, 3}), weights({8, 10}))), kAfterLayers);
  return rows.Finish(absl::StrCat("net ", batch, " ", height, " ", width));
}

// They go to cuBLASLt, with `first` rows and more.
conformance::Case LibraryProductsCase(int64_t first, int64_t count) {
  conformance::Rows rows;
  const Tensor right = rows.Small({kF64, {2, 2}}, 3);
  for (int64_t i = first; i < first + count; ++i) {
    rows.Expect(MatMul(rows.Small({kF64, {i, 2}}, 3), right),
                conformance::kAnyOrder);
  }
  return rows.Finish("products");
}

class ManySizes : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    options_.cuda.cache_directory = "";
    backend_ = OpenCudaBackend(0, options_.cuda, rig_.toolkit).value();
    backend_->ExpectManySizes();
  }

  void TearDown() override {
    backend_ = nullptr;
    CudaTest::TearDown();
  }

  absl::StatusOr<Session> Open(const conformance::Case& test) {
    return SessionFactory::Create(test.program, options_, backend_);
  }

  int64_t Calls(const std::string& name) {
    return rig_.simulator->calls()[name];
  }

  // Checks each case, and expects few of the later half to compile anything.
  void ExpectFewCompilations(const std::vector<conformance::Case>& tests) {
    std::vector<int64_t> counts;
    int late = 0;
    for (const conformance::Case& test : tests) {
      const int64_t before = PassThroughCompilations();
      const int64_t loads = Calls("cuModuleLoadData");
      SLUICE_EXPECT_OK(Check(test, Open(test)));
      counts.push_back(PassThroughCompilations() - before);
      EXPECT_EQ(Calls("cuModuleLoadData") - loads, counts.back());
      if (2 * counts.size() > tests.size() && counts.back() > 0) ++late;
    }
    std::cout << "Compilations by size: " << absl::StrJoin(counts, " ")
              << "; kernels in all: " << Calls("cuModuleGetFunction") << "\n";
    EXPECT_LE(late, 3);
  }

  SessionOptions options_ = {.device = Device::Cuda()};
  std::shared_ptr<Backend> backend_;
  conformance::Dice dice_{7};
};

TEST_F(ManySizes, ASessionOfAFamilyCompilesNothingForANewLength) {
  options_.device = Device::Cuda();
  Session session = SessionFactory::Create(
                        sizes::EncoderFamily(16), options_,
                        OpenCudaBackend(0, options_.cuda, rig_.toolkit).value())
                        .value();
  for (const int64_t length : {20, 21, 22})
    sizes::CheckEncoder(session, 2, length, 16);
  const int64_t compilations = PassThroughCompilations();
  for (const int64_t length : {23, 24, 26})
    sizes::CheckEncoder(session, 2, length, 16);
  EXPECT_EQ(PassThroughCompilations(), compilations);
}

TEST_F(ManySizes, AnEncoderSoonCompilesNothing) {
  std::vector<conformance::Case> tests;
  for (const int64_t i : dice_.Permutation(36)) {
    tests.push_back(EncoderCase(dice_.Between(1, 3), 4 + i));
  }
  ExpectFewCompilations(tests);
}

TEST_F(ManySizes, AConvNetSoonCompilesNothing) {
  std::vector<conformance::Case> tests;
  for (const int64_t i : dice_.Permutation(36)) {
    const int64_t batch = dice_.Between(1, 3);
    tests.push_back(ConvNetCase(batch, 8 + i, dice_.Between(8, 32)));
  }
  ExpectFewCompilations(tests);
}

TEST_F(ManySizes, OpCasesMatchTheReference) {
  for (const char* name : {"Literals", "Indexing", "Sorts", "Convolution"}) {
    const conformance::Case test = conformance::OpCase(name);
    SLUICE_EXPECT_OK(Check(test, Open(test)));
  }
}

TEST_F(ManySizes, RandomProgramsMatchTheReference) {
  for (const uint64_t seed : conformance::Seeds(6)) {
    const conformance::Case test = conformance::RandomCase(seed);
    SLUICE_EXPECT_OK(Check(test, Open(test)));
  }
}

TEST_F(ManySizes, OldAlgorithmsGoUnlessAPlanUsesThem) {
  constexpr int64_t kEach = GpuTarget::kKeptChoices / 2;
  const conformance::Case first = LibraryProductsCase(2, 1);
  Session session = Open(first).value();
  for (int64_t i = 0; i < 3; ++i) {
    SLUICE_ASSERT_OK(Open(LibraryProductsCase(3 + i * kEach, kEach)).status());
  }
  const auto held = [&] {
    return Calls("cublasLtMatmulDescCreate") -
           Calls("cublasLtMatmulDescDestroy");
  };
  EXPECT_EQ(held(), GpuTarget::kKeptChoices + 1);
  SLUICE_EXPECT_OK(Check(first, std::move(session)));
  EXPECT_EQ(held(), GpuTarget::kKeptChoices);
}

TEST_F(ManySizes, ALibrarysFailureIsNotKept) {
  const conformance::Case test = LibraryProductsCase(2, 1);
  rig_.simulator->machine().failing_function = "cublasLtMatmulDescCreate";
  EXPECT_FALSE(Open(test).ok());
  rig_.simulator->machine().failing_function = "";
  SLUICE_EXPECT_OK(Check(test, Open(test)));
}

TEST_F(ManySizes, OldKernelsGoUnlessAPlanUsesThem) {
  const auto gpu = Gpu::Open(*rig_.toolkit.driver().value(), 0).value();
  KernelLoader loader(*gpu, PassThroughNvrtc(), options_.cuda, /*kept=*/2);
  const auto load = [&](int number) {
    LoadedKernel loaded;
    SLUICE_EXPECT_OK(gpu->Enter([&] {
      const Kernel kernel = DefineKernel("empty", 1 + number, {}, "");
      loaded = loader.Generated({kernel}).value().front();
      return absl::OkStatus();
    }));
    return loaded;
  };
  LoadedKernel used = load(0);
  for (const int number : {1, 2, 1, 3, 1, 4, 1}) load(number);
  EXPECT_EQ(Calls("cuModuleLoadData"), 5);
  EXPECT_EQ(Calls("cuModuleUnload"), 2);
  used = {};
  EXPECT_EQ(Calls("cuModuleUnload"), 3);
}

// On a stream, every run calls the libraries.
TEST_F(ManySizes, PlansAreCompiledWhileAnotherRuns) {
  options_.cuda.mode = CudaOptions::Mode::kStream;
  backend_ = OpenCudaBackend(0, options_.cuda, rig_.toolkit).value();
  backend_->ExpectManySizes();
  const auto layers = [](int64_t length) {
    conformance::Rows rows;
    const Tensor y = Conv(rows.Small({kF64, {1, 2, length}}, 3),
                          rows.Weights({kF64, {2, 2, 2}}, 3));
    rows.Expect(
        MatMul(rows.Small({kF64, {3, 2}}, 3), Reshape(y, {2, length - 1})),
        conformance::kAnyOrder);
    return rows.Finish("layers");
  };
  const conformance::Case first = layers(5);
  Session running = Open(first).value();
  std::atomic<bool> done = false;
  const std::jthread other([&] {
    while (!done) SLUICE_EXPECT_OK(Check(first, running.Fork()));
  });
  for (int64_t length = 4; length < 16; ++length) {
    const conformance::Case test = layers(length);
    SLUICE_EXPECT_OK(Check(test, Open(test)));
  }
  done = true;
}

}  // namespace
}  // namespace sluice::cuda

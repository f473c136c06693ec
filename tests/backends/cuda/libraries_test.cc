// The descriptors that the backend builds, given to the real cuBLASLt and
// cuDNN. Neither can make a handle without a GPU, so the calls that need one
// are replaced. cuDNN can still choose and build plans, for a GPU that is
// described to it.

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn_graph.h>
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/cuda/libraries/attention.h"
#include "sluice/backends/cuda/libraries/convolution.h"
#include "sluice/backends/cuda/libraries/cublas_lt.h"
#include "sluice/backends/cuda/libraries/cudnn.h"
#include "sluice/backends/cuda/libraries/matmul.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/backends/session/shared_library.h"
#include "sluice/tests/backends/cuda/rig.h"

namespace sluice::cuda {
namespace {

using lowering::Address;
using lowering::View;
using testing::ElementsAre;

constexpr Address kAligned = {lowering::BufferId(0)};

class RealLibraries : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    simulated_ = Gpu::Open(*rig_.toolkit.driver().value(), 0).value();
    SLUICE_ASSERT_OK(
        simulated_->driver().CtxPushCurrent(simulated_->context()));
  }
  void TearDown() override {
    CUcontext popped = nullptr;
    SLUICE_EXPECT_OK(simulated_->driver().CtxPopCurrent(&popped));
    CudaTest::TearDown();
  }

  std::unique_ptr<Gpu> simulated_;
};

// An attribute of at most 8 bytes, as the library itself reports it.
template <typename T>
int64_t ReadBack(const char* getter, void* descriptor, int name) {
  cublasStatus_t (*get)(void*, int, void*, size_t, size_t*) = nullptr;
  SharedLibrary::Open("cuBLASLt", "libcublasLt.so.13")->Bind(getter, get);
  T value = 0;
  size_t written = 0;
  EXPECT_EQ(get(descriptor, name, &value, sizeof(value), &written),
            CUBLAS_STATUS_SUCCESS);
  return value;
}

// Rows, columns, leading dimension, batch count and batch stride.
std::vector<int64_t> Geometry(cublasLtMatrixLayout_t layout) {
  constexpr char kGetter[] = "cublasLtMatrixLayoutGetAttribute";
  return {
      ReadBack<int64_t>(kGetter, layout, CUBLASLT_MATRIX_LAYOUT_ROWS),
      ReadBack<int64_t>(kGetter, layout, CUBLASLT_MATRIX_LAYOUT_COLS),
      ReadBack<int64_t>(kGetter, layout, CUBLASLT_MATRIX_LAYOUT_LD),
      ReadBack<int32_t>(kGetter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT),
      ReadBack<int64_t>(kGetter, layout,
                        CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)};
}

cublasStatus_t InspectProduct(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
    cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
    cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int /*wanted*/,
    cublasLtMatmulHeuristicResult_t* results, int* count) {
  EXPECT_THAT(Geometry(a), ElementsAre(5, 7, 5, 2, 0));
  EXPECT_THAT(Geometry(b), ElementsAre(5, 3, 8, 2, 32));
  EXPECT_THAT(Geometry(d), ElementsAre(7, 3, 7, 2, 21));
  const auto setting = [&](int name) {
    return ReadBack<int32_t>("cublasLtMatmulDescGetAttribute", operation, name);
  };
  EXPECT_EQ(setting(CUBLASLT_MATMUL_DESC_TRANSA), CUBLAS_OP_T);
  EXPECT_EQ(setting(CUBLASLT_MATMUL_DESC_TRANSB), CUBLAS_OP_N);
  EXPECT_EQ(setting(CUBLASLT_MATMUL_DESC_EPILOGUE), CUBLASLT_EPILOGUE_BIAS);
  EXPECT_EQ(setting(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE), CUBLAS_COMPUTE_32F);
  const auto alignment = [&](int name) {
    return ReadBack<uint32_t>("cublasLtMatmulPreferenceGetAttribute",
                              preference, name);
  };
  EXPECT_EQ(alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), 256);
  EXPECT_EQ(alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES), 8);
  EXPECT_EQ(alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES), 2);
  results[0] = {.workspaceSize = 123};
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

TEST_F(RealLibraries, CublasLtReadsAProductAsItWasMeant) {
  CublasLt api = {OpenCublasLt().value()->table};
  api.table.Create = [](auto...) { return CUBLAS_STATUS_SUCCESS; };
  api.table.Matmul = [](auto...) { return CUBLAS_STATUS_SUCCESS; };
  api.table.MatmulAlgoGetHeuristic = InspectProduct;
  const auto library = StartMatMuls(*simulated_, api, true).value();
  // Padded rows, times one transposed matrix for the whole batch.
  const lowering::MatMulStep step = {
      {.input = {{kAligned.buffer, 8}, kBF16, {2, 3, 5}, {32, 8, 1}},
       .weights = {kAligned, kBF16, {2, 5, 7}, {0, 1, 5}},
       .output = {kAligned, kBF16, {2, 3, 7}, {21, 7, 1}},
       .epilogue = {.bias = kAligned}}};
  const auto algorithm = library->Choose(step);
  SLUICE_ASSERT_OK(algorithm.status());
  EXPECT_EQ((*algorithm)->workspace_bytes(), 123);
}

TEST_F(RealLibraries, CublasLtIsAskedForTf32OnlyIfThatIsAllowed) {
  static int64_t compute = 0;
  const View matrix = {kAligned, kF32, {8, 8}, {8, 1}};
  for (const bool allow_tf32 : {false, true}) {
    CublasLt api = {OpenCublasLt().value()->table};
    api.table.Create = [](auto...) { return CUBLAS_STATUS_SUCCESS; };
    api.table.MatmulAlgoGetHeuristic = [](cublasLtHandle_t,
                                          cublasLtMatmulDesc_t operation,
                                          auto...) {
      compute = ReadBack<int32_t>("cublasLtMatmulDescGetAttribute", operation,
                                  CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
      return CUBLAS_STATUS_NOT_SUPPORTED;
    };
    const auto library = StartMatMuls(*simulated_, api, allow_tf32).value();
    EXPECT_FALSE(library->Choose({{matrix, matrix, matrix}}).ok());
    EXPECT_EQ(compute,
              allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F);
  }
}

constexpr std::string_view kH100 = R"({
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000,
  "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1,
  "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32,
  "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
  "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
  "regsPerBlock": 65536, "maxRegistersPerSM": 65536,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024, "l2CacheSize": 52428800,
  "totalGlobalMem": 85000000000,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000})";

// Passes on an attribute, with a description of the GPU in place of a handle.
cudnnStatus_t SetWithoutGpu(void* descriptor, cudnnBackendAttributeName_t name,
                            cudnnBackendAttributeType_t type, int64_t count,
                            const void* elements) {
  const Cudnn& real = *OpenCudnn().value();
  static void* const gpu = [&] {
    void* made = nullptr;
    CHECK_OK(real.BackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR,
                                          &made));
    CHECK_OK(real.BackendSetAttribute(
        made, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
        kH100.size(), kH100.data()));
    CHECK_OK(real.BackendFinalize(made));
    return made;
  }();
  const auto describe = [&](cudnnBackendAttributeName_t as) {
    CHECK_OK(real.BackendSetAttribute(descriptor, as,
                                      CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                      static_cast<const void*>(&gpu)));
  };
  if (name == CUDNN_ATTR_ENGINEHEUR_MODE)
    describe(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
  if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE) {
    describe(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  }
  if (type == CUDNN_TYPE_HANDLE) return CUDNN_STATUS_SUCCESS;
  return real.table.BackendSetAttribute(descriptor, name, type, count,
                                        elements);
}

struct Layer {
  Shape input;
  Shape weights;
  int64_t stride = 1;
  int64_t pad_low = 0;
  int64_t pad_high = 0;
  int64_t dilation = 1;

  lowering::ConvStep Step(DType dtype, lowering::Epilogue epilogue) const {
    const size_t spatial = input.size() - 2;
    Shape output = {input[0], weights[0]};
    std::vector<int64_t> order = {0};
    for (int axis = 2; axis < input.size(); ++axis) {
      const int64_t reach = (weights[axis] - 1) * dilation + 1;
      output.push_back((input[axis] + pad_low + pad_high - reach) / stride + 1);
      order.push_back(axis);
    }
    order.push_back(1);
    const auto view = [&](const Shape& shape) {
      return View{kAligned, dtype, shape, lowering::DenseStrides(shape, order)};
    };
    return {{view(input), view(weights), view(output), epilogue},
            {Shape(spatial, stride), Shape(spatial, pad_low),
             Shape(spatial, pad_high), Shape(spatial, dilation)},
            input[1] / weights[1]};
  }
};

Cudnn CudnnWithoutGpu() {
  Cudnn api = {OpenCudnn().value()->table};
  constexpr auto kSucceed = [](auto...) { return CUDNN_STATUS_SUCCESS; };
  api.table.Create = kSucceed;
  api.table.SetStream = kSucceed;
  api.table.BackendExecute = kSucceed;
  api.table.BackendSetAttribute = SetWithoutGpu;
  return api;
}

TEST_F(RealLibraries, CudnnBuildsPlansForAnH100) {
  const Cudnn api = CudnnWithoutGpu();
  const auto library = StartConvolutions(*simulated_, api, false).value();

  const std::vector<Layer> layers = {
      {{1, 3, 224, 224}, {64, 3, 7, 7}, 2, 3, 3},
      {{1, 64, 56, 56}, {64, 64, 3, 3}, 1, 1, 1},
      {{8, 1024, 14, 14}, {2048, 1024, 1, 1}, 2},
      {{1, 32, 9, 9}, {32, 1, 3, 3}, 2, 0, 1},  // Depthwise, padded unevenly.
      {{2, 6, 20}, {4, 3, 3}, 1, 2, 2, 2},      // One axis, groups, dilation.
      {{1, 4, 5, 6, 7}, {3, 4, 2, 2, 2}, 1, 1, 1},
      {{1, 1, 1, 1}, {1, 1, 1, 1}}};
  const std::vector<lowering::Epilogue> epilogues = {
      {}, {.bias = kAligned}, {kAligned, kAligned, true}};
  for (const Layer& layer : layers) {
    for (const DType dtype : {kF16, kBF16, kF32, kF64}) {
      for (const lowering::Epilogue& epilogue : epilogues) {
        SCOPED_TRACE(absl::StrCat(dtype, ShapeToString(layer.weights),
                                  epilogue.bias ? " bias" : "",
                                  epilogue.relu ? " residual relu" : ""));
        const auto algorithm = library->Choose(layer.Step(dtype, epilogue));
        SLUICE_ASSERT_OK(algorithm.status());
        SLUICE_EXPECT_OK(
            (*algorithm)
                ->Enqueue({.input = 256, .weights = 512, .output = 768},
                          nullptr));
      }
    }
  }
  // Lowering then applies the relu itself.
  EXPECT_EQ(
      library->Choose(layers[1].Step(kF32, {.relu = true})).status().code(),
      absl::StatusCode::kUnimplemented);
}

// A plan for attention loads a module, which takes a GPU. So this stops there,
// and says how much workspace the first engine that Sluice accepts would take.
std::optional<int64_t> OfferedWorkspace(const Gpu& gpu,
                                        const HeadAttention& step) {
  static std::optional<int64_t> offered;
  offered.reset();
  Cudnn api = CudnnWithoutGpu();
  api.table.BackendSetAttribute = [](void* descriptor, auto name, auto type,
                                     auto count, const void* elements) {
    if (name != CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG) {
      return SetWithoutGpu(descriptor, name, type, count, elements);
    }
    if (!offered) {
      int64_t found = 0;
      CHECK_OK(OpenCudnn().value()->BackendGetAttribute(
          *static_cast<void* const*>(elements),
          CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &found,
          &offered.emplace()));
    }
    return CUDNN_STATUS_NOT_SUPPORTED;
  };
  const absl::Status status =
      StartAttentions(gpu, api).value()->Choose(step).status();
  CHECK(absl::IsUnimplemented(status)) << status;
  return offered;
}

// cuDNN offers engines that it must compile only if it can open a driver, for
// which the toolkit's stub will do.
void ExitIfCudnnOffersAttention(const Gpu& gpu) {
  Dl_info nvrtc = {};
  dladdr(dlsym(dlopen("libnvrtc.so.13", RTLD_NOW), "nvrtcVersion"), &nvrtc);
  const std::filesystem::path stub =
      std::filesystem::canonical(nvrtc.dli_fname).parent_path() /
      "stubs/libcuda.so";
  CHECK(dlopen(stub.c_str(), RTLD_NOW) != nullptr) << dlerror();
  const auto step = [](DType dtype, int64_t width, bool is_causal) {
    const auto heads = [&](int64_t count) {
      const Shape shape = {2, count, 100, width};
      return View{kAligned, dtype, shape,
                  lowering::DenseStrides(shape, {0, 2, 1, 3})};
    };
    return HeadAttention{heads(12), heads(4), heads(4),
                         heads(12), 0.125,    is_causal};
  };
  for (const DType dtype : {kF16, kBF16}) {
    for (const int64_t width : {8, 64, 256}) {
      for (const bool is_causal : {false, true}) {
        CHECK_LE(OfferedWorkspace(gpu, step(dtype, width, is_causal)).value(),
                 HeadAttention::kWorkspaceBytes);
      }
    }
  }
  CHECK(!OfferedWorkspace(gpu, step(kF16, 12, false)));
  std::_Exit(0);
}

// In a process of its own, where the stub cannot pass for the machine's driver.
TEST_F(RealLibraries, CudnnOffersFusedAttentionForAnH100) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(ExitIfCudnnOffersAttention(*simulated_),
              testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace sluice::cuda

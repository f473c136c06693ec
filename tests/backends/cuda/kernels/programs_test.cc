// What NVRTC makes of the kernels of whole programs.

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/kernels/compiler/compiler.h"
#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cuda/kernels/program_kernels.h"
#include "sluice/tests/backends/cuda/kernels/trial.h"
#include "sluice/tests/conformance/op_table.h"
#include "sluice/tests/proto/onnx/node_cases.h"

namespace sluice::cuda {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

TEST(ProgramKernels, NvrtcCompilesTheOpTable) {
  std::vector<Kernel> kernels;
  for (const std::string& name : conformance::OpCaseNames()) {
    const auto found = KernelsOf(conformance::OpCase(name).program);
    ASSERT_TRUE(found.ok()) << name << ": " << found.status();
    EXPECT_FALSE(found->empty()) << name;
    kernels.insert(kernels.end(), found->begin(), found->end());
  }
  CheckCompiles(kernels);
}

TEST(ProgramKernels, NvrtcCompilesACaseOfEachOnnxOp) {
  std::vector<Kernel> kernels;
  std::set<std::string> ops;
  for (const std::filesystem::path& folder : onnx::NodeCaseFolders()) {
    const absl::StatusOr<onnx::NodeCase> found = onnx::ImportNodeCase(folder);
    if (!found.ok()) continue;
    const auto own = KernelsOf(found->program);
    ASSERT_TRUE(own.ok()) << folder << ": " << own.status();
    const auto& nodes = found->model.graph.nodes;
    if (nodes.size() != 1 || !ops.insert(nodes[0].op).second) continue;
    kernels.insert(kernels.end(), own->begin(), own->end());
  }
  EXPECT_GE(ops.size(), 150);
  CheckCompiles(kernels);
}

std::vector<Kernel> TwoLayers(const std::string& name) {
  Builder b;
  const Subgraph layer = b.Subgraph(
      name, [](const Tensor& x) { return Softmax(x * x); },
      TensorType{kF32, {80, 64}});
  for (const char* suffix : {"1", "2"}) {
    const Tensor x = b.Input(name + suffix, {kF32, {80, 64}});
    b.Output(name + suffix, Call(layer, {x}).output(0));
  }
  return KernelsOf(b.Build().value()).value();
}

TEST(ProgramKernels, NeitherNamesNorAddressesReachTheSource) {
  const std::vector<Kernel> plain = TwoLayers("plain");
  const std::vector<Kernel> odd = TwoLayers("*/ }\n#error \"\\");
  ASSERT_EQ(plain.size(), 2);
  EXPECT_EQ(plain[0].source, plain[1].source);
  EXPECT_EQ(ModuleSource(plain), ModuleSource(odd));
}

// A kernel of every shape, for a size of about `n`.
std::vector<Kernel> EveryShape(int64_t n) {
  Builder b;
  int count = 0;
  const auto in = [&](const Shape& shape, DType dtype = kF32) {
    return b.Input(absl::StrCat("x", count++), {dtype, shape});
  };
  const auto out = [&](const Tensor& y) {
    b.Output(absl::StrCat("y", count++), y);
  };
  out(Clamp(in({n, n}) + in({n}), 0.0, 1.0 * n));
  out(SwapAxes(in({n, n + 2}), 0, 1));
  out(Softmax(in({n, n})));
  out(Mean(in({n, n}), 0));
  out(CumSum(in({n, n}), 1));
  out(TopK(in({n, n}), 3).indices);
  out(Scatter(in({n, n}), in({n, n}, kI64), in({n, n}), 0));
  out(MatMul(in({8, 16 * n}), in({16 * n, 8})));
  out(Conv(in({2, 8, n, n}), in({8, 1, 3, 3}), {.padding = {1}, .groups = 8}));
  out(Conv(in({2, 8, n, n}), in({8, 8, 3, 3}), {.padding = {1}}));
  out(Attention(in({2, 1, 8}), in({2, 16 * n, 8}), in({2, 16 * n, 8})));
  const Tensor q = in({2, n, 8});
  out(Grad(Sum(Attention(q, q, q, {.causal = true})), q));
  std::vector<Kernel> kernels =
      KernelsOf(b.Build().value(), {.sizes_vary = true}).value();

  // By itself, since the order of the steps decides what is chained.
  Builder small;
  const Tensor x = small.Input("x", {kF32, {n}});
  small.Output("y", CumSum(x / n, 0));
  kernels.push_back(
      KernelsOf(small.Build().value(), {.sizes_vary = true}).value().back());
  return kernels;
}

TEST(ProgramKernels, WhereSizesVaryNoneReachesTheSource) {
  const auto names = [](const std::vector<Kernel>& kernels) {
    std::set<std::string> all;
    for (const Kernel& kernel : kernels) all.insert(kernel.name);
    return all;
  };
  const std::vector<Kernel> kernels = EveryShape(101);
  EXPECT_EQ(names(kernels), names(EveryShape(119)));
  std::set<std::string> shapes;
  for (const std::string& name : names(kernels)) {
    shapes.insert(name.substr(0, name.rfind('_')));
  }
  EXPECT_THAT(shapes, testing::ElementsAre(
                          "attention", "attention_merge", "chain", "columns",
                          "direct", "key_gradient", "map", "partial_sums",
                          "product", "query_gradient", "rows", "scan",
                          "scatter", "sort", "transpose"));
  CheckCompiles(kernels);
}

struct KeyKernel {
  const char* name;
  TensorType type;
  Tensor (*compute)(Builder& b, const Tensor& x);
};

TEST(ProgramKernels, LargeKernelsMove16BytesAndStayInRegisters) {
  constexpr int64_t kRows = 1 << 16;
  const auto softmax = [](Builder&, const Tensor& x) { return Softmax(x); };
  const auto norm = [](Builder& b, const Tensor& x) {
    const TensorType row = {x.dtype(), {x.shape().back()}};
    return LayerNorm(x,
                     {.scale = b.Input("g", row), .bias = b.Input("b", row)});
  };
  const KeyKernel rows[] = {
      {"chain",
       {kF32, {kRows, 4096}},
       [](Builder&, const Tensor& x) { return Gelu(x * 2 + 1); }},
      {"chain beyond 32 bits",
       {kBF16, {kRows, 100000}},
       [](Builder& b, const Tensor& x) {
         return Relu(x + b.Input("bias", {kBF16, {100000}}));
       }},
      {"softmax", {kF32, {kRows, 4096}}, softmax},
      {"softmax of bf16", {kBF16, {kRows, 1024}}, softmax},
      {"layer norm", {kF32, {kRows, 768}}, norm},
      {"layer norm of f16", {kF16, {kRows, 8192}}, norm},
      {"transpose",
       {kF16, {kRows, 4096}},
       [](Builder&, const Tensor& x) { return SwapAxes(x, 0, 1); }},
      {"column sums",
       {kF32, {kRows, 4096}},
       [](Builder&, const Tensor& x) { return Sum(x, 0); }},
      {"scan",
       {kF32, {kRows, 4096}},
       [](Builder&, const Tensor& x) { return CumSum(x, 1); }},
      {"embedding",
       {kF32, {kRows, 384}},
       [](Builder& b, const Tensor& x) {
         return Take(x, b.Input("ids", {kI32, {4096}}));
       }},
  };
  for (const KeyKernel& row : rows) {
    SCOPED_TRACE(row.name);
    Builder b;
    b.Output("y", row.compute(b, b.Input("x", row.type)));
    const std::vector<Kernel> kernels = KernelsOf(b.Build().value()).value();
    // No NVRTC knows sm_91, so the image is PTX.
    const std::string ptx =
        CompileKernels(*OpenNvrtc().value(), kernels, {.architecture = 91})
            .value()
            .front()
            .image;
    EXPECT_THAT(ptx, ContainsRegex(R"(ld\.global\.(v4\.[bfu]32|v2\.[bu]64))"));
    EXPECT_THAT(ptx, ContainsRegex(R"(st\.global\.(v4\.[bfu]32|v2\.[bu]64))"));
    EXPECT_THAT(ptx, Not(ContainsRegex(R"(st\.global\.[bfu])")));
    EXPECT_THAT(ptx, Not(HasSubstr(".local")));
    EXPECT_THAT(ptx, Not(ContainsRegex(R"((div|rem)\.[su](32|64))")));
  }
}

TEST(ProgramKernels, PaddingIsFoundIn64BitsOnAnAxisThatNeedsThem) {
  Builder b;
  b.Output("y", Conv(b.Input("x", {kF32, {1, 1, 3'000'000'000}}),
                     b.Input("w", {kF32, {1, 1, 3}}),
                     {.strides = {4}, .padding = {1}}));
  const std::vector<Kernel> kernels = KernelsOf(b.Build().value()).value();
  EXPECT_THAT(kernels.back().source, HasSubstr("i64(c0) * 4"));
  CheckCompiles(kernels);
}

TEST(ProgramKernels, AProductIsRoundedBeforeItIsAdded) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {8}});
  b.Output("y", x * x + x);
  const std::string ptx =
      CompileKernels(*OpenNvrtc().value(), KernelsOf(b.Build().value()).value(),
                     {.architecture = 91})
          .value()
          .front()
          .image;
  // With a rounding mode spelled out, ptxas may not fuse the two either.
  EXPECT_THAT(ptx, HasSubstr("mul.rn.f32"));
  EXPECT_THAT(ptx, Not(HasSubstr("fma.")));
}

}  // namespace
}  // namespace sluice::cuda

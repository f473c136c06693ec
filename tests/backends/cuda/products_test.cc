// Generated products and convolutions at sizes that take many tiles, against
// the CPU. The operands are small whole numbers, so every sum is exact.

#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cuda/rig.h"

namespace sluice::cuda {
namespace {

class Products : public CudaTest {
 protected:
  Array WholeNumbers(const Shape& shape) {
    Array array = Array::Zeros({kF32, shape}).value();
    for (float& value : array.mutable_values<float>()) {
      value = static_cast<float>(random_() % 7) - 3;
    }
    return array;
  }
  Tensor Given(const Shape& shape) {
    inputs_.push_back({absl::StrCat("x", inputs_.size()), WholeNumbers(shape)});
    return b_.Input(inputs_.back().name, {kF32, shape});
  }
  Tensor Fixed(const Shape& shape) { return b_.Constant(WholeNumbers(shape)); }
  void Expect(const Tensor& y) {
    b_.Output(absl::StrCat(outputs_++, ": ", y.type()), y + 0.5);
  }

  // Each operand as it lies and transposed, with and without an epilogue.
  void ExpectProducts(int64_t m, int64_t k, int64_t n) {
    Expect(MatMul(Given({m, k}), Fixed({k, n})));
    Expect(Relu(
        MatMul(SwapAxes(Given({k, m}), 0, 1), SwapAxes(Given({n, k}), 0, 1)) +
        Fixed({n}) + Given({m, n})));
  }

  void ExpectConvolution(const Shape& input, const Shape& weights,
                         ConvOptions options) {
    options.bias = Fixed({weights[0]});
    const Tensor y = Conv(Given(input), Fixed(weights), options);
    Expect(Clamp(y + Given(y.shape()), -20.0, 30.0));
  }

  void CompareWithCpu() {
    const Program program = b_.Build().value();
    const Outputs expected =
        Session::Create(program).value().Run(inputs_).value();
    const absl::StatusOr<Outputs> actual = Create(program).value().Run(inputs_);
    SLUICE_ASSERT_OK(actual.status());
    for (const auto& [name, array] : *actual) {
      EXPECT_TRUE(array == expected.Find(name).value()) << name;
    }
  }

  Builder b_;
  std::vector<NamedArray> inputs_;
  int outputs_ = 0;
  std::minstd_rand random_;  // NOLINT: the same numbers every time.
};

TEST_F(Products, DeepRaggedAndInterleaved) {
  ExpectProducts(8, 2052, 12);
  ExpectProducts(7, 1301, 9);
  ExpectProducts(36, 20, 44);
  const Tensor heads = Transpose(Given({2, 20, 3, 8}), {0, 2, 1, 3});
  Expect(MatMul(heads, SwapAxes(heads, 2, 3)));
  Expect(MatMul(Given({3, 5, 1500}), Given({3, 1500, 8})));
  CompareWithCpu();
}

TEST_F(Products, WithAVector) {
  ExpectProducts(1, 768, 40);
  ExpectProducts(1, 77, 130);
  ExpectProducts(50, 300, 1);
  Expect(MatMul(Given({3, 1, 16}), Fixed({3, 16, 20})));
  CompareWithCpu();
}

TEST_F(Products, Convolutions) {
  ExpectConvolution({1, 3, 18, 18}, {16, 3, 7, 7},
                    {.strides = {2}, .padding = {3}});
  ExpectConvolution({2, 160, 3, 4}, {12, 160, 3, 3}, {.padding = {1}});
  ExpectConvolution({1, 8, 9, 9}, {20, 8, 1, 1}, {.strides = {2}});
  ExpectConvolution(
      {2, 12, 9, 8}, {12, 1, 3, 3},
      {.strides = {2}, .padding = {0}, .padding_high = {1}, .groups = 12});
  ExpectConvolution({1, 16, 24, 24}, {16, 1, 13, 13},
                    {.padding = {6}, .groups = 16});
  ExpectConvolution({2, 16, 20}, {24, 8, 3},
                    {.padding = {2}, .dilations = {2}, .groups = 2});
  ExpectConvolution({1, 1, 8, 16}, {8, 1, 4, 4},
                    {.strides = {4}, .padding = {2}});
  ExpectConvolution({1, 4, 3, 4, 5}, {5, 4, 2, 2, 2}, {.padding = {1}});
  CompareWithCpu();
}

// Only these reach the largest tiles and the 64 by 64 transpose. A simulated
// GPU gets there by being small.
TEST_F(Products, ThatFillTheChip) {
  if (rig_.shrink) rig_.shrink();
  const int64_t scale = rig_.shrink ? 1 : 8;
  for (const int64_t side : {16, 32, 60, 64, 128}) {
    ExpectProducts(side * scale, 132, 64 * scale);
  }
  ExpectProducts(128 * scale * scale, 36, 64 * scale);
  ExpectConvolution({scale, 8, 16 * scale, 16 * scale}, {64, 8, 3, 3},
                    {.padding = {1}});
  if (!rig_.shrink) ExpectProducts(1024, 640, 1024);  // For cuBLASLt.
  Expect(SwapAxes(Given({200 * scale, 200 * scale}), 0, 1));
  CompareWithCpu();
}

}  // namespace
}  // namespace sluice::cuda

// The vector loops, on each instruction set that this machine has.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <random>
#include <type_traits>
#include <vector>

#include "gtest/gtest.h"
#include "sluice/backends/cpu/loops/chain_loops.h"
#include "sluice/backends/cpu/loops/scalar_loops.h"
#include "sluice/backends/cpu/loops/vector_loops.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/ir/array.h"
#include "sluice/tests/backends/cpu/instruction_sets.h"
#include "sluice/tests/reference/compare.h"

namespace sluice::cpu {
namespace {

using enum ScalarFunction;
using Limits = std::numeric_limits<float>;

constexpr DType kRegisterTypes[] = {kBool, kI32, kU32, kI64, kU64, kF32, kF64};

using Loops = InstructionSetTest;
INSTANTIATE_TEST_SUITE_P(Target, Loops, InstructionSets(), InstructionSetName);

TEST(Dispatch, ChoosesTheWidestVectorsOfTheCpu) {
  int64_t widest = HWY_SSE2;
  for (const int64_t target : {HWY_AVX2, HWY_AVX3}) {
    if ((hwy::SupportedTargets() & target) != 0) widest = target;
  }
  EXPECT_EQ(DispatchedVectorBits(), VectorBitsOf(widest));
}

// Operands are matrices, and an extent of 1 is broadcast.
Array Apply(Loop loop, const TensorType& result, const std::vector<Array>& in,
            int64_t columns, const std::function<void(Call&)>& change = {}) {
  Array out = Array::Zeros(result).value();
  std::vector<int64_t> slots;
  const auto place = [&](const Array& array) -> Place {
    const int64_t size = ByteSize(array.dtype());
    slots.push_back(reinterpret_cast<intptr_t>(array.bytes().data()));
    return {static_cast<int32_t>(slots.size()) - 1, 0,
            array.shape()[0] == 1 ? 0 : size * array.shape()[1],
            array.shape()[1] == 1 ? 0 : size};
  };
  Call call = {loop, Size::kRows, Size::kColumns, place(out)};
  for (int i = 0; i < in.size(); ++i) call.in[i] = place(in[i]);
  if (change) change(call);
  loop(call, {slots.data(), {1, result.shape[0], columns}});
  return out;
}

// Mostly the values at which functions have edges.
Array Awkward(DType dtype, const Shape& shape, std::mt19937_64& random) {
  constexpr double kInfinity = Limits::infinity();
  constexpr double kEdges[] = {
      0,     -0.0,   1,       -1,       0.5,     -2.5,      3.5,        127,
      65520, 0x1p31, -0x1p63, 0x1p-140, 0x1p-25, kInfinity, -kInfinity, NAN};
  Array array = Array::Zeros({dtype, shape}).value();
  VisitDType(dtype, [&]<typename T>(std::type_identity<T>) {
    for (T& x : array.mutable_values<T>()) {
      x = random() % 4 == 0
              ? ConvertElement<T>(static_cast<int64_t>(random()) >>
                                  random() % 64)
              : ConvertElement<T>(kEdges[random() % std::size(kEdges)]);
    }
  });
  return array;
}

TEST_P(Loops, FunctionsAgreeWithTheScalarLoops) {
  std::mt19937_64 random(1);
  int tested = 0;
  for (int i = 0; i < kScalarFunctionCount; ++i) {
    const ScalarFunctionInfo& info = InfoOf(static_cast<ScalarFunction>(i));
    for (const DType dtype : kRegisterTypes) {
      if (!Contains(info.domain, dtype)) continue;
      const Loop plain = scalar::FunctionLoop(info.function, dtype);
      ASSERT_NE(plain, nullptr) << info.name << " of " << NameOf(dtype);
      const Loop loop = simd::FunctionLoop(info.function, dtype);
      if (loop == nullptr || simd::Approximates(info.function, dtype)) continue;
      ++tested;
      for (const int64_t columns : {1, 7, 64, 203}) {
        std::vector<Array> in;
        for (int k = 0; k < info.arity; ++k) {
          const bool condition = info.function == kSelect && k == 0;
          const bool scalar = columns < 100 && random() % 2 == 0;
          in.push_back(Awkward(condition ? kBool : dtype,
                               {3, scalar ? 1 : columns}, random));
        }
        const TensorType type = {info.returns_bool ? kBool : dtype,
                                 {3, columns}};
        EXPECT_EQ(reference::Compare(Apply(loop, type, in, columns),
                                     Apply(plain, type, in, columns),
                                     {.either_zero = info.function == kMin ||
                                                     info.function == kMax}),
                  absl::OkStatus())
            << info.name << " of " << NameOf(dtype);
      }
    }
  }
  EXPECT_GT(tested, 80);
}

TEST_P(Loops, LinksAgreeWithTheVectorLoops) {
  std::mt19937_64 random(3);
  const simd::ChainLoop chain = simd::Chain();
  const int64_t columns = 2 * chain.block_columns + 19;
  int tested = 0;
  for (int i = 0; i < kScalarFunctionCount; ++i) {
    const ScalarFunctionInfo& info = InfoOf(static_cast<ScalarFunction>(i));
    for (const DType dtype : {kI32, kU32, kF32}) {
      for (int variant = 0; variant < (info.arity == 2 ? 4 : 1); ++variant) {
        const int held = variant % 2;
        const bool scalar = variant >= 2;
        std::optional<Link> link = simd::FunctionLink(
            info.function, dtype, held, {.column_stride = scalar ? 0 : 4});
        if (!link.has_value()) continue;
        ++tested;
        std::vector<Array> in;
        in.reserve(info.arity);
        for (int k = 0; k < info.arity; ++k) {
          in.push_back(
              Awkward(dtype, {9, scalar && k != held ? 1 : columns}, random));
        }
        const auto add_links = [&](Call& call) {
          call.links = {chain.load, link.value_or(Link()),
                        scalar ? chain.stream : chain.store, chain.end};
          call.links[0].operand = call.in[held];
          call.links[1].operand = call.in[1 - held];
          call.links[2].operand = call.out;
        };
        const TensorType type = {dtype, {9, columns}};
        EXPECT_EQ(
            reference::Compare(Apply(chain.run, type, in, columns, add_links),
                               Apply(simd::FunctionLoop(info.function, dtype),
                                     type, in, columns)),
            absl::OkStatus())
            << info.name << " of " << NameOf(dtype) << ", variant " << variant;
      }
    }
  }
  EXPECT_GT(tested, 70);
}

TEST_P(Loops, ChainsWidenAndNarrowAsCastsDo) {
  std::mt19937_64 random(4);
  const simd::ChainLoop chain = simd::Chain();
  const Shape shape = {3, 2 * chain.block_columns + 19};
  for (const DType from : {kU8, kI8, kF16, kBF16}) {
    for (const DType to : {kU8, kI8, kF16, kBF16}) {
      if ((from == kF16 || to == kF16) && GetParam() == HWY_SSE2) continue;
      const Array x = Awkward(from, shape, random);
      const auto add_links = [&](Call& call) {
        call.links = {simd::WideningLink(from, call.in[0]).value_or(chain.end),
                      simd::NarrowingLink(to, call.out).value_or(chain.end),
                      chain.end};
      };
      EXPECT_EQ(reference::Compare(
                    Apply(chain.run, {to, shape}, {x}, shape[1], add_links),
                    x.Cast(kF32)->Cast(to).value()),
                absl::OkStatus())
          << NameOf(from) << " to " << NameOf(to);
    }
  }
}

TEST_P(Loops, CastsAgreeWithConvertElement) {
  std::mt19937_64 random(2);
  // Every 16-bit pattern, and every f32 that is a tie when rounded to one.
  Array halves = Array::Zeros({kU16, {1, 1 << 16}}).value();
  Array ties = Array::Zeros({kF32, {1, 1 << 16}}).value();
  for (uint32_t i = 0; i < 1 << 16; ++i) {
    halves.mutable_values<uint16_t>()[i] = i;
    ties.mutable_values<float>()[i] = std::bit_cast<float>(
        i << 16 | (i % 3 == 0 ? 0x8000 : 0x1000 * (i % 4)));
  }
  for (const DType from : kAllDTypes) {
    for (const DType to : kAllDTypes) {
      const Loop loop = simd::CastLoop(from, to);
      if (loop == nullptr) continue;
      std::vector<Array> inputs = {Awkward(from, {2, 203}, random)};
      if (from == kF32) inputs.push_back(ties);
      if (ByteSize(from) == 2) {
        inputs.push_back(
            Array::FromBytes({from, halves.shape()}, halves.bytes()).value());
      }
      for (const Array& x : inputs) {
        EXPECT_EQ(
            reference::Compare(Apply(loop, {to, x.shape()}, {x}, x.shape()[1]),
                               x.Cast(to).value()),
            absl::OkStatus())
            << NameOf(from) << " to " << NameOf(to);
      }
    }
  }
}

TEST_P(Loops, FoldsSeeEveryColumnAndKeepNaN) {
  for (const int64_t columns : {2, 15, 64, 131}) {
    for (const float odd : {5.0f, Limits::quiet_NaN()}) {
      Array x = Array::Zeros({kF32, {columns, columns}}).value();
      x.Fill(-1);
      for (int i = 0; i < columns; ++i) {
        x.mutable_values<float>()[i * columns + i] = odd;
      }
      const auto expect = [&](Combiner combiner, float identity, float value) {
        Array expected = Array::Zeros({kF32, {columns, 1}}).value();
        expected.Fill(std::isnan(odd) ? odd : value);
        const Array start = Array::Scalar(identity).Reshape({1, 1}).value();
        EXPECT_EQ(
            reference::Compare(Apply(simd::FoldLoop(combiner, kF32),
                                     expected.type(), {x, start}, columns),
                               expected),
            absl::OkStatus());
        const Loop down = simd::ColumnFoldLoop(combiner, kF32);
        if (down == nullptr) return;
        const auto all_rows = [](Call& call) { call.rows = Size::kColumns; };
        expected = expected.Reshape({1, columns}).value();
        EXPECT_EQ(reference::Compare(Apply(down, expected.type(), {x, start},
                                           columns, all_rows),
                                     expected),
                  absl::OkStatus());
      };
      expect(Combiner::kSum, 0, 6 - columns);
      expect(Combiner::kMax, -Limits::infinity(), 5);
      expect(Combiner::kMin, Limits::infinity(), -1);
    }
  }
}

TEST_P(Loops, TranscendentalsAreWithinThreeUlp) {
  std::vector<float> xs = {0,
                           -0.0f,
                           1,
                           -1,
                           NAN,
                           88.7228f,
                           88.7229f,
                           -103.9f,
                           -104.1f,
                           0.625f,
                           Limits::infinity(),
                           -Limits::infinity(),
                           Limits::max(),
                           Limits::lowest(),
                           Limits::denorm_min()};
  for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 150'001) {
    xs.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (int i = -10'000; i < 10'000; ++i) xs.push_back(i * 0.000513f);
  const Array x = Array::FromValues<float>({1, std::ssize(xs)}, xs).value();

  const std::pair<ScalarFunction, double (*)(double)> kExact[] = {
      {kExp, [](double v) { return std::exp(v); }},
      {kLog, [](double v) { return std::log(v); }},
      {kTanh, [](double v) { return std::tanh(v); }},
      {kErf, [](double v) { return std::erf(v); }},
      {kSigmoid, [](double v) { return 1 / (1 + std::exp(-v)); }}};
  for (const auto& [function, exact] : kExact) {
    Array expected = x;
    for (float& v : expected.mutable_values<float>()) v = exact(v);
    EXPECT_EQ(reference::Compare(Apply(simd::FunctionLoop(function, kF32),
                                       x.type(), {x}, std::ssize(xs)),
                                 expected, {.ulps = 3}),
              absl::OkStatus())
        << NameOf(function);
  }
}

}  // namespace
}  // namespace sluice::cpu

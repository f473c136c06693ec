#include "sluice/ir/array.h"

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ir/convert.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/half.h"
#include "sluice/ir/limits.h"
#include "sluice/ir/tensor_type.h"

namespace sluice {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The value of a bit pattern, from the definition of the format.
double Decode(int bits, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int exponent = bits >> fraction_bits;
  const int fraction = bits & ((1 << fraction_bits) - 1);
  return exponent == 0 ? std::ldexp(fraction, 1 - bias - fraction_bits)
                       : std::ldexp(fraction + (1 << fraction_bits),
                                    exponent - bias - fraction_bits);
}

// Every finite value, the tie above it, and the floats on either side of that.
template <typename Half>
void ExpectRoundsToNearestEven(int fraction_bits) {
  const int infinity = 0x7fff >> fraction_bits << fraction_bits;
  for (int bits = 0; bits < infinity; ++bits) {
    const auto value = static_cast<float>(Decode(bits, fraction_bits));
    const auto tie = static_cast<float>(
        (Decode(bits, fraction_bits) + Decode(bits + 1, fraction_bits)) / 2);
    ASSERT_EQ(Half(value).bits, bits);
    ASSERT_EQ(Half(-value).bits, bits | 0x8000);
    ASSERT_EQ(static_cast<float>(Half(value)), value);
    ASSERT_EQ(Half(std::nextafter(tie, 0.0f)).bits, bits);
    ASSERT_EQ(Half(tie).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(tie, kInfinity)).bits, bits + 1);
  }
  EXPECT_EQ(Half(kInfinity).bits, infinity);
  for (uint32_t nan : {0x7f800001U, 0x7fffffffU, 0xffc00000U}) {
    EXPECT_TRUE(
        std::isnan(static_cast<float>(Half(std::bit_cast<float>(nan)))));
  }
}

TEST(HalfTest, Float16RoundsToNearestEven) {
  ExpectRoundsToNearestEven<Float16>(10);
}

TEST(HalfTest, BFloat16RoundsToNearestEven) {
  ExpectRoundsToNearestEven<BFloat16>(7);
}

TEST(ConvertTest, FloatsTruncateAndSaturate) {
  EXPECT_EQ(ConvertElement<int8_t>(-2.9f), -2);
  EXPECT_EQ(ConvertElement<int8_t>(300.0f), 127);
  EXPECT_EQ(ConvertElement<uint8_t>(-1.0f), 0);
  EXPECT_EQ(ConvertElement<int32_t>(0x1p31f), INT32_MAX);
  EXPECT_EQ(ConvertElement<int64_t>(-kInfinity), INT64_MIN);
  EXPECT_EQ(ConvertElement<uint64_t>(0x1p64), UINT64_MAX);
  EXPECT_EQ(ConvertElement<int32_t>(std::nanf("")), 0);
}

TEST(ConvertTest, IntegersWrapAndAnythingButZeroIsTrue) {
  EXPECT_EQ(ConvertElement<int8_t>(200), -56);
  EXPECT_EQ(ConvertElement<uint16_t>(-1), 65535);
  EXPECT_TRUE(ConvertElement<bool>(256));
  EXPECT_TRUE(ConvertElement<bool>(std::nanf("")));
  EXPECT_FALSE(ConvertElement<bool>(Float16(-0.0f)));
}

TEST(DTypeTest, NamesParseBack) {
  for (DType dtype : kAllDTypes) EXPECT_EQ(ParseDType(NameOf(dtype)), dtype);
  EXPECT_FALSE(ParseDType("f8").has_value());
}

TEST(TensorTypeTest, ShapesBroadcastAsInNumPy) {
  EXPECT_EQ(*BroadcastShapes({3, 1, 5}, {4, 1}), (Shape{3, 4, 5}));
  EXPECT_EQ(*BroadcastShapes({}, {0, 2}), (Shape{0, 2}));
  EXPECT_EQ(*BroadcastShapes({1}, {0}), Shape{0});
  EXPECT_THAT(BroadcastShapes({2, 3}, {2}).status().message(),
              HasSubstr("[2,3] and [2] do not broadcast"));
}

TEST(TensorTypeTest, LimitsAreExact) {
  auto refusal = [](const TensorType& type) {
    return type.Validate().ToString();
  };
  EXPECT_EQ(refusal({kF32, Shape(kMaxRank, 1)}), "OK");
  EXPECT_THAT(refusal({kF32, Shape(kMaxRank + 1, 1)}), HasSubstr("rank 17"));
  EXPECT_EQ(refusal({kF32, {kMaxTensorBytes / 4}}), "OK");
  EXPECT_THAT(refusal({kF32, {kMaxTensorBytes / 4 + 1}}), HasSubstr("limit"));
  EXPECT_THAT(refusal({kU8, {0, INT64_MAX, INT64_MAX}}), HasSubstr("limit"));
  EXPECT_THAT(refusal({kU8, {2, -1}}), HasSubstr("negative extent"));
}

TEST(ArrayTest, ACopyIsSharedUntilItIsWritten) {
  const Array original = *Array::FromValues<int32_t>({3}, {1, 2, 3});
  Array copy = original;
  EXPECT_EQ(copy.bytes().data(), original.bytes().data());
  copy.mutable_values<int32_t>()[0] = 7;
  EXPECT_THAT(original.values<int32_t>(), ElementsAre(1, 2, 3));
  EXPECT_THAT(copy.values<int32_t>(), ElementsAre(7, 2, 3));
  EXPECT_EQ(
      reinterpret_cast<uintptr_t>(copy.bytes().data()) % Array::kAlignment, 0);
}

TEST(ArrayTest, SharedMemoryIsNeverWrittenAndIsCopiedIfMisaligned) {
  const auto owner = std::make_shared<std::vector<std::byte>>(9);
  Array aligned = *Array::Share({kI32, {2}}, {owner, owner->data()});
  EXPECT_EQ(aligned.bytes().data(), owner->data());
  aligned.Fill(5);
  EXPECT_THAT(*owner, Each(std::byte{0}));
  const Array shifted = *Array::Share({kI32, {2}}, {owner, owner->data() + 1});
  EXPECT_NE(shifted.bytes().data(), owner->data() + 1);
}

TEST(ArrayTest, AnyByteButZeroBecomesTrue) {
  const Array array =
      *Array::FromBytes({kBool, {2}}, {std::byte{0}, std::byte{200}});
  EXPECT_THAT(array.bytes(), ElementsAre(std::byte{0}, std::byte{1}));
}

TEST(ArrayTest, FillConvertsAndReachesEveryElement) {
  Array wide = *Array::Zeros({kI64, {10007}});
  wide.Fill(127.9f);
  EXPECT_THAT(wide.values<int64_t>(), Each(127));
  Array empty;
  empty.Fill(1);
  EXPECT_EQ(empty.element_count(), 0);
}

TEST(ArrayTest, CastsReshapesAndPrints) {
  const Array array = *Array::FromValues<float>({2, 2}, {-1.5, 0, 2.5, 300});
  EXPECT_EQ(array.Cast(kI8)->ToString(), "i8[2,2] {-1, 0, 2, 127}");
  EXPECT_EQ(array.Reshape({4})->ToString(), "f32[4] {-1.5, 0, 2.5, 300}");
  EXPECT_NE(*array.Reshape({4}), array);
  EXPECT_EQ(Array::Zeros({kU8, {9}})->ToString(),
            "u8[9] {0, 0, 0, 0, 0, 0, 0, 0, ...}");
}

TEST(ArrayTest, WrongSizesAreRefused) {
  EXPECT_THAT(Array::FromValues<float>({3}, {1, 2}).status().message(),
              HasSubstr("needs 3 elements"));
  EXPECT_THAT(Array::Scalar(1).Reshape({2}).status().message(),
              HasSubstr("cannot reshape i32[] to i32[2]"));
  EXPECT_TRUE(absl::IsInvalidArgument(Array::Zeros({kF32, {-1}}).status()));
}

}  // namespace
}  // namespace sluice

// The element types of tensors, and the C++ types that hold them.

#ifndef SLUICE_IR_DTYPE_H_
#define SLUICE_IR_DTYPE_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "sluice/ir/half.h"

namespace sluice {

enum class DType : uint8_t {
  kBool,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,
};
using enum DType;

inline constexpr DType kAllDTypes[] = {kBool, kI8,  kI16, kI32, kI64,
                                       kU8,   kU16, kU32, kU64, kF16,
                                       kBF16, kF32, kF64};

// Calls `visitor` with std::type_identity<T>, where T holds one `dtype`
// element.
template <typename Visitor>
constexpr decltype(auto) VisitDType(DType dtype, Visitor&& visitor) {
  // clang-format off
  switch (dtype) {
    case kBool: return visitor(std::type_identity<bool>());
    case kI8:   return visitor(std::type_identity<int8_t>());
    case kI16:  return visitor(std::type_identity<int16_t>());
    case kI32:  return visitor(std::type_identity<int32_t>());
    case kI64:  return visitor(std::type_identity<int64_t>());
    case kU8:   return visitor(std::type_identity<uint8_t>());
    case kU16:  return visitor(std::type_identity<uint16_t>());
    case kU32:  return visitor(std::type_identity<uint32_t>());
    case kU64:  return visitor(std::type_identity<uint64_t>());
    case kF16:  return visitor(std::type_identity<Float16>());
    case kBF16: return visitor(std::type_identity<BFloat16>());
    case kF32:  return visitor(std::type_identity<float>());
    case kF64:  break;
  }
  // clang-format on
  return visitor(std::type_identity<double>());
}

// A C++ type that holds one element of a tensor.
template <typename T>
concept Element = (std::is_arithmetic_v<T> && sizeof(T) <= 8) ||
                  std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <Element T>
inline constexpr DType kDTypeOf = [] {
  constexpr int kSize = sizeof(T);
  if (std::is_same_v<T, bool>) return kBool;
  if (std::is_same_v<T, Float16>) return kF16;
  if (std::is_same_v<T, BFloat16>) return kBF16;
  if (std::is_floating_point_v<T>) return kSize == 4 ? kF32 : kF64;
  if (std::is_signed_v<T>) {
    return kSize == 1 ? kI8 : kSize == 2 ? kI16 : kSize == 4 ? kI32 : kI64;
  }
  return kSize == 1 ? kU8 : kSize == 2 ? kU16 : kSize == 4 ? kU32 : kU64;
}();

constexpr int64_t ByteSize(DType dtype) {
  return VisitDType(dtype, []<typename T>(std::type_identity<T>) -> int64_t {
    return sizeof(T);
  });
}
constexpr bool IsSignedInteger(DType d) { return d >= kI8 && d <= kI64; }
constexpr bool IsUnsignedInteger(DType d) { return d >= kU8 && d <= kU64; }
constexpr bool IsInteger(DType d) { return d >= kI8 && d <= kU64; }
constexpr bool IsFloat(DType d) { return d >= kF16 && d <= kF64; }

// "bool", "i8", "bf16" and so on.
std::string_view NameOf(DType dtype);
std::optional<DType> ParseDType(std::string_view name);

template <typename Sink>
void AbslStringify(Sink& sink, DType dtype) {
  sink.Append(NameOf(dtype));
}

}  // namespace sluice

#endif  // SLUICE_IR_DTYPE_H_

// The two 16-bit floating-point formats, as storage. Arithmetic is done in
// float; conversions round to nearest, ties to even.

#ifndef SLUICE_IR_HALF_H_
#define SLUICE_IR_HALF_H_

#include <bit>
#include <cstdint>

namespace sluice {

// IEEE 754 binary16.
struct Float16 {
  Float16() = default;
  explicit Float16(float value)
      : bits(std::bit_cast<uint16_t>(static_cast<_Float16>(value))) {}
  // NOLINTNEXTLINE(google-explicit-constructor): widening loses nothing.
  operator float() const { return std::bit_cast<_Float16>(bits); }

  uint16_t bits;
};

// The upper half of a float.
struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    // Rounding could carry a NaN's payload over into infinity.
    const bool is_nan = (wide & 0x7fffffff) > 0x7f800000;
    bits = is_nan ? (wide >> 16) | 0x40
                  : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
  }
  // NOLINTNEXTLINE(google-explicit-constructor): widening loses nothing.
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

}  // namespace sluice

#endif  // SLUICE_IR_HALF_H_

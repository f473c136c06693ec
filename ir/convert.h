// What a cast between element types means, for every value.

#ifndef SLUICE_IR_CONVERT_H_
#define SLUICE_IR_CONVERT_H_

#include <cmath>
#include <limits>
#include <type_traits>

#include "sluice/ir/dtype.h"

namespace sluice {

// Anything but zero is true. Integers wrap. A float becomes an integer by
// truncation, saturating, with NaN giving 0. f16 and bf16 go by way of f32.
template <Element To, Element From>
To ConvertElement(From value) {
  if constexpr (!std::is_arithmetic_v<From>) {
    return ConvertElement<To>(static_cast<float>(value));
  } else if constexpr (!std::is_arithmetic_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{0};
  } else if constexpr (std::is_integral_v<To> &&
                       std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    return static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace sluice

#endif  // SLUICE_IR_CONVERT_H_

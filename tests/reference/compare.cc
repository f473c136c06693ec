#include "sluice/tests/reference/compare.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/strings/str_format.h"
#include "sluice/ir/errors.h"
#include "sluice/tests/reference/dense.h"
#include "sluice/tests/reference/number.h"

namespace sluice::reference {
namespace {

// The spacing of a float dtype's values around `magnitude`.
Number Ulp(DType dtype, Number magnitude) {
  const int fraction_bits = dtype == kF16    ? 10
                            : dtype == kBF16 ? 7
                            : dtype == kF32  ? 23
                                             : 52;
  const int lowest_exponent = dtype == kF16   ? -14
                              : dtype == kF64 ? -1022
                                              : -126;
  return std::ldexp(
      1.0L, std::max(std::ilogb(magnitude), lowest_exponent) - fraction_bits);
}

bool Matches(Number actual, Number expected, DType dtype,
             const Tolerance& tolerance) {
  if (actual == expected) {
    return tolerance.either_zero ||
           std::signbit(actual) == std::signbit(expected);
  }
  if (!IsFloat(dtype) || std::isinf(expected)) return false;
  if (std::isnan(expected)) return std::isnan(actual);
  return std::fabs(actual - expected) <=
         tolerance.ulps *
             Ulp(dtype, std::max<Number>(std::fabs(expected), tolerance.scale));
}

}  // namespace

absl::Status Compare(const Array& actual, const Array& expected,
                     const Tolerance& tolerance) {
  if (actual == expected) return absl::OkStatus();
  if (actual.type() != expected.type()) {
    return InvalidArgument("it is ", actual.type(), ", not ", expected.type());
  }
  if (actual.dtype() == kBool &&
      std::ranges::max(actual.bytes()) > std::byte{1}) {
    return InvalidArgument("it holds a bool that is neither 0 nor 1");
  }
  const Dense got = Dense::Of(actual);
  const Dense wanted = Dense::Of(expected);
  std::string first;
  int64_t wrong = 0;
  ForEachIndex(actual.shape(), [&](const Index& at) {
    if (Matches(got[at], wanted[at], actual.dtype(), tolerance)) return;
    if (wrong++ > 0) return;
    first = absl::StrFormat("element %s is %.20Lg, not %.20Lg",
                            ShapeToString(at), got[at], wanted[at]);
  });
  if (wrong == 0) return absl::OkStatus();
  return InvalidArgument(first, " (", wrong, " wrong in ", actual.type(), ")");
}

}  // namespace sluice::reference

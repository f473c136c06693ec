// Whether a result is the expected one.

#ifndef SLUICE_TESTS_REFERENCE_COMPARE_H_
#define SLUICE_TESTS_REFERENCE_COMPARE_H_

#include "absl/status/status.h"
#include "sluice/ir/array.h"

namespace sluice::reference {

// How far floats may differ; by default, not at all. Integers and bools must
// always be equal, and any NaN stands for any other.
struct Tolerance {
  // In units in the last place of the expected value, in its own dtype.
  double ulps = 0;
  // A smaller expected value is allowed the error of one of this magnitude. For
  // results of a subtraction, whose error follows the size of the terms.
  double scale = 0;
  // For ops whose zero may have either sign.
  bool either_zero = false;
};

// The error shows the first element that differs, and counts them.
absl::Status Compare(const Array& actual, const Array& expected,
                     const Tolerance& tolerance = {});

}  // namespace sluice::reference

#endif  // SLUICE_TESTS_REFERENCE_COMPARE_H_

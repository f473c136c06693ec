// Every primitive over its dtypes, edge cases and awkward sizes. The rows are
// packed, as outputs, into a few programs.
//
// Sums and products are given data that every order of combining gets exactly
// right, so only transcendental functions, and what is built on them, have a
// tolerance.

#ifndef SLUICE_TESTS_CONFORMANCE_OP_TABLE_H_
#define SLUICE_TESTS_CONFORMANCE_OP_TABLE_H_

#include <string>
#include <string_view>
#include <vector>

#include "sluice/tests/conformance/case.h"  // IWYU pragma: export

namespace sluice::conformance {

// Fit to name the instances of a parameterised test.
std::vector<std::string> OpCaseNames();

Case OpCase(std::string_view name);

}  // namespace sluice::conformance

#endif  // SLUICE_TESTS_CONFORMANCE_OP_TABLE_H_

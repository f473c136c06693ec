// A program that uses all that the second release added to the public API, in
// the manner of tests/api. It is never edited.

#ifndef SLUICE_TESTS_API2_PARTS_H_
#define SLUICE_TESTS_API2_PARTS_H_

#include <filesystem>

#include "tests/api2/check.h"  // IWYU pragma: export

namespace api {

void UseNewOps();
void UsePrograms(const std::filesystem::path& folder);
void UseNewSessions(const std::filesystem::path& folder);

inline Array FirstOutput(const Program& program, const Array& x) {
  return Session::Create(program).value().Run({{"x", x}}).value()[0];
}

}  // namespace api

#endif  // SLUICE_TESTS_API2_PARTS_H_

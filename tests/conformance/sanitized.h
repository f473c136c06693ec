// Lets the slowest tests do less under the sanitizers.

#ifndef SLUICE_TESTS_CONFORMANCE_SANITIZED_H_
#define SLUICE_TESTS_CONFORMANCE_SANITIZED_H_

#include <cstdlib>

namespace sluice::conformance {

// Such a build is tens of times slower. .bazelrc says so, since it hides the
// compiler's own macro.
inline bool IsSanitized() { return std::getenv("SLUICE_SANITIZED") != nullptr; }

// Of `count` random programs, as many as this build should try.
inline int Affordable(int count) {
  return IsSanitized() ? (count + 3) / 4 : count;
}

}  // namespace sluice::conformance

#endif  // SLUICE_TESTS_CONFORMANCE_SANITIZED_H_

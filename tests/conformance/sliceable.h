// Programs for testing splitting.

#ifndef SLUICE_TESTS_CONFORMANCE_SLICEABLE_H_
#define SLUICE_TESTS_CONFORMANCE_SLICEABLE_H_

#include <cstdint>

#include "sluice/tests/conformance/case.h"

namespace sluice::conformance {

// A random net over images or rows, in which most axes pass through most ops,
// with windows, padding, sums and ordering edges. By the seed, it has a
// backward pass, and lies in the body of a Call or a Repeat. It is exact.
Case SliceableCase(uint64_t seed);

// Random branches and loops, some nested, with counters, stacks and operands by
// reference. Most have an axis that passes through them. It is exact.
Case SliceableBodiesCase(uint64_t seed);

}  // namespace sluice::conformance

#endif  // SLUICE_TESTS_CONFORMANCE_SLICEABLE_H_

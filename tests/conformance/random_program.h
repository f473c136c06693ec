// Seeded random programs, made with the public builder: nested control flow,
// by-ref inputs, in-place updates, ordering edges, execution contexts and
// variables, over every primitive but Launch and every dtype.
//
// Their results are exact by construction (see random_values.h), so no
// tolerance hides a fault.

#ifndef SLUICE_TESTS_CONFORMANCE_RANDOM_PROGRAM_H_
#define SLUICE_TESTS_CONFORMANCE_RANDOM_PROGRAM_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "sluice/tests/conformance/case.h"  // IWYU pragma: export

namespace sluice::conformance {

// The ops of this name scope, and those of composites, may round on the way to
// an exact result.
inline constexpr std::string_view kRoundingScope = "rounding";

// The program is run several times, with variables read and written between.
Case RandomCase(uint64_t seed);

// The same with collectives, by replica.
std::vector<Case> RandomReplicaCases(uint64_t seed, int replicas);

// Whether the seed gives tensors large enough to share out among threads. They
// are slow to simulate.
constexpr bool IsLarge(uint64_t seed) { return seed % 32 == 31; }

// The first `count` seeds, unless the environment asks for others:
// SLUICE_SEEDS=17 for one, and SLUICE_SEEDS=1000-1999 for a range.
std::vector<uint64_t> Seeds(int count);

}  // namespace sluice::conformance

#endif  // SLUICE_TESTS_CONFORMANCE_RANDOM_PROGRAM_H_

// Programs to save, put together without the builder.

#ifndef SLUICE_TESTS_PROTO_SAMPLES_H_
#define SLUICE_TESTS_PROTO_SAMPLES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "sluice/ir/array.h"
#include "sluice/ir/program.h"

namespace sluice {

// What the files in tests/proto/version1 hold: every primitive, scalar
// function, combiner, dtype and field of format version 1. Like those files, it
// must never change.
Program Version1Program();

// y = x + addend, where x has the addend's type.
Program AddProgram(const Array& addend, const std::string& input = "x",
                   const std::string& output = "y");

// Nothing but these constants.
Program Holding(const std::vector<Array>& arrays);

// f32[count] {first, first + 1, ...}.
Array Ramp(int64_t count, float first = 0);

}  // namespace sluice

#endif  // SLUICE_TESTS_PROTO_SAMPLES_H_

// Programs as the bytes of one file, and changes to them that still verify.

#ifndef SLUICE_TESTS_FUZZ_PROGRAMS_H_
#define SLUICE_TESTS_FUZZ_PROGRAMS_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/ir/program.h"
#include "sluice/tests/fuzz/target.h"

namespace sluice::fuzz {

// A .sluice file that needs no weights file.
std::string ProgramToBytes(const Program& program);
// The inverse, not yet verified.
std::optional<Program> ProgramFromBytes(std::string_view bytes);

// Every `stride`th of these: each row of the op table as a program of its own,
// and random programs, whole and cut down to one output.
std::vector<Program> SeedPrograms(int stride);

// Changes one thing, and then the types that follow from it. Both programs must
// verify; the result, if there is one, does too.
std::optional<Program> MutateProgram(Program program, const Program& donor,
                                     Dice& dice);

}  // namespace sluice::fuzz

#endif  // SLUICE_TESTS_FUZZ_PROGRAMS_H_

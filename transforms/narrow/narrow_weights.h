// Stores a program's weights in fewer bits.

#ifndef SLUICE_TRANSFORMS_NARROW_NARROW_WEIGHTS_H_
#define SLUICE_TRANSFORMS_NARROW_NARROW_WEIGHTS_H_

#include <cstdint>
#include <functional>
#include <string_view>

#include "absl/status/statusor.h"
#include "sluice/ir/program.h"
#include "sluice/ir/program_family.h"

namespace sluice {

enum class WeightFormat : uint8_t {
  kF16,
  kBF16,
  // Blocks of 32 integers of 8 or 4 bits, each with a scale.
  kQ8,
  kQ4,
};

// "f16", "bf16", "q8" or "q4".
absl::StatusOr<WeightFormat> ParseWeightFormat(std::string_view text);

struct NarrowingOptions {
  // Is called after each weight, with the bytes that have been read so far and
  // all that will be.
  std::function<void(int64_t done, int64_t total)> progress = nullptr;
};

// The program with narrow forms of the constants that its matrix products,
// convolutions and lookups read. Its inputs, outputs and variables stay as they
// are, and so does the dtype that it computes in.
absl::StatusOr<Program> NarrowWeights(const Program& program,
                                      WeightFormat format,
                                      const NarrowingOptions& options = {});

// The same for each program of a family, as a session asks for it. They share
// their narrow weights.
ProgramFamily NarrowWeights(const ProgramFamily& family, WeightFormat format);

}  // namespace sluice

#endif  // SLUICE_TRANSFORMS_NARROW_NARROW_WEIGHTS_H_

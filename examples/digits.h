// The UCI handwritten digits, by E. Alpaydin and C. Kaynak, from a CSV file.

#ifndef SLUICE_EXAMPLES_DIGITS_H_
#define SLUICE_EXAMPLES_DIGITS_H_

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace digits {

struct Digit {
  std::array<float, 64> pixels;  // 8 by 8, from 0 to 1.
  int64_t label;
};

// Each row has 64 pixels from 0 to 16, and then the digit. The file may have a
// header, and may be compressed by gzip. An error names the line.
absl::StatusOr<std::vector<Digit>> ReadCsv(const std::string& path);

}  // namespace digits

#endif  // SLUICE_EXAMPLES_DIGITS_H_

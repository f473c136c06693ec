// Numbers of bytes as people write them, for budgets and reports.

#ifndef SLUICE_BACKENDS_BYTE_TEXT_H_
#define SLUICE_BACKENDS_BYTE_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sluice {

// "512 bytes" or "1.50 MiB (1572864 bytes)".
std::string FormatBytes(int64_t bytes);

// "4096", "64MiB", "64M" (the same) or "1.5 GB" (a power of ten), in any case.
absl::StatusOr<int64_t> ParseBytes(std::string_view text);

}  // namespace sluice

#endif  // SLUICE_BACKENDS_BYTE_TEXT_H_

// Text for people: sizes, and users' names where they could do harm.

#ifndef SLUICE_TOOLS_CLI_TEXT_H_
#define SLUICE_TOOLS_CLI_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "sluice/backends/byte_text.h"  // IWYU pragma: export
#include "sluice/ir/printable.h"

namespace sluice::cli {

using internal::Printable;

// Printable, with newlines as \n too.
std::string OneLine(std::string_view text);

// A file name for the output `name`, which is at `position` among the outputs.
// Unsafe bytes become %NN. Different outputs get different names.
std::string OutputFileName(std::string_view name, int position);

// "1 op" or "2 ops".
std::string Counted(int64_t count, std::string_view noun);

// One line of a report, with the values in a column.
std::string Row(std::string_view label, std::string_view value);

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_TEXT_H_

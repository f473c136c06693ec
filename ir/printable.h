// Users' text in a form that can only be read: it cannot drive a terminal, or
// reorder the text around it.

#ifndef SLUICE_IR_PRINTABLE_H_
#define SLUICE_IR_PRINTABLE_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace sluice::internal {

// The bytes of the first character of `text`, which is not empty. 0 if they are
// not UTF-8, or are a C0 or C1 control, a line separator or a bidi control.
size_t PrintableLength(std::string_view text);

// Writes the bytes of all such characters, other than newlines, as \xNN.
std::string Printable(std::string_view text);

// On one line, and with quotes and backslashes escaped as in C.
std::string Escaped(std::string_view text);

}  // namespace sluice::internal

#endif  // SLUICE_IR_PRINTABLE_H_

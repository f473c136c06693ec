// Error statuses from the pieces of a message, and users' text inside them.

#ifndef SLUICE_IR_ERRORS_H_
#define SLUICE_IR_ERRORS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/printable.h"

namespace sluice {

// A wrong kind of argument, an unusable value or conflicting sizes.
absl::Status InvalidArgument(const auto&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// An index that does not exist.
absl::Status OutOfRange(const auto&... pieces) {
  return absl::OutOfRangeError(absl::StrCat(pieces...));
}

// A call in the wrong state, or an ordering cycle.
absl::Status FailedPrecondition(const auto&... pieces) {
  return absl::FailedPreconditionError(absl::StrCat(pieces...));
}

// Too little memory.
absl::Status ResourceExhausted(const auto&... pieces) {
  return absl::ResourceExhaustedError(absl::StrCat(pieces...));
}

// The same error, with "PIECES: " before its message. Success stays success.
absl::Status Annotate(const absl::Status& status, const auto&... pieces) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(pieces..., ": ", status.message())};
}

// A user's text in quotes, with no control character left to reach a terminal.
inline std::string Quoted(std::string_view text) {
  return absl::StrCat("\"", internal::Escaped(text), "\"");
}

}  // namespace sluice

#endif  // SLUICE_IR_ERRORS_H_

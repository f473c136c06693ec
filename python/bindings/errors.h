// Statuses as Python's exceptions, and exceptions through Sluice as statuses.

#ifndef SLUICE_PYTHON_BINDINGS_ERRORS_H_
#define SLUICE_PYTHON_BINDINGS_ERRORS_H_

#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/sluice.h"

namespace sluice::python {

// Sets Python's error indicator.
void SetError(const absl::Status& status) noexcept;

// Throws, for nanobind to raise in Python.
void Check(const absl::Status& status);

template <typename T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// Runs Python code for Sluice, which no exception may pass through. It takes
// the GIL. If the status that it returns comes back, the same exception is
// raised.
absl::Status CallBack(absl::FunctionRef<void()> code) noexcept;

// The innermost line of Python outside this package, for the builder's
// messages.
Location Here();

}  // namespace sluice::python

#endif  // SLUICE_PYTHON_BINDINGS_ERRORS_H_

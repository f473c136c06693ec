#include "python/bindings/errors.h"

#include <bit>
#include <exception>
#include <map>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/match.h"
#include "nanobind/nanobind.h"
#include "python/bindings/gil.h"

namespace sluice::python {
namespace {

namespace nb = nanobind;

constexpr std::string_view kCallbackRaised =
    "a Python callback raised an exception";

// What a callback of this thread raised. It is a plain pointer, since a thread
// may end after the interpreter has.
thread_local PyObject* raised = nullptr;

PyObject* ExceptionFor(absl::StatusCode code) {
  using enum absl::StatusCode;
  switch (code) {
    case kInvalidArgument:
      return PyExc_ValueError;
    case kOutOfRange:
      return PyExc_IndexError;
    case kNotFound:
      return PyExc_FileNotFoundError;
    case kPermissionDenied:
      return PyExc_PermissionError;
    case kResourceExhausted:
      return PyExc_MemoryError;
    case kDeadlineExceeded:
      return PyExc_TimeoutError;
    case kUnimplemented:
      return PyExc_NotImplementedError;
    default:
      return PyExc_RuntimeError;
  }
}

// Before Python 3.12, an error may be a class and its arguments, with the
// traceback apart.
nb::object ExceptionOf(nb::python_error& error) {
  error.restore();
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return nb::steal(value);
}

// A std::source_location is a pointer to this, by the ABI of GCC and Clang.
struct SourceLine {
  const char* file;
  const char* function;
  unsigned line;
  unsigned column;
};

}  // namespace

void SetError(const absl::Status& status) noexcept {
  const std::string_view text = status.message();
  if (raised != nullptr && absl::StrContains(text, kCallbackRaised)) {
    const nb::object exception = nb::steal(std::exchange(raised, nullptr));
    return PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
  // Users' names need not be UTF-8.
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
      std::string(text).c_str(), std::ssize(text), "backslashreplace"));
  if (message) PyErr_SetObject(ExceptionFor(status.code()), message.ptr());
}

void Check(const absl::Status& status) {
  if (status.ok()) return;
  SetError(status);
  throw nb::python_error();
}

absl::Status CallBack(absl::FunctionRef<void()> code) noexcept {
  const WithGil gil;
  try {
    UnlessEnding(code);
    return absl::OkStatus();
  } catch (nb::python_error& error) {
    nb::steal(std::exchange(raised, ExceptionOf(error).release().ptr()))
        .reset();
    return absl::AbortedError(kCallbackRaised);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(error.what());
  }
}

Location Here() {
  // A builder keeps its locations, so each lasts as long as the process.
  static absl::NoDestructor<
      std::map<std::pair<std::string, unsigned>, SourceLine>>
      lines;
  auto frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame && !frame.is_none() &&
         nb::str("sluice").equal(
             frame.attr("f_globals").attr("get")("__package__"))) {
    frame = frame.attr("f_back");
  }
  if (!frame || frame.is_none()) return {};
  // A file's name need not be UTF-8.
  const nb::object file = frame.attr("f_code")
                              .attr("co_filename")
                              .attr("encode")("utf-8", "backslashreplace");
  unsigned number = 0;
  nb::try_cast(frame.attr("f_lineno"), number);
  auto& [key, line] =
      *lines->try_emplace({nb::bytes(file).c_str(), number}).first;
  line = {key.first.c_str(), "", number, 0};
  return std::bit_cast<Location>(&line);
}

}  // namespace sluice::python

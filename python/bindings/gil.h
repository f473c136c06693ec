// Giving up the GIL, and taking it back.
//
// Once the interpreter is ending, Python before 3.14 ends any other thread that
// asks for the GIL, by unwinding its stack. That would abort the process, so
// such a thread waits for the end instead.

#ifndef SLUICE_PYTHON_BINDINGS_GIL_H_
#define SLUICE_PYTHON_BINDINGS_GIL_H_

#include <cxxabi.h>
#include <unistd.h>

#include "nanobind/nanobind.h"

namespace sluice::python {

// Runs code that may ask for the GIL.
auto UnlessEnding(auto code) {
  try {
    return code();
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

class WithGil {
 public:
  WithGil() = default;
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  const PyGILState_STATE state_ = UnlessEnding(PyGILState_Ensure);
};

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    UnlessEnding([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

// For a function that takes long, or may wait for a run on another thread whose
// callbacks need the GIL.
using Waits = nanobind::call_guard<WithoutGil>;

}  // namespace sluice::python

#endif  // SLUICE_PYTHON_BINDINGS_GIL_H_

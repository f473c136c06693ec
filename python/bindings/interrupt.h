// Ctrl-C during a run, when Python cannot act on it.

#ifndef SLUICE_PYTHON_BINDINGS_INTERRUPT_H_
#define SLUICE_PYTHON_BINDINGS_INTERRUPT_H_

#include <atomic>

namespace sluice::python {

// A cleared flag that SIGINT sets, before Python's handler sees the signal as
// usual. Null off the main thread, which Python never interrupts. Needs the
// GIL.
const std::atomic<bool>* WatchForInterrupt();

}  // namespace sluice::python

#endif  // SLUICE_PYTHON_BINDINGS_INTERRUPT_H_

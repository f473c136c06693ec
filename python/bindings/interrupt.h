// Ctrl-C during a run, when Python cannot act on it.

#ifndef SLUICE_PYTHON_BINDINGS_INTERRUPT_H_
#define SLUICE_PYTHON_BINDINGS_INTERRUPT_H_

#include <atomic>
#include <csignal>
#include <optional>

namespace sluice::python {

// While it lives, SIGINT sets a flag, and then goes to Python's handler as
// usual. It must be made with the GIL.
class InterruptWatch {
 public:
  InterruptWatch();
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
  ~InterruptWatch();

  // Null off the main thread, which Python never interrupts.
  const std::atomic<bool>* flag() const { return flag_; }

 private:
  const std::atomic<bool>* flag_ = nullptr;
  std::optional<struct sigaction> replaced_;
};

}  // namespace sluice::python

#endif  // SLUICE_PYTHON_BINDINGS_INTERRUPT_H_

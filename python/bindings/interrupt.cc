#include "python/bindings/interrupt.h"

#include <atomic>
#include <csignal>

#include "nanobind/nanobind.h"

namespace sluice::python {
namespace {

std::atomic<bool> interrupted;
std::atomic<void (*)(int)> pythons_handler;

void OnInterrupt(int number) {
  interrupted = true;
  pythons_handler.load()(number);
}

}  // namespace

const std::atomic<bool>* WatchForInterrupt() {
  static const auto kMainThread =
      nanobind::cast<unsigned long>(nanobind::module_::import_("threading")
                                        .attr("main_thread")()
                                        .attr("ident"));
  if (PyThread_get_thread_ident() != kMainThread) return nullptr;
  interrupted = false;
  // The handler stays, which saves two system calls in each run. But a notebook
  // puts Python's back before each cell.
  struct sigaction action = {};
  sigaction(SIGINT, nullptr, &action);
  if ((action.sa_flags & SA_SIGINFO) == 0 && action.sa_handler != OnInterrupt &&
      action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) {
    pythons_handler = action.sa_handler;
    action.sa_handler = OnInterrupt;
    sigaction(SIGINT, &action, nullptr);
  }
  return &interrupted;
}

}  // namespace sluice::python

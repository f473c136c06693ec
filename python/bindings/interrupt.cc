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

InterruptWatch::InterruptWatch() {
  static const auto kMainThread =
      nanobind::cast<unsigned long>(nanobind::module_::import_("threading")
                                        .attr("main_thread")()
                                        .attr("ident"));
  if (PyThread_get_thread_ident() != kMainThread) return;
  flag_ = &interrupted;
  struct sigaction action = {};
  sigaction(SIGINT, nullptr, &action);
  // A callback of another run has the flag as that run left it.
  if (action.sa_handler == OnInterrupt) return;
  interrupted = false;
  if ((action.sa_flags & SA_SIGINFO) != 0 || action.sa_handler == SIG_DFL ||
      action.sa_handler == SIG_IGN)
    return;
  replaced_ = action;
  pythons_handler = action.sa_handler;
  action.sa_handler = OnInterrupt;
  sigaction(SIGINT, &action, nullptr);
}

InterruptWatch::~InterruptWatch() {
  if (!replaced_) return;
  struct sigaction latest = {};
  sigaction(SIGINT, &*replaced_, &latest);
  // A callback may have set a handler of its own.
  if (latest.sa_handler != OnInterrupt) sigaction(SIGINT, &latest, nullptr);
}

}  // namespace sluice::python

// When and where the steps of one run were executed.

#ifndef SLUICE_BACKENDS_TRACE_H_
#define SLUICE_BACKENDS_TRACE_H_

#include <cstdint>
#include <string>
#include <vector>

namespace sluice {

struct Trace {
  // A long loop could fill the memory, so later events are only counted.
  static constexpr int64_t kMaxEvents = int64_t{1} << 20;

  // One execution of a step. A branch or a loop encloses the steps of its body.
  struct Event {
    std::string name;      // After the step's ops. It holds users' text.
    int64_t start_ns = 0;  // From the start of the run.
    int64_t end_ns = 0;
    int thread = 0;  // The session's thread, from 0, that began the step.
  };

  std::vector<Event> events;  // By start.
  int64_t dropped_events = 0;
  // What other threads did of steps that were split, in no order. It is not
  // kept beyond kMaxEvents either.
  std::vector<Event> parts;
  // Each collective from its start until it was seen to have finished.
  // Likewise.
  std::vector<Event> collectives = {};
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_TRACE_H_

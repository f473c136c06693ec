// Which passes of a loop run again, and which states are kept for that.
//
// The passes fall into segments of one length, but for a shorter first one.
// With a given number of checkpoints, the segments are repeated the least by
// Griewank and Walther's binomial schedule.

#ifndef SLUICE_BACKENDS_LOWERING_CHECKPOINTS_SEGMENTS_H_
#define SLUICE_BACKENDS_LOWERING_CHECKPOINTS_SEGMENTS_H_

#include <cstdint>
#include <vector>

namespace sluice::lowering {

struct Segmenting {
  int64_t length = 0;  // Of a segment, in passes.
  int64_t checkpoints = 0;
  int64_t bytes = 0;  // Of the stacks and states that it holds.
  double repeated_passes = 0;
};

// For `count` passes, each of which stacks `row_bytes` and needs `state_bytes`
// from the pass before. The first keeps the stacks whole, and each further one
// holds less and repeats more.
std::vector<Segmenting> Segmentings(int64_t count, int64_t row_bytes,
                                    int64_t state_bytes);

struct Timetable {
  Timetable(int64_t segments, int64_t checkpoints);

  // By segment: the checkpoint that takes its state, whenever it starts.
  std::vector<int64_t> checkpoint;
  // By segment: the first of those that run again before its backward passes.
  // For the last, which needs none, that is one past it.
  std::vector<int64_t> restart;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_CHECKPOINTS_SEGMENTS_H_

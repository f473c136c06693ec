// Which positions each op of a stretch computes in each pass, and how much
// memory that takes.
//
// The sinks divide their dimensions exactly. Every other op computes what its
// readers reach, so the slices ahead of a sliding window overlap.

#ifndef SLUICE_BACKENDS_LOWERING_SPLIT_SLICING_H_
#define SLUICE_BACKENDS_LOWERING_SPLIT_SLICING_H_

#include <cstdint>
#include <vector>

#include "sluice/backends/lowering/split/cuts.h"
#include "sluice/backends/lowering/split/dimensions.h"
#include "sluice/backends/lowering/split/stretches.h"
#include "sluice/backends/lowering/split/tensors.h"

namespace sluice::lowering {

// Members are the ops of the stretch, numbered from 0. Slices are measured in
// units, the least by which all members can advance together.
class Slicing {
 public:
  static constexpr int32_t kOutside = -1;
  // Each run has a body of its own, so this bounds the growth of a plan.
  static constexpr int kMostRuns = 7;

  struct Member {
    int32_t op;
    const Dimension* dimension;
    int64_t rate;  // Positions for each unit.
    bool is_sink;
    // By slot: the member that makes the operand, or kOutside.
    std::vector<int32_t> sources;
  };

  // Passes that differ only in where they start, and so share a body.
  struct Run {
    int64_t first_pass;
    int64_t count;
  };

  Slicing(const Tensors& tensors, const std::vector<Cut>& cuts,
          const Stretch& stretch);

  const std::vector<Member>& members() const { return members_; }
  int64_t units() const { return units_; }

  // The width, in units, of the fewest slices that take at most `room` bytes
  // each. If none do, it is as narrow as is worth while.
  int64_t WidthFor(int64_t room) const;
  // An estimate for one pass.
  int64_t PeakBytes(int64_t width) const;
  // All passes, unless that takes more than kMostRuns: the list then has one
  // more.
  std::vector<Run> RunsOf(int64_t width) const;

  // What a sink leaves behind in a pass.
  Range Share(const Member& sink, int64_t width, int64_t pass) const;
  // By member: what it computes in a pass, which may be nothing.
  std::vector<Range> Positions(int64_t width, int64_t pass) const;
  // What those reach inside an operand that is not read whole.
  Range Reached(const Member& member, int slot, Range positions) const;

 private:
  // Is equal for the passes of one run, and for no others.
  std::vector<Range> Outline(int64_t width, int64_t pass) const;

  const Tensors& tensors_;
  const FlatGraph& graph_;
  std::vector<Member> members_;
  int64_t units_ = 0;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SPLIT_SLICING_H_

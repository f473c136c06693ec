// Minimum cuts by the push-relabel method, with periodic exact relabelling.

#ifndef SLUICE_SCHEDULER_ORDERING_FLOW_H_
#define SLUICE_SCHEDULER_ORDERING_FLOW_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/lists.h"

namespace sluice::scheduler {

class FlowNetwork {
 public:
  static constexpr int32_t kSink = 0;
  static constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

  int32_t AddVertex();
  void AddArc(int32_t from, int32_t to, int64_t capacity);
  // Adds an arc from the source.
  void Supply(int32_t vertex, int64_t capacity) { excess_[vertex] += capacity; }

  // The capacity of a minimum cut, unless the budget ends first. Call once.
  std::optional<int64_t> Solve(Budget& budget);
  // Of the minimum cuts, this describes the one nearest to the sink.
  bool OnSourceSide(int32_t vertex) const { return height_[vertex] == size(); }

 private:
  // Arcs 2i and 2i + 1 are each other's reverse.
  struct Arc {
    int32_t to;
    int64_t residual;
  };

  int32_t size() const { return static_cast<int32_t>(excess_.size()); }
  // Sets heights to distances from the sink; lists the vertices with excess
  // that can reach it, furthest first.
  void Measure();
  // Pushes away the vertex's excess, and returns the work done.
  int64_t Discharge(int32_t vertex);

  std::vector<Arc> arcs_;
  Lists arcs_from_;
  std::vector<int64_t> excess_ = {0};
  std::vector<int32_t> height_;
  std::vector<int32_t> active_;
};

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_ORDERING_FLOW_H_

// A partly run Dag. It knows at all times, for every node still to run, what
// running it next would cost.
//
// A step that leaves no more bytes live than before is "free". Taking it at
// once makes no later step worse, because the bytes that cross a cut are a
// submodular function of the nodes before the cut.

#ifndef SLUICE_SCHEDULER_ORDERING_FRONTIER_H_
#define SLUICE_SCHEDULER_ORDERING_FRONTIER_H_

#include <cstdint>
#include <vector>

#include "sluice/scheduler/ordering/dag.h"

namespace sluice::scheduler {

class Frontier {
 public:
  explicit Frontier(const Dag& dag)
      : dag_(dag),
        nodes_(dag.size()),
        buffers_(dag.num_buffers()),
        live_(InitialBytes(dag)) {
    for (int32_t node = 0; node < dag.size(); ++node) {
      nodes_[node].waiting = dag.predecessors.length(node);
    }
    for (int32_t b = 0; b < dag.num_buffers(); ++b) {
      const Dag::Shared& buffer = dag.buffers[b];
      for (int32_t node : dag.touchers[b]) {
        ++buffers_[b].touches_left;
        buffers_[b].xor_of_touchers ^= node;
        if (!buffer.live_from_start) nodes_[node].opens += buffer.bytes;
      }
      if (Closing(b)) Closer(b).closes += buffer.bytes;
    }
  }

  const Sequence& order() const { return order_; }
  int64_t live() const { return live_; }
  bool Done(int32_t node) const { return nodes_[node].waiting < 0; }
  bool Ready(int32_t node) const { return nodes_[node].waiting == 0; }
  // The bytes live during `node`, and the change in live() after it.
  int64_t During(int32_t node) const {
    return live_ + nodes_[node].opens + dag_.nodes[node].private_bytes;
  }
  int64_t Growth(int32_t node) const {
    return nodes_[node].opens - nodes_[node].closes;
  }

  // Calls `changed` with every node that became ready or cheaper. Returns the
  // number of edges and touches visited.
  template <typename Changed>
  int64_t Run(int32_t node, Changed changed) {
    int64_t visits = dag_.successors.length(node) + dag_.touched.length(node);
    order_.push_back(node);
    live_ += Growth(node);
    nodes_[node].waiting = -1;
    for (int32_t b : dag_.touched[node]) {
      const int64_t bytes = dag_.buffers[b].bytes;
      if (Unopened(b)) {
        visits += dag_.touchers.length(b);
        for (int32_t other : dag_.touchers[b]) {
          nodes_[other].opens -= bytes;
          if (Ready(other)) changed(other);
        }
      }
      --buffers_[b].touches_left;
      buffers_[b].xor_of_touchers ^= node;
      if (Closing(b)) {
        Closer(b).closes += bytes;
        if (Closer(b).waiting == 0) changed(buffers_[b].xor_of_touchers);
      }
    }
    for (int32_t next : dag_.successors[node]) {
      if (--nodes_[next].waiting == 0) changed(next);
    }
    return visits;
  }

  // Takes back the last step.
  void Undo() {
    const int32_t node = order_.back();
    order_.pop_back();
    for (int32_t next : dag_.successors[node]) ++nodes_[next].waiting;
    for (int32_t b : dag_.touched[node]) {
      const int64_t bytes = dag_.buffers[b].bytes;
      if (Closing(b)) Closer(b).closes -= bytes;
      ++buffers_[b].touches_left;
      buffers_[b].xor_of_touchers ^= node;
      if (!Unopened(b)) continue;
      for (int32_t other : dag_.touchers[b]) nodes_[other].opens += bytes;
    }
    nodes_[node].waiting = 0;
    live_ -= Growth(node);
  }

 private:
  struct NodeState {
    int64_t opens = 0;
    int64_t closes = 0;
    int32_t waiting = 0;  // Predecessors still to run; -1 once it has run.
  };
  struct BufferState {
    int32_t touches_left = 0;
    int32_t xor_of_touchers = 0;  // Of those left: with one left, that one.
  };

  bool Unopened(int32_t b) const {
    return !dag_.buffers[b].live_from_start &&
           buffers_[b].touches_left == dag_.touchers.length(b);
  }
  bool Closing(int32_t b) const {
    return !dag_.buffers[b].live_to_end && buffers_[b].touches_left == 1;
  }
  NodeState& Closer(int32_t b) { return nodes_[buffers_[b].xor_of_touchers]; }

  const Dag& dag_;
  std::vector<NodeState> nodes_;
  std::vector<BufferState> buffers_;
  Sequence order_;
  int64_t live_;
};

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_ORDERING_FRONTIER_H_

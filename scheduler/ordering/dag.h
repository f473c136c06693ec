// A problem indexed for searching, or a stretch of one with the rest held
// fixed. Nodes are numbered in a topological order, so 0, 1, 2, ... is always
// a valid order. The form is symmetric in time: any search can run backwards.

#ifndef SLUICE_SCHEDULER_ORDERING_DAG_H_
#define SLUICE_SCHEDULER_ORDERING_DAG_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {

using Sequence = std::vector<int32_t>;  // Nodes, in the order that they run.

struct Dag {
  struct Node {
    int32_t id = 0;  // Its number in the Problem.
    int64_t output_bytes = 0;
    int64_t private_bytes = 0;  // Live during its own step only.
  };
  // A buffer whose lifetime depends on the order. Never has both flags.
  struct Shared {
    int64_t bytes = 0;
    bool live_from_start = false;
    bool live_to_end = false;
  };

  int32_t size() const { return static_cast<int32_t>(nodes.size()); }
  int32_t num_buffers() const { return static_cast<int32_t>(buffers.size()); }
  // The work of one pass over everything.
  int64_t extent() const {
    return size() + successors.num_items() + touchers.num_items();
  }

  std::vector<Node> nodes;
  std::vector<Shared> buffers;
  int64_t resident_bytes = 0;  // Live at every step.
  // All four are ascending and free of repeats.
  Lists predecessors;
  Lists successors;
  Lists touchers;  // Buffer to nodes.
  Lists touched;   // Node to buffers.
};

// Node i of the result is order[i], which must be a valid order.
Dag MakeDag(const Problem& problem, absl::Span<const int32_t> order);

// Time runs backwards: node i becomes node size - 1 - i. Mirror turns an order
// of either into the order of the other that has the same live bytes.
Dag Reversed(const Dag& dag);
Sequence Mirror(Sequence order);

// The bytes live before the first step.
int64_t InitialBytes(const Dag& dag);

// The steps whose node is ordered against every other. Every valid order has
// the same node and the same live bytes there.
std::vector<int32_t> Barriers(const Dag& dag);

// An order and what is live when.
struct Timeline {
  Timeline(const Dag& dag, Sequence sequence);

  Sequence order;
  std::vector<int32_t> step;  // Of each node.
  // Each buffer's first and last step; -1 and the number of steps stand for
  // before the start and after the end.
  std::vector<int32_t> first;
  std::vector<int32_t> last;
  std::vector<int64_t> live;  // At each step.
  int64_t peak = 0;
};

// The problem of reordering steps [begin, end) alone, in time proportional to
// its own size. Node i of the result is the one at step begin + i.
Dag Window(const Dag& dag, const Timeline& timeline, int32_t begin,
           int32_t end);

// Applies an order of the window that starts at `begin` to the whole.
void Splice(absl::Span<const int32_t> window_order, int32_t begin,
            Sequence& order);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_ORDERING_DAG_H_

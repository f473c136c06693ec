// Cheap proofs that one node precedes another, without a transitive closure.
// A "yes" is always right; a "no" may mean that the search was cut short.

#ifndef SLUICE_SCHEDULER_ANCESTRY_H_
#define SLUICE_SCHEDULER_ANCESTRY_H_

#include <cstdint>
#include <vector>

#include "sluice/scheduler/lists.h"

namespace sluice::scheduler {

class Ancestry {
 public:
  // Each list must be ascending and hold only nodes below its own. The lists
  // must outlive this.
  explicit Ancestry(const Lists& predecessors);

  // Whether a path of at least one edge leads from `before` to `after`.
  bool Precedes(int32_t before, int32_t after);

  // The predecessors of `node` not found to precede another of them.
  std::vector<int32_t> NearestPredecessors(int32_t node);

 private:
  bool InSubtree(int32_t root, int32_t node) const {
    return label_[root] <= label_[node] &&
           label_[node] < label_[root] + subtree_size_[root];
  }
  // Adds to found_ some ancestors, no lower than `lowest`, of the nodes in it.
  void Explore(int32_t lowest);

  const Lists& predecessors_;
  // A spanning forest of longest paths, labelled in preorder, answers for
  // distant nodes. A short search answers for the near ones.
  std::vector<int32_t> label_;
  std::vector<int32_t> subtree_size_;
  std::vector<int32_t> found_;
  std::vector<int64_t> reached_;  // The last search that reached each node.
  int64_t search_ = 0;
};

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_ANCESTRY_H_

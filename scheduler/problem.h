// A scheduling problem: nodes, "runs before" edges and buffers with sizes.
// Nothing here knows about tensors, so any DAG can be posed.
//
// An order lists every node once, and a node's index in it is its step. A
// buffer is live from the first to the last step that touches it, inclusive.

#ifndef SLUICE_SCHEDULER_PROBLEM_H_
#define SLUICE_SCHEDULER_PROBLEM_H_

#include <compare>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace sluice::scheduler {

// How hard to search. Budgets count work, not time, so a problem gets the same
// answer on every machine.
enum class Effort { kDefault, kMax };

// The most that the sizes in one problem may add up to.
inline constexpr int64_t kMaxTotalBytes = int64_t{1} << 62;

struct Edge {
  int32_t before = 0;
  int32_t after = 0;

  friend auto operator<=>(const Edge&, const Edge&) = default;
};

struct Buffer {
  int64_t bytes = 0;
  // The nodes that touch it, in any order. Touches imply no edges, and there
  // need be no single producer. A buffer that nothing touches is never live.
  std::vector<int32_t> nodes;
  bool live_to_end = false;
};

// Nodes are numbered in creation order, which need not be topological. Edges
// and touches may repeat.
struct Problem {
  int32_t num_nodes = 0;
  std::vector<Edge> edges;
  std::vector<Buffer> buffers;
  // The size of each node's results, which only breaks ties. May be empty.
  std::vector<int64_t> output_bytes;
};

// Checks node numbers and sizes, but not for cycles. The functions of the
// scheduler that return no status require a problem that passes.
absl::Status Validate(const Problem& problem);

// Checks the problem, and that `order` lists each node once and honours every
// edge.
absl::Status ValidateOrder(const Problem& problem,
                           absl::Span<const int32_t> order);

// The topological order nearest to creation order: each step runs the ready
// node with the lowest number. A cycle is kFailedPrecondition.
absl::StatusOr<std::vector<int32_t>> CreationOrder(const Problem& problem);

// The nodes of one cycle, lowest first, each with an edge to the next and the
// last to the first. Empty if there is none.
std::vector<int32_t> FindCycle(const Problem& problem);

// A buffer's size and the half-open interval [begin, end) on which it is live.
struct Lifetime {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t bytes = 0;

  friend bool operator==(const Lifetime&, const Lifetime&) = default;
};

// The steps at which each buffer is live; all zero if nothing touches it.
std::vector<Lifetime> Lifetimes(const Problem& problem,
                                absl::Span<const int32_t> order);

// The bytes live at each step of `order`, and the largest of them.
std::vector<int64_t> LiveBytes(const Problem& problem,
                               absl::Span<const int32_t> order);
int64_t PeakBytes(const Problem& problem, absl::Span<const int32_t> order);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_PROBLEM_H_

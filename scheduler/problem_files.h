// Reads ordering and packing problems from text. Both formats allow a byte
// order mark, CRLF and blank lines. Every fault is kInvalidArgument and names
// its line.

#ifndef SLUICE_SCHEDULER_PROBLEM_FILES_H_
#define SLUICE_SCHEDULER_PROBLEM_FILES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {

struct DagFile {
  Problem problem;
  std::vector<std::string> names;  // Of each node, as written.
};

// Reads this format:
//
//   dag 1
//   op <name> out <bytes>... in <buffer ids>... after <op ids>...
//   keep <buffer ids>...
//
// Ops are numbered from 0, and so are buffers, in the order of the `out`
// lists. An op refers only to earlier ops and their buffers, and follows both
// the producers of its `in` buffers and its `after` ops. Kept buffers stay
// live to the end. Any list may be empty.
absl::StatusOr<DagFile> ParseDag(std::string_view text);

struct LifetimeFile {
  std::vector<Lifetime> lifetimes;
  std::vector<std::string> ids;  // Of each row, as written.
};

// CSV whose header names the columns id, lower, upper and size, in any order.
// Each row is a buffer that is live on [lower, upper). A column without a name,
// such as pandas' row numbers, is skipped. Any other is refused, since it may
// state a constraint that a packing would break.
absl::StatusOr<LifetimeFile> ParseLifetimes(std::string_view csv);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_PROBLEM_FILES_H_

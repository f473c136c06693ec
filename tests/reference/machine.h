// Whatever can run a program and keep its variables between runs.

#ifndef SLUICE_TESTS_REFERENCE_MACHINE_H_
#define SLUICE_TESTS_REFERENCE_MACHINE_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ir/array.h"
#include "sluice/tests/reference/dense.h"

namespace sluice::reference {

// The other end of a program's streams, by their names, and of its collectives.
struct Host {
  std::function<Array(const std::string& stream)> receive;
  std::function<void(const std::string& stream, const Array& item)> send;

  // Its place among the replicas. `exchange` gives what each of them hands it.
  int replica = 0;
  int replica_count = 1;
  std::function<std::vector<Dense>(const Dense&)> exchange =
      [](const Dense& own) { return std::vector{own}; };
};

// Inputs, outputs and variables are numbered as in the main graph.
class Machine {
 public:
  virtual ~Machine() = default;

  virtual absl::StatusOr<std::vector<Array>> Run(
      const std::vector<Array>& inputs) = 0;
  virtual absl::StatusOr<Array> ReadVariable(int index) = 0;
  virtual absl::Status WriteVariable(int index, const Array& value) = 0;
};

}  // namespace sluice::reference

#endif  // SLUICE_TESTS_REFERENCE_MACHINE_H_

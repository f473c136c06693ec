// Whatever can run a program and keep its variables between runs.

#ifndef SLUICE_TESTS_REFERENCE_MACHINE_H_
#define SLUICE_TESTS_REFERENCE_MACHINE_H_

#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ir/array.h"

namespace sluice::reference {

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

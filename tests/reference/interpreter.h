// The meaning of a Program, as plainly as it can be written down: one op after
// another in creation order, each making a fresh tensor. It shares no code with
// lowering or the backends, which are tested against it.

#ifndef SLUICE_TESTS_REFERENCE_INTERPRETER_H_
#define SLUICE_TESTS_REFERENCE_INTERPRETER_H_

#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ir/array.h"
#include "sluice/ir/program.h"
#include "sluice/tests/reference/dense.h"
#include "sluice/tests/reference/machine.h"

namespace sluice::reference {

class Interpreter final : public Machine {
 public:
  // The program must be verified, and have no Launch.
  explicit Interpreter(Program program, Host host = {});

  absl::StatusOr<std::vector<Array>> Run(
      const std::vector<Array>& inputs) override;
  absl::StatusOr<Array> ReadVariable(int index) override;
  absl::Status WriteVariable(int index, const Array& value) override;

 private:
  Program program_;
  Host host_;
  // The main graph's tensors, by the id of their first version.
  std::vector<Dense> tensors_;
  std::vector<Dense> loaded_;  // As the load-weights context left them.
  bool must_load_ = true;
  bool must_store_ = false;
};

}  // namespace sluice::reference

#endif  // SLUICE_TESTS_REFERENCE_INTERPRETER_H_

// Other forms of weights, made ahead of the run where the weights are stable.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_PREPARED_WEIGHTS_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_PREPARED_WEIGHTS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/backends/lowering/select/steps/step_writer.h"

namespace sluice::lowering {

// Makes stable weights into `form` ahead of the run, once for all their users.
Address Prepare(StepWriter& writer, const View& weights, std::string_view form,
                absl::FunctionRef<Address(StepWriter&)> make);

// An operand of a step, and what to copy if the library wants it dense.
struct Form {
  // As the library would see a copy at `address`.
  View Dense(Address address) const {
    return DenseView(address, source.type(), order);
  }
  Address WriteCopy(StepWriter& writer) const;

  View source;
  std::vector<int64_t> order;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_PREPARED_WEIGHTS_H_

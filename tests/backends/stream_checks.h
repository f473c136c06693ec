// What must hold of host streams and of stopping, on any device.

#ifndef SLUICE_TESTS_BACKENDS_STREAM_CHECKS_H_
#define SLUICE_TESTS_BACKENDS_STREAM_CHECKS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/backends/session.h"
#include "sluice/ir/program.h"
#include "sluice/tests/reference/machine.h"

namespace sluice {

using MakeSession = std::function<Session(const Program&)>;

struct StreamCheck {
  const char* name;
  void (*run)(const MakeSession& make);
};
std::vector<StreamCheck> StreamChecks();

// A loop of `passes` that receives an i32 "x", adds it to the variable "total",
// counts in the variable "steps", and sends the total to "total".
Program Summing(int64_t passes);

// Cuts streams into a random program, and expects of a machine the results and
// the transfers, in their order, that the interpreter gives.
void CheckRandomStreams(uint64_t seed,
                        absl::FunctionRef<std::unique_ptr<reference::Machine>(
                            const Program&, reference::Host)>
                            make);

std::unique_ptr<reference::Machine> AsMachine(Session session,
                                              const reference::Host& host);

}  // namespace sluice

#endif  // SLUICE_TESTS_BACKENDS_STREAM_CHECKS_H_

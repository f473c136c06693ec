// A program together with its entry points.

#ifndef SLUICE_IR_ENTRY_POINTS_H_
#define SLUICE_IR_ENTRY_POINTS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/program.h"

namespace sluice::internal {

// The program itself for an empty name. An unknown one is an error that lists
// the known ones.
absl::StatusOr<const Program*> FindEntryPoint(const Program& program,
                                              std::string_view name);
absl::Status NoEntryPoint(std::string_view name,
                          const std::vector<std::string>& known);

std::vector<std::string> EntryPointNames(const Program& program);

// The variables of all, each once, from those of the program itself on. Two of
// one name that start differently are an error.
absl::StatusOr<std::vector<Graph::Data>> SharedVariables(
    const Program& program);

}  // namespace sluice::internal

#endif  // SLUICE_IR_ENTRY_POINTS_H_

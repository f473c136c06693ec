// A call site's index map, as tables.

#ifndef SLUICE_TOOLS_CLI_BINDINGS_H_
#define SLUICE_TOOLS_CLI_BINDINGS_H_

#include <vector>

#include "sluice/ir/id.h"
#include "sluice/ir/program.h"

namespace sluice::cli {

// How one of the graphs that an op runs lines up with the op.
struct Binding {
  static constexpr int kCondition = -1;

  GraphId graph;
  std::vector<int> slots;    // By input of the graph.
  std::vector<int> outputs;  // By output of the graph.
};

// By callee. None for an op that runs no graph.
std::vector<Binding> BindingsOf(const Program& program, const Op& op);

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_BINDINGS_H_

// A program as a Graphviz drawing.

#ifndef SLUICE_TOOLS_CLI_DOT_H_
#define SLUICE_TOOLS_CLI_DOT_H_

#include <string>

#include "sluice/ir/program.h"

namespace sluice::cli {

// One cluster for each graph of a verified program. Data edges carry their
// type and are bold where the op updates the value; ordering edges are dashed.
std::string ToDot(const Program& program);

}  // namespace sluice::cli

#endif  // SLUICE_TOOLS_CLI_DOT_H_

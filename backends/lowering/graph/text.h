// A flat program as text, for people and tests.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_TEXT_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_TEXT_H_

#include <string>

#include "sluice/backends/lowering/graph/flat_program.h"

namespace sluice::lowering {

std::string ToText(const FlatProgram& program);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_TEXT_H_

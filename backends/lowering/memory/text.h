// A placement as text, for people and tests.

#ifndef SLUICE_BACKENDS_LOWERING_MEMORY_TEXT_H_
#define SLUICE_BACKENDS_LOWERING_MEMORY_TEXT_H_

#include <string>

#include "sluice/backends/lowering/memory/placement.h"

namespace sluice::lowering {

std::string ToText(const Placement& placement);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_MEMORY_TEXT_H_

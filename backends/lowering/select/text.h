// A selection as text, for people and tests.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_TEXT_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_TEXT_H_

#include <string>

#include "sluice/backends/lowering/plan/indented_text.h"
#include "sluice/backends/lowering/select/buffer_table.h"
#include "sluice/backends/lowering/select/draft.h"

namespace sluice::lowering {

// A line for each buffer that has bytes, with its place if it has one.
void Print(const BufferTable& buffers, IndentedText& text);

std::string ToText(const Selection& selection);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_TEXT_H_

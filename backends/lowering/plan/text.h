// Steps and plans as text, for people and tests. Equal plans give equal text.
//
// A step's text must show all that decides its result, since sessions share the
// weights whose preparation has the same text.

#ifndef SLUICE_BACKENDS_LOWERING_PLAN_TEXT_H_
#define SLUICE_BACKENDS_LOWERING_PLAN_TEXT_H_

#include <string>
#include <string_view>

#include "sluice/backends/lowering/plan/indented_text.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::lowering {

// "b3", or "b3+256" for 256 bytes into buffer 3.
std::string ToText(Address address);
std::string_view NameOf(Buffer::Kind kind);

// Step `number` of its block, with any blocks that it holds.
void Print(const Step& step, int number, IndentedText& text);
// Nothing if the block is empty.
void Print(const Block& block, std::string_view title, IndentedText& text);

std::string ToText(const Plan& plan);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_PLAN_TEXT_H_

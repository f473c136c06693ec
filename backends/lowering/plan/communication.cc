#include "sluice/backends/lowering/plan/communication.h"

#include <algorithm>
#include <variant>

#include "absl/strings/str_cat.h"
#include "sluice/backends/lowering/plan/access.h"

namespace sluice::lowering {
namespace {

const CollectiveStep* AsStart(const Work& work) {
  const auto* step = std::get_if<CollectiveStep>(&work);
  return step != nullptr && !step->finishes ? step : nullptr;
}

void AddToOutline(const Block& block, CommunicationOutline& outline) {
  for (const Step& step : block.steps) {
    if (const CollectiveStep* start = AsStart(step.work)) {
      const auto& [kind, groups, op, offset] = start->collective;
      absl::StrAppend(&outline.text, NameOf(kind), " ", groups.size, " ",
                      groups.stride, " ", NameOf(op), " ", offset, " ",
                      start->dtype, " ", start->count, ";");
      if (std::ranges::count(outline.groups, groups) == 0)
        outline.groups.push_back(groups);
    } else if (Communicates(step.work)) {
      if (const auto* loop = std::get_if<LoopStep>(&step.work))
        absl::StrAppend(&outline.text, "loop ", loop->max_trips.value_or(0));
      for (const Block* body : BlocksOf(step.work)) {
        outline.text += "{";
        AddToOutline(*body, outline);
        outline.text += "}";
      }
    }
  }
}

}  // namespace

bool Communicates(const Work& work) {
  return std::holds_alternative<CollectiveStep>(work) ||
         std::ranges::any_of(BlocksOf(work), [](const Block* block) {
           return Communicates(*block);
         });
}

bool Communicates(const Block& block) {
  return std::ranges::any_of(
      block.steps, [](const Step& step) { return Communicates(step.work); });
}

double SentBytes(const CollectiveStep& step) {
  const prim::Collective& collective = step.collective;
  const auto bytes = static_cast<double>(step.piece_bytes());
  const auto members = static_cast<double>(collective.groups.size);
  if (collective.takes_pieces() || collective.gives_pieces())
    return (members - 1) * bytes;
  // A reduce-scatter and then an all-gather.
  return collective.reduces() ? 2 * (members - 1) * bytes / members : bytes;
}

Traffic TrafficOf(const Block& block) {
  constexpr double kMost = 0x1p62;
  Traffic total;
  for (const Step& step : block.steps) {
    Traffic own;
    if (const CollectiveStep* start = AsStart(step.work))
      own = {1, SentBytes(*start)};
    for (const Block* body : BlocksOf(step.work)) {
      const Traffic inside = TrafficOf(*body);
      if (inside.sent_bytes > own.sent_bytes) own = inside;
    }
    const auto* loop = std::get_if<LoopStep>(&step.work);
    const auto passes = static_cast<double>(
        loop != nullptr && !loop->condition ? loop->max_trips.value_or(1) : 1);
    total = {std::min(total.collectives + passes * own.collectives, kMost),
             std::min(total.sent_bytes + passes * own.sent_bytes, kMost)};
  }
  return total;
}

CommunicationOutline OutlineOf(const Block& block) {
  CommunicationOutline outline;
  AddToOutline(block, outline);
  return outline;
}

}  // namespace sluice::lowering

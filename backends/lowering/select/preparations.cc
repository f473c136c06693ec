#include "sluice/backends/lowering/select/preparations.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/plan/access.h"
#include "sluice/backends/lowering/plan/indented_text.h"
#include "sluice/backends/lowering/plan/text.h"
#include "sluice/scheduler/lists.h"

namespace sluice::lowering {
namespace {

// By step: the first step of its part. Steps that use one result are in one
// part.
std::vector<int32_t> PartsOf(const Draft& draft, const BufferTable& buffers) {
  std::vector<int32_t> firsts = scheduler::Identity(draft.steps.size());
  const auto find = [&](int32_t step) {
    while (firsts[step] != step) step = firsts[step] = firsts[firsts[step]];
    return step;
  };
  absl::flat_hash_map<BufferId, int32_t> first_users;
  for (int32_t i = 0; i < draft.steps.size(); ++i) {
    for (const Access& access : draft.notes[i].accesses) {
      if (buffers[access.buffer].kind == Buffer::Kind::kConstant) continue;
      const int32_t other =
          find(first_users.try_emplace(access.buffer, i).first->second);
      const int32_t own = find(i);
      firsts[std::max(other, own)] = std::min(other, own);
    }
  }
  for (int32_t i = 0; i < firsts.size(); ++i) firsts[i] = find(i);
  return firsts;
}

// Fills in all but the steps. The recipe leaves out what differs between plans
// and changes no result: names, edges, workspaces and the sizes of consumers.
void Describe(const Draft& draft, const BufferTable& buffers,
              Preparation& preparation) {
  absl::flat_hash_map<BufferId, BufferId> numbers;
  IndentedText text;
  const auto renumber = [&](Address& address, ByteRange, bool) {
    const auto [number, is_new] =
        numbers.try_emplace(address.buffer, std::ssize(numbers));
    if (is_new) {
      const BufferTable::Entry& buffer = buffers[address.buffer];
      text.Line(NameOf(buffer.kind), " ", buffer.bytes);
      if (buffer.kind == Buffer::Kind::kConstant)
        preparation.constants.push_back(address.buffer);
      if (buffer.kind == Buffer::Kind::kPrepared)
        preparation.results.push_back(address.buffer);
    }
    address.buffer = number->second;
  };
  for (const int32_t i : preparation.steps) {
    Step step = {draft.steps[i].work};
    if (auto* pack = std::get_if<PackStep>(&step.work)) {
      std::visit(
          [](LibraryStep& consumer) {
            consumer.weights = {consumer.weights.address,
                                consumer.weights.dtype};
          },
          pack->consumer);
    }
    ForEachAccess(step, AccessVisitor(renumber));
    Print(step, 0, text);
  }
  preparation.recipe = std::move(text).Take();
}

}  // namespace

std::vector<Preparation> FindPreparations(const Draft& on_constants,
                                          const BufferTable& buffers) {
  const std::vector<int32_t> parts = PartsOf(on_constants, buffers);
  std::vector<Preparation> preparations(parts.size());
  for (int32_t i = 0; i < parts.size(); ++i) {
    if (std::holds_alternative<BarrierStep>(on_constants.steps[i].work))
      continue;
    preparations[parts[i]].steps.push_back(i);
  }
  std::erase_if(preparations,
                [](const Preparation& part) { return part.steps.empty(); });
  for (Preparation& preparation : preparations)
    Describe(on_constants, buffers, preparation);
  return preparations;
}

}  // namespace sluice::lowering

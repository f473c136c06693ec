#include "sluice/backends/lowering/memory/coalesce.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "sluice/backends/lowering/memory/buffer_numbers.h"
#include "sluice/scheduler/ancestry.h"
#include "sluice/scheduler/lists.h"

namespace sluice::lowering {
namespace {

constexpr int32_t kNoChain = -1;
constexpr int32_t kBeforeAll = -1;
constexpr int32_t kAfterAll = std::numeric_limits<int32_t>::max();

bool IsCopy(const Work& work) {
  const auto* step = std::get_if<FusedStep>(&work);
  return step != nullptr && step->code.size() == 1 && step->loads.size() == 1 &&
         step->stores.size() == 1;
}

scheduler::Lists PredecessorsOf(const Draft& draft) {
  scheduler::Lists lists;
  for (const Step& step : draft.steps) lists.Append(step.after);
  return std::move(lists).SortedUnique();
}

class Coalescer {
 public:
  Coalescer(Draft& draft, BufferTable& buffers)
      : draft_(draft),
        buffers_(buffers),
        numbers_(draft.temporaries),
        predecessors_(PredecessorsOf(draft)) {
    roles_.reserve(draft.temporaries.size());
    for (const Draft::Temporary& temporary : draft.temporaries) {
      const int32_t chain = AddChain(temporary.buffer, kAfterAll, kBeforeAll);
      numbers_.Set(temporary.buffer, chain);
      roles_.push_back({chain, chain});
    }
    for (BufferId buffer : draft.destinations) {
      const int32_t old_contents = AddChain(buffer, kBeforeAll, kBeforeAll);
      const int32_t new_contents = AddChain(buffer, kAfterAll, kAfterAll);
      chains_[old_contents].pin = chains_[new_contents].pin = buffer;
      destinations_[buffer] = {old_contents, new_contents};
    }
    for (int32_t i = 0; i < draft.steps.size(); ++i) {
      for (const Access& access : draft.notes[i].accesses) {
        Role* role = RoleOf(access.buffer);
        if (role == nullptr) continue;
        Chain& chain = chains_[access.writes ? role->written : role->read];
        chain.begin = std::min(chain.begin, i);
        chain.end = std::max(chain.end, i);
        role->steps.push_back(i);
      }
    }
  }

  // Backwards, so that results claim their destinations before anything else
  // can.
  void Run() {
    for (const bool copies : {true, false}) {
      for (auto i = static_cast<int32_t>(draft_.steps.size()); i-- > 0;) {
        if (IsCopy(draft_.steps[i].work) != copies) continue;
        for (const Access& access : draft_.notes[i].accesses) {
          if (access.writes) JoinAt(i, access.buffer, copies);
        }
      }
    }
    for (const Draft::Temporary& temporary : draft_.temporaries) {
      const Chain& chain = chains_[Find(RoleOf(temporary.buffer)->read)];
      const BufferId home = chain.pin.valid() ? chain.pin : chain.first;
      if (home != temporary.buffer) buffers_[temporary.buffer].place = {home};
    }
    for (int32_t i = 0; i < draft_.steps.size(); ++i)
      Rename(draft_.steps[i], draft_.notes[i]);
  }

 private:
  struct Chain {
    int32_t parent;
    BufferId first;
    BufferId last;
    int32_t begin;
    int32_t end;
    BufferId pin;  // The destination whose storage it has.
  };

  // The chains that a buffer started in, and the steps that access it.
  struct Role {
    int32_t read;
    int32_t written;
    absl::InlinedVector<int32_t, 4> steps;
  };

  // Null for an outer buffer that is only read.
  Role* RoleOf(BufferId buffer) {
    if (const int32_t number = numbers_[buffer]; number != BufferNumbers::kNone)
      return &roles_[number];
    const auto found = destinations_.find(buffer);
    return found != destinations_.end() ? &found->second : nullptr;
  }

  int32_t AddChain(BufferId buffer, int32_t begin, int32_t end) {
    const auto chain = static_cast<int32_t>(chains_.size());
    chains_.push_back({chain, buffer, buffer, begin, end});
    return chain;
  }

  int32_t Find(int32_t chain) {
    while (chains_[chain].parent != chain) {
      chain = chains_[chain].parent = chains_[chains_[chain].parent].parent;
    }
    return chain;
  }

  int32_t ChainOf(BufferId buffer, bool written) {
    const Role* role = RoleOf(buffer);
    if (role == nullptr) return kNoChain;
    return Find(written ? role->written : role->read);
  }

  // Whether `later` can take over the storage of `earlier`.
  bool CanFollow(const Chain& earlier, const Chain& later) const {
    if (earlier.end != later.begin) return earlier.end < later.begin;
    return CanOverwrite(draft_.steps[later.begin].work, earlier.last,
                        later.first, buffers_[later.first].bytes);
  }

  void JoinAt(int32_t step, BufferId written, bool is_copy) {
    const Draft::Note& note = draft_.notes[step];
    const int32_t to = ChainOf(written, true);
    if (to == kNoChain || chains_[to].begin != step) return;
    for (const Access& read : note.accesses) {
      const int32_t from = read.writes ? kNoChain : ChainOf(read.buffer, false);
      if (from == kNoChain || from == to || chains_[from].end != step ||
          !Fit(chains_[from], chains_[to])) {
        continue;
      }
      // Unasked, this must not take away any of the scheduler's freedom.
      const bool asked = is_copy || note.in_place;
      if (asked || (!chains_[from].pin.valid() &&
                    FollowsAll(step, RoleOf(read.buffer)->steps))) {
        Join(from, to);
        return;
      }
    }
  }

  bool Fit(const Chain& from, const Chain& to) {
    if (buffers_[from.last].bytes != buffers_[to.first].bytes ||
        !CanFollow(from, to)) {
      return false;
    }
    if (from.pin.valid() && to.pin.valid()) return from.pin == to.pin;
    if (to.pin.valid()) return CanFollow(chains_[ChainOf(to.pin, false)], from);
    if (from.pin.valid())
      return CanFollow(to, chains_[ChainOf(from.pin, true)]);
    return true;
  }

  void Join(int32_t from, int32_t to) {
    Chain& joined = chains_[to];
    joined.first = chains_[from].first;
    joined.begin = chains_[from].begin;
    if (!joined.pin.valid()) joined.pin = chains_[from].pin;
    chains_[from].parent = to;
  }

  // Whether `step` is found to wait already for `others` (sorted).
  bool FollowsAll(int32_t step, absl::Span<const int32_t> others) {
    // The first of them is the writer, which every reader waits for.
    return std::all_of(others.begin() + 1, others.end(), [&](int32_t other) {
      return other == step || ancestry_.Precedes(other, step);
    });
  }

  void Rename(Step& step, Draft::Note& note) const {
    for (Access& access : note.accesses) {
      access.buffer = buffers_.Resolve({access.buffer}).buffer;
    }
    if (!IsCopy(step.work)) return;
    const auto& copy = std::get<FusedStep>(step.work);
    if (buffers_.Resolve(copy.loads[0].address) ==
        buffers_.Resolve(copy.store().address)) {
      step.work = BarrierStep();
      step.workspace_bytes = 0;
      note.accesses.clear();
    }
  }

  Draft& draft_;
  BufferTable& buffers_;
  std::vector<Chain> chains_;
  BufferNumbers numbers_;
  std::vector<Role> roles_;  // Of the temporaries, by number.
  absl::flat_hash_map<BufferId, Role> destinations_;
  scheduler::Lists predecessors_;  // By step.
  scheduler::Ancestry ancestry_{predecessors_};
};

}  // namespace

bool CanOverwrite(const Work& work, BufferId from, BufferId to, int64_t bytes) {
  if (const auto* step = std::get_if<FusedStep>(&work)) {
    const auto store =
        std::ranges::find(step->stores, Address{to}, &Store::address);
    const int64_t stored =
        step->row_count() * (step->stores_per_row() ? 1 : step->row_length());
    if (store == step->stores.end() ||
        stored * ByteSize(store->dtype) != bytes ||
        step->store_offset != Instruction::kNone) {
      return false;
    }
    return std::ranges::all_of(step->code, [&](const Instruction& instruction) {
      if (instruction.kind != Instruction::Kind::kLoad) return true;
      const Operand& load = step->loads[instruction.index];
      return load.address.buffer != from ||
             (load.address.offset == 0 && load.dtype == store->dtype &&
              load.strides == store->strides &&
              instruction.arguments[0] == Instruction::kNone);
    });
  }
  const LibraryStep* step = std::get_if<MatMulStep>(&work);
  if (step == nullptr) step = std::get_if<ConvStep>(&work);
  if (const auto* blocks = std::get_if<BlockMatMulStep>(&work);
      blocks != nullptr && blocks->scales.address.buffer != from) {
    step = blocks;
  }
  return step != nullptr && step->output.address == Address{to} &&
         step->epilogue.residual == Address{from} &&
         step->input.address.buffer != from &&
         step->weights.address.buffer != from &&
         step->epilogue.bias.value_or(Address()).buffer != from;
}

void Coalesce(Draft& draft, BufferTable& buffers) {
  Coalescer(draft, buffers).Run();
}

}  // namespace sluice::lowering

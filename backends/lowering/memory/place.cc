#include "sluice/backends/lowering/memory/place.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/backends/lowering/memory/coalesce.h"
#include "sluice/backends/lowering/memory/rematerializer.h"
#include "sluice/backends/lowering/plan/access.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/recompute.h"

namespace sluice::lowering {
namespace {

class Placer {
 public:
  Placer(Placement& placement, const std::vector<int64_t>& allowances)
      : buffers_(placement.buffers),
        usages_(placement.usages),
        allowances_(allowances) {}

  absl::StatusOr<Arrangement> PlaceBlock(Draft draft,
                                         const ArrangeOptions& options) {
    BodyFootprints bodies;
    for (int i = 0; i < draft.steps.size(); ++i) {
      Draft::Note& note = draft.notes[i];
      if (note.bodies.empty()) continue;
      const BufferId arena = note.bodies[0].arena;
      SLUICE_ASSIGN_OR_RETURN(bodies[arena],
                              PlaceBodies(draft.steps[i], note, options));
    }
    const int32_t number = draft.number;
    const BufferId arena = draft.arena;
    SLUICE_ASSIGN_OR_RETURN(
        Arrangement result,
        number < 0 || allowances_.empty()
            ? Attempt(std::move(draft), bodies, options)
            : Within(allowances_[number], draft, bodies, options));
    if (number >= 0) {
      usages_[number] = {arena, result.footprint.arena_bytes,
                         std::move(result.beside_bodies)};
    }
    return result;
  }

 private:
  // Gives a control step its blocks. From then on it accesses what they do, and
  // all of their arena.
  absl::StatusOr<Footprint> PlaceBodies(Step& step, Draft::Note& note,
                                        ArrangeOptions options) {
    options.room.reset();
    const BufferId arena = note.bodies[0].arena;
    const std::vector<Block*> blocks = BlocksOf(step.work);
    Footprint footprint;
    for (int i = 0; i < blocks.size(); ++i) {
      const double passes = note.bodies[i].expected_passes;
      SLUICE_ASSIGN_OR_RETURN(Arrangement body,
                              PlaceBlock(std::move(note.bodies[i]), options));
      *blocks[i] = std::move(body.block);
      body.footprint.cost *= passes;
      for (RecomputedTensor& tensor : body.footprint.recomputed)
        tensor.cost *= passes;
      footprint.Share(body.footprint);
      note.accesses.insert(note.accesses.end(), body.outer_accesses.begin(),
                           body.outer_accesses.end());
    }
    note.bodies.clear();
    note.body_cost = footprint.cost;
    buffers_[arena].bytes = footprint.arena_bytes;
    note.accesses.push_back({arena, 0, footprint.arena_bytes, true});
    return footprint;
  }

  // Replaces the places that any earlier attempt gave the temporaries.
  absl::StatusOr<Arrangement> Attempt(Draft draft, const BodyFootprints& bodies,
                                      const ArrangeOptions& options) {
    for (const Draft::Temporary& temporary : draft.temporaries)
      buffers_[temporary.buffer].place = {};
    Coalesce(draft, buffers_);
    return Arrange(std::move(draft), bodies, buffers_, options);
  }

  // The arrangement within `allowance` that repeats least, or else the
  // smallest.
  absl::StatusOr<Arrangement> Within(int64_t allowance, const Draft& draft,
                                     const BodyFootprints& bodies,
                                     ArrangeOptions options) {
    constexpr int kMostAttempts = 4;
    options.is_brief = options.for_recomputation = true;
    SLUICE_ASSIGN_OR_RETURN(Arrangement result,
                            Attempt(draft, bodies, options));
    const int64_t plain_bytes = result.footprint.arena_bytes;
    if (plain_bytes <= allowance) return result;

    Rematerializer rematerializer(draft, result, options.alignment, buffers_);
    const scheduler::Computation& computation = rematerializer.computation();
    int64_t limit = allowance;
    for (int attempt = 1; true; ++attempt) {
      const scheduler::Recomputation found =
          scheduler::Recompute(computation, limit, options.effort);
      if (found.sequence.size() > computation.steps.size()) {
        auto [repeating, recomputed] = rematerializer.Apply(found.sequence);
        SLUICE_ASSIGN_OR_RETURN(result,
                                Attempt(std::move(repeating), bodies, options));
        std::vector<RecomputedTensor>& all = result.footprint.recomputed;
        all.insert(all.begin(), recomputed.begin(), recomputed.end());
      }
      const int64_t excess = result.footprint.arena_bytes - allowance;
      if (excess <= 0) return result;
      if (found.peak_bytes > limit || limit == 0) break;
      // The peak was low enough, but the packing left holes.
      limit = attempt < kMostAttempts
                  ? std::max<int64_t>(found.peak_bytes - excess * attempt, 0)
                  : 0;
    }
    if (result.footprint.arena_bytes <= plain_bytes) return result;
    return Attempt(draft, bodies, options);
  }

  BufferTable& buffers_;
  std::vector<BlockUsage>& usages_;
  const std::vector<int64_t>& allowances_;
};

}  // namespace

absl::StatusOr<Placement> Place(Selection selection,
                                const ArrangeOptions& options,
                                const std::vector<int64_t>& allowances) {
  Placement placement = {std::move(static_cast<Storage&>(selection))};
  placement.usages.resize(selection.block_count);
  Placer placer(placement, allowances);
  for (int i = 0; i < selection.contexts.size(); ++i) {
    std::optional<Draft>& draft = selection.contexts[i];
    if (!draft) continue;
    SLUICE_ASSIGN_OR_RETURN(placement.contexts[i],
                            placer.PlaceBlock(*std::move(draft), options));
  }
  ArrangeOptions tight = options;
  tight.room.reset();
  SLUICE_ASSIGN_OR_RETURN(
      placement.on_variables,
      placer.PlaceBlock(std::move(selection.on_variables), tight));
  SLUICE_ASSIGN_OR_RETURN(
      placement.on_constants,
      placer.PlaceBlock(std::move(selection.on_constants), tight));

  int64_t arena_bytes = placement.on_variables.footprint.arena_bytes;
  for (const std::optional<Arrangement>& context : placement.contexts) {
    if (context)
      arena_bytes = std::max(arena_bytes, context->footprint.arena_bytes);
  }
  placement.buffers[placement.arena].bytes = arena_bytes;
  placement.buffers[placement.setup_arena].bytes =
      placement.on_constants.footprint.arena_bytes;
  return placement;
}

}  // namespace sluice::lowering

// Appends steps to a draft, and gives their results fresh buffers.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_STEPS_STEP_WRITER_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_STEPS_STEP_WRITER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/plan/target.h"
#include "sluice/backends/lowering/select/buffer_table.h"
#include "sluice/backends/lowering/select/draft.h"
#include "sluice/backends/lowering/select/steps/unpacked.h"

namespace sluice::lowering {

// What the writers of all blocks share while the select stage runs.
struct SelectionState {
  SelectionState(const FlatProgram& program, Target& target, bool adds_gates);

  Target& target;
  const bool adds_gates;  // See Draft::Note::gate.
  const UnpackedConstants unpacked;
  absl::flat_hash_map<std::string, int> stream_positions;  // By name.

  Selection selection;
  BufferTable& buffers = selection.buffers;
  // The weights that have been prepared, by a description of them and their
  // form.
  absl::flat_hash_map<std::string, Address> prepared;
  int64_t transposed_bytes = 0;  // Of those, for AsColumns.
  int32_t collective_count = 0;
  // In each block that is computed ahead, the last step that waits for all.
  absl::flat_hash_map<Phase, int32_t> last_joins;
};

// A step's position in its draft, to wait for. kReady needs no waiting.
using Event = int32_t;
inline constexpr Event kReady = -1;

// What the steps being written are for.
struct Task {
  std::string name;
  absl::InlinedVector<OpId, 4> origins;
  Event start = kReady;  // All of them wait for this.
  bool in_place = false;
  bool is_ordered = false;  // An ordering edge leads to one of its ops.
};

class StepWriter {
 public:
  StepWriter(SelectionState& state, Draft& draft, Phase phase = Phase::kRun)
      : state_(state), draft_(draft), phase_(phase) {}

  SelectionState& state() const { return state_; }
  Phase PhaseOf(const View& view) const {
    return state_.buffers[view.address.buffer].phase;
  }
  // Whether a product may have these weights packed ahead of the run.
  bool MayPack(const View& weights) const {
    return PhaseOf(weights) != Phase::kRun &&
           !state_.unpacked.Contains(
               state_.buffers[weights.address.buffer].data);
  }
  // A writer for the same task in the block of `phase`. What it allocates
  // outlasts that block.
  StepWriter At(Phase phase) const;

  void Begin(Task task);
  // When everything since Begin has happened.
  Event End();
  // When all of `events` have.
  Event Join(std::vector<Event> events);
  // If the task is one step, right behind a `barrier` that nothing else waits
  // for, the step takes that barrier's place and edges. Most tasks are such.
  void Absorb(Event barrier);
  // An event like `done`, which also waits for any repeats of the steps from
  // `first` on. See Draft::Note::gate.
  Event Gate(Event first, Event done);

  // Dense, with the axes of `order` from outermost to innermost; else
  // row-major.
  View Allocate(const TensorType& type, const std::vector<int64_t>& order = {});
  // A buffer of no particular type.
  BufferId AllocateBytes(int64_t bytes);
  // A control step, whose bodies all have the same arena.
  void WriteControl(Work work, int64_t workspace_bytes,
                    std::vector<Draft> bodies);

  // The result is valid until the next step is written.
  Draft::Note& Write(Work work);
  Draft::Note& Write(Work work, int64_t workspace_bytes);

  // A barrier that counts as writing all of `view`'s buffer. Many writers of
  // its parts and many users of the whole then have edges to this, not to each
  // other.
  void Fence(const View& view, std::string name);

  // `from` must broadcast to the shape of `to`.
  void Copy(const View& from, const View& to);
  View Clone(const View& view, const std::vector<int64_t>& order = {});
  // The view itself if it lies that way, or else a clone.
  View Arranged(const View& view, const std::vector<int64_t>& order = {});

 private:
  Event AddBarrier(std::vector<Event> after);
  BufferId AddBuffer(int64_t bytes, std::optional<TensorType> type,
                     bool outlasts);

  SelectionState& state_;
  Draft& draft_;
  Phase phase_;
  Task task_;
  std::vector<Event> written_;
};

// The shape of `type` at `address`, dense in `order` or else row-major.
View DenseView(Address address, const TensorType& type,
               const std::vector<int64_t>& order = {});

// An order for the axes of `shape`, a reshape of `view`, in which a copy keeps
// the elements of `view` as near to their own order as it can.
std::vector<int64_t> ReshapedOrder(const View& view, const Shape& shape);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_STEPS_STEP_WRITER_H_

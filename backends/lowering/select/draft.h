// What the select stage gives: a tree of blocks whose steps are chosen, but not
// yet ordered or placed. Every result has a buffer of its own.

#ifndef SLUICE_BACKENDS_LOWERING_SELECT_DRAFT_H_
#define SLUICE_BACKENDS_LOWERING_SELECT_DRAFT_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/select/buffer_table.h"

namespace sluice::lowering {

// The bytes [begin, end) of a buffer.
struct Access {
  BufferId buffer;
  int64_t begin = 0;
  int64_t end = 0;
  bool writes = false;

  auto operator<=>(const Access&) const = default;
};

struct Draft {
  // What lowering knows of a step, and a backend need not.
  struct Note {
    std::vector<Access> accesses;  // Without those of its bodies.
    absl::InlinedVector<OpId, 4> origins;
    // The program asked for this step to overwrite its operand.
    bool in_place = false;
    // A barrier for which all ops wait that are ordered after this step's. Set
    // only when steps may be repeated, since repeats must precede it too.
    int32_t gate = -1;
    // What will become the blocks of a control step, which are empty so far.
    std::vector<Draft> bodies;
    double body_cost = 0;  // Of one pass, once they have become blocks.
  };

  struct Temporary {
    BufferId buffer;
    std::optional<TensorType> type;  // None for a workspace, or a body's arena.
    BufferId repeats = {};  // The one that it stands for, if it is a repeat's.

    BufferId Original() const { return repeats.valid() ? repeats : buffer; }
    std::string What() const { return type ? type->ToString() : "workspace"; }
  };

  // Holds its temporaries. The branches of an If have the same one.
  BufferId arena;
  // Counts the blocks of the execution contexts, each after its bodies.
  int32_t number = -1;
  double expected_passes = 1;  // As in FlatBody.
  // In an order that would work. Step::after holds data and ordering edges;
  // those between writers of one buffer are left to the hazard analysis.
  std::vector<Step> steps;
  // By step. They lie apart so that the steps become a block without a copy.
  std::vector<Note> notes;
  std::vector<Temporary> temporaries;
  // Outer buffers, each overwritten by one copy after all of its reads.
  std::vector<BufferId> destinations;
};

// The buffers of a program, and those among them that have a role.
struct Storage {
  BufferTable buffers;
  BufferId arena;
  BufferId setup_arena;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> variables;
  std::vector<HostStream> streams;
  std::vector<Preparation> preparations;  // Of the draft `on_constants`.
};

struct Selection : Storage {
  // By ExecutionContext. None where there is nothing to do.
  std::array<std::optional<Draft>, 3> contexts;
  int32_t block_count = 0;  // Of those and their bodies.
  // Work that has been moved out of the run: on constants, and on variables
  // that no run changes.
  Draft on_constants;
  Draft on_variables;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SELECT_DRAFT_H_

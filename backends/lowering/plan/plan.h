// A program as a backend runs it: steps over fixed addresses, and the edges
// between them. A backend gives each buffer a base pointer and executes the
// steps; it neither schedules nor allocates temporaries.
//
// No step is empty, and unless a step's comment says otherwise, what it writes
// overlaps nothing that it reads. Addresses are aligned for their dtype.

#ifndef SLUICE_BACKENDS_LOWERING_PLAN_PLAN_H_
#define SLUICE_BACKENDS_LOWERING_PLAN_PLAN_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "sluice/backends/lowering/plan/attention_step.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/timeline.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/backends/memory_report.h"
#include "sluice/ir/array.h"
#include "sluice/ir/collectives.h"
#include "sluice/ir/streams.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {

struct Buffer {
  enum class Kind : uint8_t {
    kArena,       // Temporaries and workspaces. Nothing in it outlasts a block.
    kSetupArena,  // The same for Plan::setup, and needed only while that runs.
    kInput,       // The caller's, in each run. Never written.
    kOutput,      // The caller's, in each run. May be read once it is written.
    kConstant,    // Holds `data`. Never written; sessions may share it.
    kSetupSource,  // A constant that is needed only while Plan::setup runs.
    kLate,       // A constant that stays in `data`. Only a FetchStep reads it.
    kPrepared,   // Written by Plan::setup, then as a constant.
    kVariable,   // Starts as `data`. One for each session.
    kResident,   // Passes results between blocks. One for each session.
    kTemporary,  // During lowering only: not yet placed in an arena.
  };

  Kind kind = Kind::kTemporary;
  int64_t bytes = 0;
  Array data;
};

// An input, output or variable. It fills its buffer in row-major order.
struct Port {
  std::string name;
  TensorType type;
  BufferId buffer;
};

// Applied to a product before it is rounded and stored: clamp(relu(product +
// bias + residual)). All have the dtype of the output, unless it is rescaled.
struct Epilogue {
  // Neither is NaN. The floor is applied first, and a NaN passes both.
  struct Clamp {
    double floor = -std::numeric_limits<double>::infinity();
    double ceiling = std::numeric_limits<double>::infinity();

    bool operator==(const Clamp&) const = default;
  };

  // For an i32 product with neither a residual nor a clamp. It becomes f32:
  // relu((product + bias) * scale + offset). For an output of 8 bits, that is
  // rounded to a whole number, added to `zero` and cast.
  struct Rescale {
    Address scale;
    int64_t scale_stride = 1;       // By column or channel; 0 or 1.
    std::optional<Address> offset;  // As the bias.
    std::optional<int> zero;        // From -128 to 255.

    bool operator==(const Rescale&) const = default;
  };

  std::optional<Address> bias;  // Adjacent; one for each column or channel.
  // Has the output's shape and strides, and may be at the very same address.
  std::optional<Address> residual;
  bool relu = false;
  std::optional<Clamp> clamp;
  std::optional<Rescale> rescale;

  bool operator==(const Epilogue&) const = default;
};

// What matrix products and convolutions have in common. The views have one
// dtype, but for f16 or bf16 weights among f32, and for two operands of 8 bits,
// whose product is i32.
struct LibraryStep {
  View input;
  View weights;
  View output;
  Epilogue epilogue;
  // The weights stay the same from run to run, so they may be packed.
  bool stable_weights = false;
  // If set, weights.address holds what a PackStep wrote. The shape and strides
  // are still those that the target was asked about.
  bool packed = false;

  bool operator==(const LibraryStep&) const = default;
};

// [batch..., M, K] by [batch..., K, N]. The three views have one rank and the
// same batch extents, none of them 1; the operands' batch strides may be 0. The
// output is row-major.
struct MatMulStep : LibraryStep {};

// Shapes are as for prim::Conv. Input and output are dense with the channel
// axis innermost. So are the weights, if the target refuses them as they lie.
struct ConvStep : LibraryStep {
  prim::Sliding sliding;
  int64_t groups = 1;
};

// Only for a target that TakesBlocks. An f32 input [M, K] by the transpose of
// what prim::Dequantize makes of the weights, which are never packed. All the
// views are row-major.
struct BlockMatMulStep : LibraryStep {
  View scales;
  std::optional<View> zeros;
  int64_t bits = 4;
};

// Only for a target that TakesPool. Others get fused steps.
struct PoolStep {
  View input;
  View output;
  prim::Pool pool;
};

// Rewrites the weights of `consumer` (the one address in it that means
// anything) in the target's own layout.
struct PackStep {
  std::variant<MatMulStep, ConvStep> consumer;
  Address destination;
  std::string layout;  // As Needs::packed_layout.
};

// prim::Scan along the middle axis of row-major [outer, length, inner].
struct ScanStep {
  Address input;
  Address output;
  DType dtype = kF32;
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  Combiner combiner = Combiner::kSum;
  bool reverse = false;
};

// prim::ArgSort from row-major [rows, length] to i64 [rows, count].
struct SortStep {
  Address input;
  Address output;
  DType dtype = kF32;
  int64_t rows = 1;
  int64_t length = 1;
  int64_t count = 1;
  bool descending = false;
};

// prim::Scatter into `target`, in place. The indices are i64, in the shape of
// the updates, and not yet wrapped or checked.
struct ScatterStep {
  View target;
  View indices;
  View updates;
  int axis = 0;
  Combiner combiner = Combiner::kReplace;
};

// Copies part of a late constant, seen as row-major [outer, extent, inner
// bytes], to row-major [outer, count, length, inner bytes].
struct FetchStep {
  Address source;
  int64_t outer = 1;
  int64_t extent = 1;
  int64_t inner_bytes = 1;
  // `count` i64 positions from 0 to extent - length, or else one that is 0.
  std::optional<Address> starts;
  int64_t count = 1;
  int64_t length = 1;
  Address destination;
};

// A user's kernel. The operands are row-major, and may be empty.
struct LaunchStep {
  prim::Launch launch;
  std::vector<View> operands;
};

// Moves one item between the host and `item`, which is row-major and may be
// empty. Edges put all the transfers of a block, and the control steps that
// hold one, in a line.
struct TransferStep {
  int stream = 0;  // In Plan::streams.
  bool receives = false;
  View item;
};

// One end of a collective. It is under way from its start to its finish, which
// both count as reading the input and writing the output. Edges put all the
// starts of a block, and the control steps that hold one, in a line.
struct CollectiveStep {
  int64_t piece_bytes() const { return count * ByteSize(dtype); }
  int64_t input_bytes() const {
    return piece_bytes() *
           (collective.takes_pieces() ? collective.groups.size : 1);
  }
  int64_t output_bytes() const {
    return piece_bytes() *
           (collective.gives_pieces() ? collective.groups.size : 1);
  }

  // Its groups have several members, and its offset is one of them. It reduces
  // no bools and nothing of 16 bits, and takes no mean.
  prim::Collective collective;
  DType dtype = kF32;
  int64_t count = 1;  // The elements of one piece, or of all if it has none.
  // Both are row-major. An all-reduce and a broadcast work in place.
  std::optional<Address> input;
  Address output;
  int32_t number =
      0;  // The same at both ends, and at no other step of the plan.
  bool finishes = false;
};

struct Step;

// Steps in an order in which they can run one after another. A block may be
// empty.
struct Block {
  std::vector<Step> steps;
};

// Runs one of its blocks. A condition is one byte, 0 or 1, and chooses the
// first of two if it is 1. The selector of a switch is an i32, which is
// clamped.
struct BranchStep {
  int64_t selector_bytes() const { return is_switch ? sizeof(int32_t) : 1; }

  Address selector;
  bool is_switch = false;
  std::vector<Block> blocks;
};

// The block that the selector with these bytes chooses, of `count`.
inline int ChosenBranch(const std::byte* selector, bool is_switch, int count) {
  if (!is_switch) return *selector != std::byte{0} ? 0 : 1;
  int32_t index = 0;
  std::memcpy(&index, selector, sizeof(index));
  return std::clamp(index, 0, count - 1);
}

// Runs `body` while the condition, if any, holds (tested before each pass; the
// body rewrites it) and at most `max_trips` times, which is at least 1. With a
// trip limit, the step's workspace holds at least 8 bytes for a counter.
struct LoopStep {
  std::optional<Address> condition;
  std::optional<int64_t> max_trips;
  Block body;
  // Received once a pass is due, before it begins. If one fails the loop ends,
  // with nothing of that pass done.
  std::vector<TransferStep> feeds;
  // If set, the passes are slices of one computation, so the host never stops
  // the loop. Before each, it writes the number of the pass here, as an i64.
  std::optional<Address> slice;
};

// Does nothing but join its edges, which keeps their number linear.
struct BarrierStep {};

using Work =
    std::variant<FusedStep, MatMulStep, ConvStep, BlockMatMulStep, PoolStep,
                 PackStep, ScanStep, SortStep, ScatterStep, AttentionStep,
                 AttentionGradientStep, FetchStep, LaunchStep, TransferStep,
                 CollectiveStep, BranchStep, LoopStep, BarrierStep>;

struct Step {
  Work work;
  // The earlier steps of its block that must finish first, ascending: data,
  // ordering edges and reused bytes. A control step is finished when its block
  // is.
  std::vector<int32_t> after;
  // Scratch memory for this step alone, of undefined contents.
  Address workspace;
  int64_t workspace_bytes = 0;
  // For traces and messages. It holds users' text, already escaped.
  std::string name;
};

// Steps of Plan::setup that share no result with its other steps. Two
// preparations with the same recipe and equal constants write the same bytes,
// whichever plans they are of.
struct Preparation {
  // The steps as text, with the buffers numbered as they first appear.
  std::string recipe;
  std::vector<BufferId> constants;  // In that order too.
  std::vector<BufferId> results;    // Likewise. They are prepared buffers.
  std::vector<int32_t> steps;
};

struct Plan {
  std::vector<Buffer> buffers;
  // Offsets of temporaries in both are multiples of the target's alignment.
  BufferId arena;
  BufferId setup_arena;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> variables;
  std::vector<HostStream> streams;

  Block setup;  // Once, for all the sessions that share the weights.
  std::vector<Preparation> preparations;
  // Before a session's first run, and before the first after the host writes a
  // variable.
  Block load;
  Block run;
  // Before the host reads a variable, if there was a run since it last did.
  Block store;

  MemoryReport memory;
  double cost = 0;  // Of one run, as the memory stage estimates it.
  // Of `load`, `run` and `store`, if an explanation was asked for.
  Timelines load_timelines;
  Timelines run_timelines;
  Timelines store_timelines;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_PLAN_PLAN_H_

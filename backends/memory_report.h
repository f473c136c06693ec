// The memory that a program needs on one device, known before it runs.

#ifndef SLUICE_BACKENDS_MEMORY_REPORT_H_
#define SLUICE_BACKENDS_MEMORY_REPORT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sluice/ir/id.h"

namespace sluice {

// Why the peak is what it is. Steps are named after their ops.
struct PeakExplanation {
  struct LiveTensor {
    int64_t bytes = 0;
    std::string what;  // Its type, or that it is a workspace.
    std::string made_by;
    std::string last_needed_by;
  };

  std::string peak_step;
  std::vector<LiveTensor> largest;  // Live at that step, largest first.
  // How far the peak falls without the program's ordering edges.
  int64_t constraint_cost_bytes = 0;
};

// A tensor that is dropped and computed again to meet a memory budget.
struct RecomputedTensor {
  int64_t bytes = 0;
  std::string what;  // Its type.
  std::string made_by;
  int64_t repeats = 0;  // Each time that its graph runs.
  double cost = 0;      // Its part of MemoryReport::recomputation_cost.
};

// Ops that run over one slice of an axis at a time, to meet a memory budget.
struct SplitOps {
  std::string first_op;
  std::string last_op;
  std::string what;  // The type of their largest tensor, which is never whole.
  int64_t axis = 0;  // Of that tensor.
  int64_t slices = 0;
  double cost = 0;  // Its part of MemoryReport::splitting_cost.
};

// A weight that is not held, but read in each run when it is needed.
struct LateWeight {
  int64_t bytes = 0;
  std::string what;  // Its type.
  std::string needed_by;
  double cost = 0;  // Its part of MemoryReport::late_weight_cost.
};

struct MemoryReport {
  // What a session allocates.
  int64_t arena_bytes = 0;     // Every temporary and library workspace.
  int64_t weight_bytes = 0;    // Constants and packed weights, shared.
  int64_t variable_bytes = 0;  // Variables, and results kept between contexts.
  // On a GPU, a copy of each input and output. On the CPU, an item of each
  // stream, and the checksums of late weights.
  int64_t staging_bytes = 0;
  int64_t setup_bytes = 0;  // Only while the session is being created.

  // The caller's tensors in each run.
  int64_t input_bytes = 0;
  int64_t output_bytes = 0;

  // Of the temporaries and workspaces, after fusion. The arena holds the peak,
  // and no order of the steps has a peak below the bound.
  int64_t peak_bytes = 0;
  int64_t lower_bound_bytes = 0;
  int64_t creation_order_peak_bytes = 0;
  bool optimal = false;  // Proved: no order of the steps has a lower peak.

  // Empty and zero unless the budget is below what ordering alone reaches.
  std::vector<RecomputedTensor> recomputed;  // The dearest first.
  int64_t recomputation_saved_bytes = 0;     // Of the arena.
  // The estimated work that is added: 0.25 for a quarter more.
  double recomputation_cost = 0;

  // Every op of the main graph, in the order of the steps that compute them.
  std::vector<OpId> order;

  std::optional<PeakExplanation> explanation;  // If asked for.

  // Empty and zero unless a budget calls for them. The dearest come first, and
  // the costs count as recomputation_cost does.
  std::vector<SplitOps> split = {};
  double splitting_cost = 0;
  std::vector<LateWeight> late_weights = {};  // Not part of weight_bytes.
  double late_weight_cost = 0;

  // A size has no bound, or depends on data, so a run may need more than this.
  bool may_grow = false;

  int replicas = 1;  // All the figures are those of each.
  // In a run, of which a loop with a condition counts as one pass. The bytes
  // are those of the algorithms that send least.
  int64_t collectives = 0;
  int64_t sent_bytes = 0;

  // The estimated time of a run, where that without a budget is 1.
  double relative_time() const {
    return 1 + recomputation_cost + splitting_cost + late_weight_cost;
  }

  int64_t session_bytes() const {
    return arena_bytes + weight_bytes + variable_bytes + staging_bytes;
  }
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_MEMORY_REPORT_H_

// Poses a draft to scheduler::Recompute, and writes its repeats into a new one.
//
// This works on the draft before coalescing, where every result has a buffer of
// its own and destinations are overwritten last. A repeat there is one more
// pure step, so no choice can change a result. What coalescing did to the draft
// without repeats only sets deadlines, which keep its updates in place.

#ifndef SLUICE_BACKENDS_LOWERING_MEMORY_REMATERIALIZER_H_
#define SLUICE_BACKENDS_LOWERING_MEMORY_REMATERIALIZER_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/memory/placement.h"
#include "sluice/backends/lowering/select/buffer_table.h"
#include "sluice/backends/lowering/select/draft.h"
#include "sluice/scheduler/recompute.h"

namespace sluice::lowering {

class Rematerializer {
 public:
  // `plain` is what Arrange made of `draft`, and `buffers` are as it left them.
  Rematerializer(const Draft& draft, const Arrangement& plain,
                 int64_t alignment, BufferTable& buffers);

  const scheduler::Computation& computation() const { return computation_; }

  struct Result {
    Draft draft;
    std::vector<RecomputedTensor> recomputed;  // What its steps make again.
  };
  // The draft that runs `sequence`.
  Result Apply(const std::vector<int32_t>& sequence);

 private:
  // The buffer outside the arena that holds this one; else invalid.
  BufferId HomeOf(BufferId buffer) const;
  std::vector<int64_t> Priorities(const Arrangement& plain) const;
  void ChooseOrder(const Arrangement& plain);
  // By buffer: the position of the step that overwrites it after it was read.
  absl::flat_hash_map<BufferId, int32_t> Overwritings() const;
  void PoseSteps();
  void FindOverwrites();

  const Draft& draft_;
  BufferTable& buffers_;
  // The draft's step at each position of the computation, and the reverse.
  std::vector<int32_t> order_;
  std::vector<int32_t> positions_;
  // The temporary behind each value, and the reverse.
  std::vector<const Draft::Temporary*> temporaries_;
  absl::flat_hash_map<BufferId, int32_t> values_;
  scheduler::Computation computation_;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_MEMORY_REMATERIALIZER_H_

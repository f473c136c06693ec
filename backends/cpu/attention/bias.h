// The bias of an attention step, over one tile of its scores at a time.

#ifndef SLUICE_BACKENDS_CPU_ATTENTION_BIAS_H_
#define SLUICE_BACKENDS_CPU_ATTENTION_BIAS_H_

#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "sluice/backends/cpu/attention/bounds.h"
#include "sluice/backends/cpu/fused/tile_program.h"
#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/cpu/loops/attention_loops.h"
#include "sluice/backends/lowering/plan/fused_step.h"

namespace sluice::cpu {

using simd::Interval;

// Tiles have at most this many keys, and are cut at multiples of the next.
inline constexpr int64_t kTileKeys = 256;
inline constexpr int64_t kKeyGrain = 32;

// What some queries see of some keys.
struct Sight {
  Interval visible;  // The other keys are hidden from them all.
  Interval biased;   // Within those. For the others, the bias is 0.
};

class Bias {
 public:
  // Where the operands begin for one entry of the batch.
  struct Origin {
    absl::InlinedVector<const std::byte*, 8> loads;
    absl::InlinedVector<int64_t, 8> indices;
  };

  // `stride` is that of the rows which Evaluate writes, in elements.
  Bias(const lowering::FusedStep& step, int64_t stride);

  Origin OriginOf(const Context& context,
                  absl::Span<const int64_t> entry) const;

  // From bounds alone, so it may count keys as visible or biased that are not.
  // A bias of `floor` or less hides.
  Sight Survey(const Origin& origin, Interval queries, Interval keys,
               double floor) const;

  // If it is the same for all queries, it gives one row, with a stride of 0.
  simd::Rows Evaluate(const Origin& origin, Interval queries, Interval keys,
                      std::byte* to) const;

 private:
  Bounds BoundsOver(const Origin& origin, Interval queries,
                    Interval keys) const;
  Bounds BoundsOfLoad(const lowering::Operand& load, const std::byte* first,
                      Interval queries, Interval keys) const;
  bool IsWorthScanning(const lowering::Operand& load) const;
  void Divide(const Origin& origin, Interval queries, Interval keys,
              double floor, Sight& sight) const;

  lowering::FusedStep step_;
  int64_t stride_;
  bool varies_by_query_;
  int64_t grain_ = kKeyGrain;  // No survey is finer.
  TileProgram program_;
};

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_ATTENTION_BIAS_H_

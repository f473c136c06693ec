// The questions that lowering asks of a backend.

#ifndef SLUICE_BACKENDS_LOWERING_PLAN_TARGET_H_
#define SLUICE_BACKENDS_LOWERING_PLAN_TARGET_H_

#include <cstdint>
#include <optional>
#include <string>

#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::lowering {

struct Needs {
  int64_t workspace_bytes = 0;
  // If positive, the step wants its stable weights packed into this many bytes.
  int64_t packed_bytes = 0;
  // With the weights' address and dtype, this decides the packed bytes. Steps
  // that agree in those share one copy, even if they are of different plans.
  std::string packed_layout;
};

class Target {
 public:
  virtual ~Target() = default;

  // Of every buffer that the backend allocates, and of temporaries in the
  // arena.
  virtual int64_t alignment() const = 0;

  // A step with several reductions, or a per-element result after one, gives
  // each row to one worker. Lowering fuses that way only where this says it
  // pays. A step with one reduction and a per-row result may have any shape,
  // and the backend splits long rows itself, in its workspace.
  virtual bool FusesRows(int64_t row_count, int64_t row_length) const = 0;

  // A further limit for the rows of an image, as in a batch norm. Its channels
  // are adjacent, so one worker may end up with all the rows.
  virtual int64_t longest_fused_image_row() const { return INT64_MAX; }

  // Whether a product of a matrix and a vector is better off as a reduction,
  // which fuses with what follows it, than as a MatMulStep.
  virtual bool FusesVectorProducts() const { return false; }

  // Whether its integer matrix products need an input of i8, and take no u8.
  virtual bool WantsSignedMatrices() const { return false; }

  // Whether it has code of its own for these weights, with any epilogue.
  virtual bool TakesBlocks(const BlockMatMulStep& /*step*/) const {
    return false;
  }

  // Whether it has code of its own for this pool.
  virtual bool TakesPool(const PoolStep& /*step*/) const { return false; }

  // Whether it has code for attention and its gradient over rows of these
  // lengths. Otherwise their ops stay as they are.
  virtual bool TakesAttention(DType /*dtype*/, int64_t /*key_width*/,
                              int64_t /*value_width*/) const {
    return false;
  }

  // Whether it can leave this constant where it is, and fetch parts of it.
  virtual bool Fetches(const Array& /*constant*/) const { return false; }

  // As MemoryReport::staging_bytes.
  virtual int64_t StagingBytes(const Plan& /*plan*/) const { return 0; }

  // The most that a session holds at once while it prepares its weights.
  virtual int64_t CreationBytes(const Plan& plan) const {
    return plan.memory.weight_bytes + plan.memory.setup_bytes;
  }

  // An If that computes fewer elements than this, in both branches together,
  // runs both and selects the results.
  virtual int64_t speculation_limit() const { return 0; }

  // What a step needs; never asked of control steps. Buffers are not final yet,
  // but offsets keep their value modulo alignment(), and strides stay as they
  // are.
  //
  // Only a MatMulStep or ConvStep may be refused, with nothing. Lowering then
  // asks again without the epilogue, then with dense operands, then with
  // narrow floats widened for the step, and at last expands the op into fused
  // steps, which is slow but takes any dtype and size.
  virtual std::optional<Needs> Query(const Work& work) = 0;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_PLAN_TARGET_H_

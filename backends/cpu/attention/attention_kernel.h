// What the kernels of attention and of its gradient have in common.
//
// They work on blocks of queries against tiles of keys. Tasks depend on the
// shapes alone and each writes results of its own, so the bits are the same at
// any thread count.

#ifndef SLUICE_BACKENDS_CPU_ATTENTION_ATTENTION_KERNEL_H_
#define SLUICE_BACKENDS_CPU_ATTENTION_ATTENTION_KERNEL_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "sluice/backends/cpu/attention/bias.h"
#include "sluice/backends/cpu/attention/matrix.h"
#include "sluice/backends/cpu/kernel.h"
#include "sluice/backends/cpu/loops/attention_loops.h"
#include "sluice/backends/lowering/plan/attention_step.h"

namespace sluice::cpu {

class AttentionKernel : public Kernel {
 public:
  int64_t workspace_bytes() const { return cost_.threads * scratch_bytes_; }

  void Run(Context& context) const final;

 protected:
  static constexpr int64_t kBlockQueries = 48;
  // Keys are hidden by ScoreRule::kHidden at first. A query that then sees none
  // is worked out again with this.
  static constexpr double kLowestFloor =
      -std::numeric_limits<double>::infinity();

  // A number for each query of a block.
  using PerQuery = std::array<double, kBlockQueries>;

  // A matrix in every thread's scratch memory.
  struct Slot {
    int64_t offset = 0;
    int64_t stride = 0;
  };

  // One entry of the query's batch, as one thread sees it.
  struct Head {
    Matrix Of(const lowering::View& view) const;
    Matrix operator[](Slot slot) const {
      return {scratch + slot.offset, slot.stride, kernel.matrices_.size()};
    }

    const AttentionKernel& kernel;
    const Context& context;
    std::byte* scratch;
    absl::InlinedVector<int64_t, 16> entry;
    Bias::Origin bias;
  };

  // A block of queries against a tile of keys. `sight` counts from its first.
  struct Tile {
    int64_t queries = 0;
    double floor = 0;
    Sight sight;
    simd::Rows bias;  // Of the biased keys, until the next tile is prepared.

    // The visible part of a matrix that has a column for each key.
    simd::Rows Visible(Matrix matrix) const {
      return matrix.At(0, sight.visible.begin)
          .Rows(queries, sight.visible.size());
    }
  };

  AttentionKernel(const lowering::AttentionOperands& step,
                  lowering::Address workspace);

  // For constructors, which end with Divide.
  Slot Reserve(int64_t rows, int64_t columns);
  int64_t ReserveBytes(int64_t bytes);
  void Divide(int64_t tasks, int products, int threads);

  virtual void RunTask(const Context& context, int64_t task,
                       std::byte* scratch) const = 0;

  // Of the `group_` entries that share entry `shared` of the key's batch.
  Head HeadOf(const Context& context, int64_t shared, int64_t member,
              std::byte* scratch) const;
  // With the scale.
  void ReadQueries(const Head& head, Interval queries, Matrix to) const;
  void Scale(Matrix matrix, int64_t rows, int64_t columns, double factor) const;

  Interval VisibleKeys(const Head& head, Interval queries, double floor) const;
  Tile Prepare(const Head& head, Interval queries, Interval keys,
               double floor) const;
  // Of `left` and the visible columns of `right`.
  void MultiplyVisible(const Tile& tile, Matrix left, int64_t depth,
                       Matrix right, Matrix to) const;
  // Applies the cap and the bias. `slopes` is where the cap's derivatives go.
  void FinishScores(const Tile& tile, Matrix scores,
                    std::optional<Matrix> slopes = std::nullopt) const;
  // Adds the product of the visible weights and a row for each key. The row of
  // a hidden key may hold anything.
  void AddWeighted(const Tile& tile, Matrix weights, Matrix rows, int64_t width,
                   Matrix sums) const;

  // Calls `redo` for each run of queries whose sum of weights is 0, if the bias
  // may have hidden all their keys. `sums` begins at the first query.
  void ForBlindQueries(Interval queries, const double* sums,
                       absl::FunctionRef<void(Interval)> redo) const;
  // What to multiply the weights of a query by.
  double Normalizer(double sum) const;

  const lowering::AttentionOperands operands_;
  const MatrixLoops matrices_;
  const simd::AttentionLoops loops_;
  const int64_t queries_;
  const int64_t keys_;
  const int64_t key_width_;
  const int64_t value_width_;
  const int64_t key_entries_;
  const int64_t group_;
  const int64_t block_queries_;  // The most.
  const int64_t tile_keys_;

 private:
  lowering::Address workspace_;
  int64_t scratch_bytes_ = 0;
  int64_t tasks_ = 0;
  std::optional<Bias> bias_;
  Slot bias_rows_;
};

using AttentionKernelPtr = std::unique_ptr<const AttentionKernel>;

// Wider rows would not leave a tile in the cache.
inline constexpr int64_t kWidestAttention = 1024;

AttentionKernelPtr CompileAttention(const lowering::AttentionStep& step,
                                    lowering::Address workspace, int threads);
AttentionKernelPtr CompileAttention(const lowering::AttentionGradientStep& step,
                                    lowering::Address workspace, int threads);

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_ATTENTION_ATTENTION_KERNEL_H_

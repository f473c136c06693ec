// A matrix product or a convolution, seen as a batch of plain products.
//
// Its axes fall into four runs: the batch, the rows, the columns and the depth,
// which is summed over. A convolution's batch is its groups, its rows are the
// output's positions, and its depth is the window with the input's channels.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_CONTRACTION_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_CONTRACTION_H_

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/ir/tensor_type.h"

namespace sluice::cuda {

class Contraction {
 public:
  enum Run : uint8_t { kBatch, kRow, kColumn, kDepth };
  // The elements in 16 bytes.
  static constexpr int kPack = 4;

  // Both take f32 steps.
  explicit Contraction(const lowering::MatMulStep& step);
  explicit Contraction(const lowering::ConvStep& step);

  int64_t count(Run run) const;

  // How to read the input (`side` is kRow) or the weights (kColumn).
  struct Reading {
    bool along_depth = true;  // Or else along `side`.
    int width = 1;
  };
  Reading ReadingOf(Run side) const;
  // How many adjacent columns may be stored at once.
  int OutputWidth() const;

  // `input` and `weights`; then `output`, with `bias` and `residual` if any.
  std::vector<Parameter> Factors() const;
  std::vector<Parameter> Results() const;

  // Given `batch`, `row`, `column` or `depth`, declares the run's coordinates.
  std::string Locate(Run run, Sizes& sizes) const;
  // Given the coordinates, a pointer to that side's element. Null in padding.
  std::string Element(Run side, Sizes& sizes) const;
  // Given the coordinates, applies the epilogue to `sums[width]` and stores it.
  std::string Finish(int width, Sizes& sizes) const;

 private:
  struct Axis {
    int64_t extent;
    int64_t input;
    int64_t weights;
    int64_t output;
    int64_t bias = 0;
  };

  // An axis of a convolution's input that has padding.
  struct Padded {
    std::string position;  // The names of two coordinates.
    std::string tap;
    int64_t stride;
    int64_t gap;
    int64_t low;
    int64_t high;
    int64_t extent;
  };

  explicit Contraction(const lowering::LibraryStep& step);
  // Runs are added in order. Returns the name of the axis's coordinate.
  std::string Add(Run run, const Axis& axis);
  bool HasPacks(const lowering::Operand& operand, Run run) const;

  Shape extents_;
  std::array<int, 5> starts_ = {};  // By run, and then the rank.
  lowering::Operand input_;
  lowering::Operand weights_;
  lowering::Operand output_;
  lowering::Strides bias_strides_;
  lowering::Epilogue epilogue_;
  // Of a convolution.
  int64_t channels_ = 1;     // In each group of the input.
  int64_t input_start_ = 0;  // Where the padding would begin.
  std::vector<Padded> padded_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_CONTRACTION_H_

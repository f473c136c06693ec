// A hand-made step with its memory, and a check of the kernels made for it.

#ifndef SLUICE_TESTS_BACKENDS_CUDA_KERNELS_TRIAL_H_
#define SLUICE_TESTS_BACKENDS_CUDA_KERNELS_TRIAL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/ir/array.h"
#include "sluice/tests/reference/compare.h"

namespace sluice::cuda {

// So small that a few thousand elements reach the shapes meant for large
// tensors.
inline constexpr Chip kTinyChip = {.multiprocessors = 2,
                                   .threads_per_multiprocessor = 512};

struct Trial {
  std::string name;
  lowering::Work work;
  std::vector<Array> buffers;
  Chip chip = kTinyChip;
  reference::Tolerance tolerance = {.either_zero = true};
  // If not empty, the shapes of the launches, such as "rows columns".
  std::string shapes;
  // Text that the first launch's source must have.
  std::vector<std::string> mentions;

  // A new buffer that just holds these strides, after `skip` elements. It is
  // filled with whole numbers in [low, high], so that sums are exact.
  lowering::View AddView(DType dtype, const Shape& shape,
                         const lowering::Strides& strides, int64_t skip = 0,
                         int low = -3, int high = 3);
};

// Writes a FusedStep's code. Empty strides mean row-major.
class FusedTrial {
 public:
  FusedTrial(std::string name, Shape extents, int reduced_rank = 0);

  int32_t Load(DType dtype, lowering::Strides strides = {}, int64_t skip = 0);
  // Loads from a table of `rows` rows, `pitch` apart, at a row that is read
  // with `index_strides`.
  int32_t Gather(DType dtype, lowering::Strides strides, int64_t rows,
                 int64_t pitch, const lowering::Strides& index_strides);
  int32_t Index(lowering::Strides weights);
  int32_t Constant(int64_t value);
  int32_t Apply(ScalarFunction function, int32_t a, int32_t b = -1);
  int32_t Cast(DType dtype, int32_t a);
  int32_t Reduce(Combiner combiner, int32_t a);

  // Casts if need be.
  Trial Store(int32_t value, DType dtype, lowering::Strides strides = {},
              int64_t skip = 0);
  Trial StorePerRow(int32_t value, DType dtype);
  Trial StoreOverFirstLoad(int32_t value);
  // At one of `rows` rows, `pitch` apart, chosen at run time.
  Trial StoreAtRunTimeRow(int32_t value, DType dtype, int64_t rows,
                          int64_t pitch);

 private:
  int32_t Append(const lowering::Instruction& instruction);
  int32_t AppendLoad(const lowering::View& view, int32_t offset = -1);
  int32_t RowOffset(int64_t rows, int64_t pitch,
                    const lowering::Strides& index_strides);
  lowering::View AddTable(DType dtype, lowering::Strides strides, int64_t rows,
                          int64_t pitch);
  Trial Finish(int32_t value, const lowering::Operand& store);

  Trial trial_;
  lowering::FusedStep step_;
};

// Runs each trial under the shim in both orders, watching every access, and
// expects all buffers to end as EvaluateStep leaves them. It does so with sizes
// as arguments too. Returns the kernels for fixed sizes.
std::vector<Kernel> CheckTrials(absl::Span<const Trial> trials);

// Expects NVRTC to make cubins of these for sm_80 and sm_90.
void CheckCompiles(absl::Span<const Kernel> kernels);

}  // namespace sluice::cuda

#endif  // SLUICE_TESTS_BACKENDS_CUDA_KERNELS_TRIAL_H_

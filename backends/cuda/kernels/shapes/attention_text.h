// What the kernels of attention and of its gradient have in common.
//
// They see a step as batches of the keys, each with all the queries that read
// it as its rows. So grouped heads share what they load, and the gradient of a
// key has one owner. A block owns a tile of rows, or of keys, and walks along
// the other side.
//
// A pair of a row and a key counts unless the key is hidden. A blind row, whose
// keys are all hidden, counts them all. It does so in a pass of its own, since
// 0 times a NaN among them would spoil the other rows.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_ATTENTION_TEXT_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_ATTENTION_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/lowering/plan/attention_step.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"

namespace sluice::cuda {

// The arguments of the prelude's AttentionTile.
struct AttentionTiling {
  static constexpr int kThreads = 128;

  int across = 8;
  int each = 1;

  int own() const { return kThreads / across * each; }
  int met() const { return 4 * across; }
  // Whether the sums for own rows of these lengths stay in registers.
  bool Holds(DType dtype, int64_t width, int64_t other_width) const;
};

// Holds the longest rows.
inline constexpr AttentionTiling kWidestTiling = {.across = 32, .each = 1};

// The text for one kernel.
class AttentionText {
 public:
  enum class Side : uint8_t { kRows, kKeys };

  AttentionText(const lowering::AttentionOperands& step, Sizes& sizes);

  int64_t batches() const { return batches_; }
  int64_t count(Side side) const;
  int64_t key_width() const { return step_.key.shape.back(); }
  int64_t value_width() const { return step_.value.shape.back(); }
  DType register_type() const;

  // For a kernel that sums rows of these lengths for each of its own.
  AttentionTiling Tiling(Side own, int64_t width, int64_t other_width,
                         const Chip& chip) const;

  // Each gives the kernel a function `name`, from the number of a row or key to
  // its first element. A number beyond the end stands for the last.
  void Reads(std::string_view name, Side side, const lowering::View& view);
  void Writes(std::string_view name, Side side, const lowering::View& view);
  // Likewise with `query`, `key` and `value`, and gives it `bias`.
  void ReadsOperands();
  // Gives it a pointer `name` to the workspace.
  void Uses(std::string_view name, lowering::Address address, bool writes);

  // Declares `T`, `rule`, `kRows`, `kKeys`, `kKeyWidth`, `kValueWidth` and the
  // functions above, which need `batch`.
  std::string Declarations() const;
  const std::vector<Parameter>& parameters() const { return parameters_; }

  // Launches `body` with those, and with `Tile`, `tile` and `kEach`. Its block
  // owns what starts at `first`, and is number `split` of those that do.
  void Launch(std::string_view shape, Side own, const AttentionTiling& tiling,
              int64_t splits, std::string_view body, LaunchList& list) const;

 private:
  std::string Coordinates(Side side) const;
  void Locate(std::string_view name, Side side, const lowering::View& view,
              bool writes);

  const lowering::AttentionOperands& step_;
  Sizes& sizes_;
  int axis_;  // Along which the queries and the keys lie.
  int64_t batches_ = 1;
  int64_t group_ = 1;  // The queries' batches for each of the keys'.
  bool loads_packs_ = true;
  std::string functions_;
  std::vector<Parameter> parameters_;
};

// For a block that owns rows: runs `body` for the rows that see a key, and
// again if some are blind. `active` marks those whose turn it is.
std::string InEachPass(std::string_view body);

// Begins a turn of a loop over `met`, or leaves it out if no pair counts.
// Declares the tile's `counts`, `scores` and `slopes`. In `condition`, which
// says whether the pair (i, j) counts, `hidden` is what its bias says.
std::string ScoreTile(AttentionText::Side own, std::string_view condition);

// That condition inside InEachPass.
inline constexpr char kCountsInPass[] = "active[i] && (blind[i] || !hidden)";

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_SHAPES_ATTENTION_TEXT_H_

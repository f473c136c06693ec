// The axes that pass through each op, and so the ways in which it can run over
// slices. The table is exhaustive: a primitive without a row fails to compile.

#ifndef SLUICE_BACKENDS_LOWERING_SPLIT_DIMENSIONS_H_
#define SLUICE_BACKENDS_LOWERING_SPLIT_DIMENSIONS_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "sluice/backends/lowering/graph/flat_program.h"

namespace sluice::lowering {

// The positions [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  Range Within(int64_t extent) const {
    return {std::clamp<int64_t>(begin, 0, extent),
            std::clamp<int64_t>(end, 0, extent)};
  }
  bool operator==(const Range&) const = default;
};

// What each position of a dimension touches of one tensor.
struct Reach {
  static constexpr int kWhole = -1;

  int axis = kWhole;
  int64_t stride = 1;
  int64_t offset = 0;
  int64_t width = stride;

  bool is_whole() const { return axis == kWhole; }
  // It may stick out of the tensor, into padding.
  Range Of(Range positions) const {
    return {positions.begin * stride + offset,
            (positions.end - 1) * stride + offset + width};
  }
};

struct SlicedBody;

// One of the loops that an op would be written with.
struct Dimension {
  int64_t extent = 0;
  absl::InlinedVector<Reach, 3> operands;
  // These have no offset and never overlap. Where one is whole, each slice
  // gives a partial result, and `combiner` joins them. With kReplace, each
  // instead changes what the last left, starting from the first operand.
  absl::InlinedVector<Reach, 1> results;
  Combiner combiner = Combiner::kSum;
  // Of a branch or a loop, by body. Its whole results, such as a counter, are
  // the same in every slice.
  std::shared_ptr<const std::vector<SlicedBody>> bodies;

  bool combines() const {
    return bodies == nullptr && std::ranges::any_of(results, &Reach::is_whole);
  }
};

// What a dimension of a branch or a loop touches in one body.
struct SlicedBody {
  absl::flat_hash_map<ValueId, int> axes;  // Of values that are never whole.
  absl::flat_hash_map<int32_t, Dimension> dimensions;  // By op.
};

// Those with an extent above 1. No axis of a tensor is in two.
std::vector<Dimension> DimensionsOf(const FlatGraph& graph, const FlatOp& op);

// Those in which a slice reads and gives just its own share of each tensor that
// has the axis.
std::vector<Dimension> PassingDimensionsOf(const FlatGraph& graph,
                                           const FlatOp& op);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_SPLIT_DIMENSIONS_H_

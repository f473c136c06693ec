// Tensors whose extents follow a length that is known only at run time.
//
// Each such axis has room for the longest, and the rest of it is padding. An op
// that would see the padding first has it set to what changes nothing.

#ifndef SLUICE_TRANSFORMS_CACHES_PADDING_H_
#define SLUICE_TRANSFORMS_CACHES_PADDING_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ops/ops.h"
#include "sluice/transforms/caches/samples.h"

namespace sluice::transforms {

struct Padded {
  Tensor tensor;
  Lines extents;
  std::optional<double> fill;  // What the padding holds, if that is known.

  bool varies() const { return AnyVaries(extents); }
};

// Writes ops on such tensors. `extents` are those of a result.
class Padder {
 public:
  // `length` is an i64, of at most `longest`. An axis of about that length gets
  // room for `capacity`.
  Padder(const Builder& builder, Tensor length, int64_t longest,
         int64_t capacity)
      : builder_(builder),
        length_(std::move(length)),
        longest_(longest),
        capacity_(capacity) {}

  // An i64 with the line's value at run time.
  Tensor ValueOf(Line line);
  Shape RoomFor(const Lines& extents) const;

  // x with `fill` in the padding along `axes`.
  Tensor Filled(const Padded& x, const std::vector<int64_t>& axes, double fill);

  absl::StatusOr<Tensor> Reshape(const Padded& x, const Lines& extents);
  Tensor Slice(const Padded& x, const Lines& starts,
               const std::vector<int64_t>& steps, const Lines& extents);
  Tensor Concat(const std::vector<Padded>& pieces, int64_t axis,
                const Lines& extents);
  Tensor Gather(const Padded& x, const Tensor& indices, int64_t axis);
  Tensor Scatter(const Padded& x, const Tensor& indices, const Padded& updates,
                 int64_t axis, Combiner combiner);

 private:
  int64_t RoomFor(Line extent) const;
  // The positions along one axis of a tensor of this rank.
  Tensor Positions(Line extent, int64_t axis, int64_t rank);
  // False in the padding along any of `axes`. Inert if none of them has any.
  Tensor IsInside(const Lines& extents, const std::vector<int64_t>& axes);
  Tensor Wrapped(const Tensor& indices, Line extent);

  Builder builder_;
  Tensor length_;
  int64_t longest_;
  int64_t capacity_;
};

std::vector<int64_t> AllAxes(const Lines& extents);

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_CACHES_PADDING_H_

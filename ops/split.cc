// Split, by integers or by Dims. Dims are bound last, so that a refused split
// binds nothing.

#include <algorithm>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/statusor.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/limits.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/movement.h"

namespace sluice {
namespace {

using internal::IndexOf;
using internal::Ints;
using internal::Named;
using internal::Unnamed;

absl::Status WrongTotal(absl::int128 total, int64_t extent) {
  return InvalidArgument("the sizes add up to ", total,
                         ", but the axis has extent ", extent);
}

absl::StatusOr<Ints> PieceSizes(int64_t size, int64_t extent) {
  if (size < 1) return InvalidArgument("the size must be positive, not ", size);
  if (extent / size > kMaxInlinedOps) {
    return InvalidArgument(extent / size, " pieces are above the limit of ",
                           kMaxInlinedOps, " ops");
  }
  Ints sizes(extent / size, size);
  if (extent % size != 0 || extent == 0) sizes.push_back(extent % size);
  return sizes;
}

absl::StatusOr<Ints> PieceSizes(const Ints& sizes, int64_t extent) {
  absl::int128 total = 0;
  for (int64_t size : sizes) {
    if (size < 0) return InvalidArgument("a size is negative: ", size);
    total += size;
  }
  if (total != extent) return WrongTotal(total, extent);
  return sizes;
}

absl::StatusOr<Ints> PieceSizes(const std::vector<Dim>& dims, int64_t extent) {
  Ints sizes(dims.size());
  absl::int128 bound = 0;
  int64_t unbound_count = 0;
  for (int i = 0; i < dims.size(); ++i) {
    if (dims[i].is_bound()) {
      SLUICE_ASSIGN_OR_RETURN(sizes[i], dims[i].size());
      bound += sizes[i];
    } else {
      ++unbound_count;
    }
  }
  if (bound > extent || (bound < extent && unbound_count == 0)) {
    return WrongTotal(bound, extent);
  }
  if (unbound_count == 0) return sizes;

  int64_t left = extent - static_cast<int64_t>(bound);
  const int64_t share = (left + unbound_count - 1) / unbound_count;
  for (int i = 0; i < dims.size(); ++i) {
    if (dims[i].is_bound()) continue;
    sizes[i] = std::min(share, left);
    left -= sizes[i];
    if (sizes[i] == share) continue;
    if (const int64_t first = sizes[IndexOf(dims, dims[i])];
        first != sizes[i]) {
      return InvalidArgument("Dim ", Quoted(dims[i].label()),
                             " would have size ", first, " and also size ",
                             sizes[i]);
    }
  }
  return sizes;
}

// Gives `dim` to axis `axis` of a piece whose other named axes are `dims`.
absl::StatusOr<Tensor> NamePiece(const Tensor& piece, std::vector<Dim> dims,
                                 int64_t axis, const Dim& dim) {
  if (const int64_t held = IndexOf(dims, dim); held >= 0 && held != axis) {
    return InvalidArgument("Dim ", Quoted(dim.label()),
                           " already names another axis");
  }
  if (axis < dims.size()) {
    dims[axis] = dim;
    return Named(piece, dims);
  }
  Ints permutation = internal::Consecutive(0, piece.rank());
  std::rotate(permutation.begin() + std::ssize(dims),
              permutation.begin() + axis, permutation.begin() + axis + 1);
  dims.push_back(dim);
  return Named(internal::Transposed(piece, permutation), dims);
}

absl::StatusOr<std::vector<Tensor>> Pieces(const Tensor& x,
                                           const SplitSizes& request,
                                           const Axis& along) {
  const auto* dims = std::get_if<std::vector<Dim>>(&request.value);
  if (dims == nullptr && std::holds_alternative<Dim>(along.value)) {
    return InvalidArgument("a named axis needs Dim sizes, not integers");
  }
  SLUICE_ASSIGN_OR_RETURN(const int64_t axis, internal::UnnamedAxis(x, along));
  const Tensor whole = Unnamed(x);
  SLUICE_RETURN_IF_ERROR(whole.status());
  auto resolve = [&](const auto& sizes) {
    return PieceSizes(sizes, whole.shape()[axis]);
  };
  SLUICE_ASSIGN_OR_RETURN(const Ints sizes, std::visit(resolve, request.value));

  std::vector<Tensor> pieces;
  int64_t start = 0;
  for (int i = 0; i < sizes.size(); start += sizes[i++]) {
    Tensor piece = Slice(whole, axis, {start, start + sizes[i]});
    SLUICE_RETURN_IF_ERROR(piece.status());
    SLUICE_ASSIGN_OR_RETURN(
        piece, dims == nullptr ? Named(piece, x.dims())
                               : NamePiece(piece, x.dims(), axis, (*dims)[i]));
    SLUICE_RETURN_IF_ERROR(piece.status());
    pieces.push_back(piece);
  }
  for (int i = 0; dims != nullptr && i < sizes.size(); ++i) {
    SLUICE_RETURN_IF_ERROR((*dims)[i].Bind(sizes[i]));
  }
  return pieces;
}

// As many pieces as the caller may be counting on.
size_t ExpectedCount(const SplitSizes& request) {
  if (const auto* sizes = std::get_if<Ints>(&request.value)) {
    return sizes->size();
  }
  const auto* dims = std::get_if<std::vector<Dim>>(&request.value);
  return dims != nullptr ? dims->size() : 1;
}

}  // namespace

std::vector<Tensor> Split(const Operand& x, const SplitSizes& sizes,
                          const Axis& axis) {
  std::vector<Tensor> pieces;
  const Tensor source =
      internal::Compose("Split", {x}, [&](const Tensor& x) -> internal::Result {
        SLUICE_ASSIGN_OR_RETURN(pieces, Pieces(x, sizes, axis));
        return x;
      });
  if (!source.ok()) pieces.assign(ExpectedCount(sizes), source);
  return pieces;
}

std::vector<Tensor> Tensor::Split(const SplitSizes& sizes, const Axis& axis,
                                  Location where) const {
  return sluice::Split({*this, where}, sizes, axis);
}

}  // namespace sluice

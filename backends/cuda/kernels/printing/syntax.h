// Pieces of CUDA C: types, literals and index arithmetic.
//
// The coordinate along axis 2 is called `c2`. A coordinate or an offset has 32
// bits exactly when the extents prove that it fits.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_SYNTAX_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_SYNTAX_H_

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/tensor_type.h"

namespace sluice::cuda {

inline constexpr int kNoAxis = -1;

struct Blank {
  Blank(std::string_view name, const absl::AlphaNum& value)
      : name(name), value(value.Piece()) {}

  std::string_view name;
  std::string value;
};

// Fill("x + $step", {{"$step", 4}}) is "x + 4".
std::string Fill(std::string_view text, std::initializer_list<Blank> blanks);

// How `dtype` is held in memory, and in a register.
std::string_view StorageName(DType dtype);
std::string_view RegisterName(DType dtype);

// The value of RegisterType(dtype) whose bytes are the low end of `bits`.
std::string Literal(DType dtype, uint64_t bits);

// Declares the coordinates of the axes in [begin, end) from their row-major
// number `linear`. Along `pack_axis` that counts packs of `width` elements.
std::string Unravel(Sizes& sizes, std::string_view linear, const Shape& extents,
                    int begin, int end, int pack_axis = kNoAxis, int width = 1);

// Declares one coordinate.
std::string Coordinate(const Shape& extents, int axis, std::string_view value);

// The sum of each coordinate times its stride, for lane `k` of `lane_axis`.
std::string Offset(Sizes& sizes, const Shape& extents,
                   const lowering::Strides& strides, int lane_axis = kNoAxis);

// Declares `name` as `value`, and `flag` as whether that is below `count`. If
// not, `name` is the last valid value: idle threads then load without a branch,
// and only their stores need a guard. Values come in runs of `stride`.
std::string Clamped(Sizes& sizes, std::string_view name, std::string_view flag,
                    std::string_view value, int64_t count, int64_t stride);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_PRINTING_SYNTAX_H_

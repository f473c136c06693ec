// The primitive ops, other than control flow. Everything else is a function
// over these. Axes count from 0 and are never negative here; ir/primitive.h
// describes the members that all primitives share.

#ifndef SLUICE_OPS_PRIMITIVES_PRIMITIVES_H_
#define SLUICE_OPS_PRIMITIVES_PRIMITIVES_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/tensor_type.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::prim {

using Ints = std::vector<int64_t>;
using Inferred = absl::StatusOr<TensorType>;

// Operands of one dtype, broadcast against each other.
struct Elementwise {
  static constexpr std::string_view kName = "Elementwise";
  ScalarFunction function = ScalarFunction::kNeg;

  static void Fields(auto& self, auto field) {
    field("function", self.function);
  }
  std::string_view Label() const { return NameOf(function); }
  Inferred Infer(TypeSpan operands) const;
};

// Converts as ConvertElement does.
struct Cast {
  static constexpr std::string_view kName = "Cast";
  DType dtype = kF32;

  static void Fields(auto& self, auto field) { field("dtype", self.dtype); }
  Inferred Infer(const TensorType& x) const;
};

// `value`, broadcast to the shape of `target`. Meant to work in place.
struct Assign {
  static constexpr std::string_view kName = "Assign";

  static void Fields(auto& /*self*/, auto /*field*/) {}
  Inferred Infer(const TensorType& target, const TensorType& value) const;
};

// Each element is its own coordinate along `axis`, cast from i64.
struct Iota {
  static constexpr std::string_view kName = "Iota";
  DType dtype = kI32;
  Shape shape;
  int64_t axis = 0;

  static void Fields(auto& self, auto field) {
    field("dtype", self.dtype);
    field("shape", self.shape);
    field("axis", self.axis);
  }
  Inferred Infer() const;
};

struct Broadcast {
  static constexpr std::string_view kName = "Broadcast";
  Shape shape;

  static void Fields(auto& self, auto field) { field("shape", self.shape); }
  Inferred Infer(const TensorType& x) const;
};

struct Reshape {
  static constexpr std::string_view kName = "Reshape";
  Shape shape;

  static void Fields(auto& self, auto field) { field("shape", self.shape); }
  Inferred Infer(const TensorType& x) const;
};

// Axis i of the result is axis permutation[i] of the operand.
struct Transpose {
  static constexpr std::string_view kName = "Transpose";
  Ints permutation;

  static void Fields(auto& self, auto field) {
    field("permutation", self.permutation);
  }
  Inferred Infer(const TensorType& x) const;
};

// Along each axis, `sizes` elements from `starts`, `steps` apart. A step may be
// negative.
struct Slice {
  static constexpr std::string_view kName = "Slice";
  Ints starts;
  Ints sizes;
  Ints steps;

  static void Fields(auto& self, auto field) {
    field("starts", self.starts);
    field("sizes", self.sizes);
    field("steps", self.steps);
  }
  Inferred Infer(const TensorType& x) const;
};

// Puts a rank-0 `value` before, after and between the elements of each axis.
struct Pad {
  static constexpr std::string_view kName = "Pad";
  Ints low;
  Ints high;
  Ints interior;

  static void Fields(auto& self, auto field) {
    field("low", self.low);
    field("high", self.high);
    field("interior", self.interior);
  }
  Inferred Infer(const TensorType& x, const TensorType& value) const;
};

struct Concat {
  static constexpr std::string_view kName = "Concat";
  int64_t axis = 0;

  static void Fields(auto& self, auto field) { field("axis", self.axis); }
  Inferred Infer(TypeSpan operands) const;
};

// Operands: x, then a one-element integer start for each of `axes`. Starts are
// clamped so that the slice lies inside x.
struct DynamicSlice {
  static constexpr std::string_view kName = "DynamicSlice";
  Ints axes;
  Ints sizes;

  static void Fields(auto& self, auto field) {
    field("axes", self.axes);
    field("sizes", self.sizes);
  }
  Inferred Infer(TypeSpan operands) const;
};

// x with one slice replaced. Operands: x, the new slice, then starts as for
// DynamicSlice. The slice spans the whole of the other axes.
struct DynamicUpdate {
  static constexpr std::string_view kName = "DynamicUpdate";
  Ints axes;

  static void Fields(auto& self, auto field) { field("axes", self.axes); }
  Inferred Infer(TypeSpan operands) const;
};

// result[i, j, k] = x[i, indices[i, j, k], k] for axis 1. The operands have one
// rank and broadcast along the other axes. A negative index counts from the
// end, and one still out of range is clamped.
struct Gather {
  static constexpr std::string_view kName = "Gather";
  int64_t axis = 0;

  static void Fields(auto& self, auto field) { field("axis", self.axis); }
  Inferred Infer(const TensorType& x, const TensorType& indices) const;
};

// x with updates[i, j, k] combined into x[i, indices[i, j, k], k] for axis 1,
// in order of j and rounding each time. The operands have one rank, indices
// broadcasts to updates, and updates is no larger than x along the other axes.
// A negative index counts from the end, and one still out of range is dropped.
struct Scatter {
  static constexpr std::string_view kName = "Scatter";
  int64_t axis = 0;
  Combiner combiner = Combiner::kReplace;

  static void Fields(auto& self, auto field) {
    field("axis", self.axis);
    field("combiner", self.combiner);
  }
  Inferred Infer(const TensorType& x, const TensorType& indices,
                 const TensorType& updates) const;
};

// With keep_dims, the reduced axes stay, with extent 1.
struct Reduce {
  static constexpr std::string_view kName = "Reduce";
  Combiner combiner = Combiner::kSum;
  Ints axes;
  bool keep_dims = false;

  static void Fields(auto& self, auto field) {
    field("combiner", self.combiner);
    field("axes", self.axes);
    field("keep_dims", self.keep_dims);
  }
  std::string_view Label() const;
  Inferred Infer(const TensorType& x) const;
};

// Combines each element with all before it along `axis`, or all after it.
struct Scan {
  static constexpr std::string_view kName = "Scan";
  Combiner combiner = Combiner::kSum;
  int64_t axis = 0;
  bool reverse = false;

  static void Fields(auto& self, auto field) {
    field("combiner", self.combiner);
    field("axis", self.axis);
    field("reverse", self.reverse);
  }
  Inferred Infer(const TensorType& x) const;
};

// The i64 positions along `axis` of its `count` lowest elements, or highest, in
// order. Equal ones keep their order, and NaN is above all numbers.
struct ArgSort {
  static constexpr std::string_view kName = "ArgSort";
  int64_t axis = 0;
  int64_t count = 0;
  bool descending = false;

  static void Fields(auto& self, auto field) {
    field("axis", self.axis);
    field("count", self.count);
    field("descending", self.descending);
  }
  Inferred Infer(const TensorType& x) const;
};

// A matrix of floats from blocks of small integers. Operands: the codes, u8
// [rows, blocks, bytes], the float scales [rows, blocks], and perhaps u8 zeros
// of that shape. Each byte holds 8 / bits codes, the first in its lowest bits.
// An element of the result, [rows, all the codes of a row], is (code - zero) *
// scale, computed in at least f32. The zero is 2^(bits - 1) by default.
struct Dequantize {
  static constexpr std::string_view kName = "Dequantize";
  int64_t bits = 4;  // 2, 4 or 8.
  DType dtype = kF32;

  static void Fields(auto& self, auto field) {
    field("bits", self.bits);
    field("dtype", self.dtype);
  }
  Inferred Infer(TypeSpan operands) const;
};

// [..., M, K] by [..., K, N]. The leading axes broadcast. Here and in Conv, f16
// and bf16 multiply and accumulate in f32.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";

  static void Fields(auto& /*self*/, auto /*field*/) {}
  Inferred Infer(const TensorType& a, const TensorType& b) const;
};

// How a window slides over the one to three spatial axes of [N, C, spatial...].
struct Sliding {
  Ints strides;
  Ints pad_low;
  Ints pad_high;
  Ints dilations;

  static void Fields(auto& self, auto field) {
    field("strides", self.strides);
    field("pad_low", self.pad_low);
    field("pad_high", self.pad_high);
    field("dilations", self.dilations);
  }
  bool operator==(const Sliding&) const = default;
};

// Cross-correlates [N, C, spatial...], padded with zeros, with weights
// [O, C / groups, window...].
struct Conv {
  static constexpr std::string_view kName = "Conv";
  Sliding sliding;
  int64_t groups = 1;

  static void Fields(auto& self, auto field) {
    Sliding::Fields(self.sliding, field);
    field("groups", self.groups);
  }
  Inferred Infer(const TensorType& x, const TensorType& weights) const;
};

// Combines each window of [N, C, spatial...]. Padding counts for nothing.
struct Pool {
  static constexpr std::string_view kName = "Pool";
  Combiner combiner = Combiner::kMax;
  Ints window;
  Sliding sliding;

  static void Fields(auto& self, auto field) {
    field("combiner", self.combiner);
    field("window", self.window);
    Sliding::Fields(self.sliding, field);
  }
  Inferred Infer(const TensorType& x) const;
};

// Runs the user's kernel of this name once for each coordinate of `extents`. It
// has no outputs: it updates the operands in the slots `writes`.
struct Launch {
  static constexpr std::string_view kName = "Launch";
  std::string kernel;
  Ints extents;
  Ints writes;
  int64_t max_blocks = 0;  // CUDA only; 0 for no cap.
  int64_t block_size = 256;

  static void Fields(auto& self, auto field) {
    field("kernel", self.kernel);
    field("extents", self.extents);
    field("writes", self.writes);
    field("max_blocks", self.max_blocks);
    field("block_size", self.block_size);
  }
  absl::StatusOr<std::vector<TensorType>> Infer(TypeSpan operands,
                                                const Program& program) const;
  std::vector<int32_t> ByRefSlots(const Program& program) const;
};

}  // namespace sluice::prim

#endif  // SLUICE_OPS_PRIMITIVES_PRIMITIVES_H_

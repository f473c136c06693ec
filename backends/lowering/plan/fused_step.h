// A scalar expression over strided operands, with optional row reductions.
//
// The step ranges over `extents`. The last `reduced_rank` axes make up a row,
// and the others number the rows. An instruction's value is per row if it is
// the same along a row: a kReduce, and whatever depends on no reduced
// coordinate. So softmax is one step: a row maximum, a row sum that uses it,
// and a per-element result that uses both.
//
// Invariants:
// - No extent is 0 or 1, and the rank may be 0.
// - Axes that every operand could merge are merged. Among the kept axes, and
//   among the reduced ones, the most contiguous in memory comes last.
// - A step has reduced axes exactly if it has a kReduce, which always combines
//   a whole row.
// - Every instruction is used, and none is repeated.
// - Offsets, run-time ones included, stay inside their tensor.
// - A store overlaps a load only if both have the same address and strides, and
//   the load has no run-time offset. So an element may be written as soon as
//   its row's reductions and all of its own results are known.
// - A step with several stores has no reduced axes and no store offset. Its
//   stores have the same strides, and do not overlap.

#ifndef SLUICE_BACKENDS_LOWERING_PLAN_FUSED_STEP_H_
#define SLUICE_BACKENDS_LOWERING_PLAN_FUSED_STEP_H_

#include <array>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/tensor_type.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::lowering {

// The dtype in which a value is held and computed: bool, i32, u32, i64, u64,
// f32 or f64.
constexpr DType RegisterType(DType dtype) {
  if (dtype == kI8 || dtype == kI16) return kI32;
  if (dtype == kU8 || dtype == kU16) return kU32;
  return dtype == kF16 || dtype == kBF16 ? kF32 : dtype;
}

// Memory that a step reads or writes, with one stride for each of its axes.
struct Operand {
  Address address;
  DType dtype = kF32;
  Strides strides;

  bool operator==(const Operand&) const = default;
};

// Where a step puts one of its results. The strides are 0 along all reduced
// axes (one element a row) or along no axis.
struct Store : Operand {
  int32_t value = 0;  // An instruction, whose value is exact in `dtype`.

  bool operator==(const Store&) const = default;
};

// Its value has RegisterType(dtype). Only kLoad and kCast have other dtypes
// than register types.
struct Instruction {
  enum class Kind : uint8_t {
    // An element of loads[index]. An argument, which is an i64, moves it that
    // many elements further on.
    kLoad,
    // `bits` holds the value's bytes in its low end.
    kConstant,
    // The i64 sum of each coordinate times its weight in index_weights[index].
    kIndex,
    // `function` of its arguments. `dtype` is that of the result.
    kScalar,
    // Its argument converted to `dtype` as ConvertElement does, then widened.
    kCast,
    // Its argument, combined over the row.
    kReduce,
  };
  static constexpr int32_t kNone = -1;

  Kind kind = Kind::kConstant;
  DType dtype = kF32;
  // Earlier instructions.
  std::array<int32_t, 3> arguments = {kNone, kNone, kNone};
  ScalarFunction function = ScalarFunction::kNeg;
  Combiner combiner = Combiner::kSum;
  int32_t index = 0;
  uint64_t bits = 0;

  bool operator==(const Instruction&) const = default;
};

struct FusedStep {
  Shape extents;
  int reduced_rank = 0;
  absl::InlinedVector<Operand, 3> loads;
  std::vector<Strides> index_weights;
  absl::InlinedVector<Instruction, 5> code;
  absl::InlinedVector<Store, 1> stores;  // The result computed last is last.
  // If set, an i64 instruction that depends on no coordinate and no kReduce: a
  // run-time offset of the store, in elements.
  int32_t store_offset = Instruction::kNone;

  // The last store, which most often is the only one.
  const Store& store() const { return stores.back(); }
  int rank() const { return static_cast<int>(extents.size()); }
  int kept_rank() const { return rank() - reduced_rank; }
  int64_t row_count() const;
  int64_t row_length() const;  // 1 without reduced axes.
  bool stores_per_row() const;

  bool operator==(const FusedStep&) const = default;
};

// By instruction: a mask with bit i set if the value may vary along axis i.
std::vector<uint64_t> VaryingAxes(const FusedStep& step);

// The bytes of what combining nothing gives, in RegisterType(dtype).
uint64_t IdentityBits(Combiner combiner, DType dtype);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_PLAN_FUSED_STEP_H_

#include "sluice/backends/cpu/fused/tile_program.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "sluice/backends/cpu/fused/assembler.h"
#include "sluice/backends/cpu/loops/scalar_loops.h"
#include "sluice/backends/cpu/loops/vector_loops.h"

namespace sluice::cpu {
namespace {

using lowering::FusedStep;
using lowering::Instruction;
using lowering::RegisterType;
using lowering::Strides;
using Kind = Instruction::Kind;
using Values = absl::InlinedVector<TileValue, 3>;

// Guesses of the time for one element.
constexpr double kCheapNs = 0.08;
constexpr double kPolynomialNs = 0.5;
constexpr double kScalarNs = 4;

// An f32 sum of more tiles than this accumulates in f64.
constexpr int64_t kLongSum = 32;

TileOp FunctionOp(ScalarFunction function, const TileValue& out, Values in) {
  const DType dtype = in.back().dtype;
  TileOp op = {.vector = simd::FunctionLoop(function, dtype),
               .strided = scalar::FunctionLoop(function, dtype),
               .out = out,
               .in = std::move(in),
               .function = function};
  for (const TileValue& value : op.in) op.form = op.form | value.form;
  op.element_ns = op.vector != nullptr ? kCheapNs : kScalarNs;
  if (simd::Approximates(function, dtype)) {
    // One operand must give one result, whatever the shape around it.
    op.strided = nullptr;
    op.element_ns = kPolynomialNs;
  }
  return op;
}

class Compiler {
 public:
  Compiler(const FusedStep& step, const Tiling& tiling)
      : step_(step),
        tiling_(tiling),
        varying_(lowering::VaryingAxes(step)),
        depth_(step.code.size()),
        values_(step.code.size()),
        reduced_(FormOf(~uint64_t{0} << step.kept_rank())),
        store_slot_(kFirstOperandSlot + static_cast<int>(step.loads.size())),
        index_slot_(store_slot_ + static_cast<int>(step.stores.size())) {
    program_.slot_count =
        index_slot_ + static_cast<int>(step.index_weights.size());
    code_.whole_columns =
        step.rank() == 0 || step.extents[tiling.column_axis] == tiling.columns;
    for (int i = 0; i < step.code.size(); ++i) {
      for (const int32_t argument : step.code[i].arguments) {
        if (argument == Instruction::kNone) continue;
        depth_[i] = std::max(depth_[i], depth_[argument]);
        result_is_read_ |= argument == result_;
      }
      depth_[i] += step.code[i].kind == Kind::kReduce;
    }
    result_is_read_ |=
        step.store_offset == result_ ||
        std::ranges::count(step.stores, result_, &lowering::Store::value) > 1;
  }

  TileProgram Compile() && {
    AddPart([&](int i) { return IsUniform(i); });
    if (tiling_.reduced_tiles == 1) {
      AddPart([&](int i) { return !IsUniform(i); });
    } else {
      AddPasses();
    }
    StoreResults();
    Assemble(code_, tiling_, program_);
    return std::move(program_);
  }

 private:
  // Whether it is the same in every tile.
  bool IsUniform(int i) const {
    const bool columns_repeat = code_.whole_columns && tiling_.kept_tiles > 1 &&
                                tiling_.reduced_tiles == 1;
    const uint64_t repeating =
        columns_repeat ? uint64_t{1} << tiling_.column_axis : 0;
    return (varying_[i] & ~repeating) == 0 && depth_[i] == 0;
  }
  bool IsPerElement(int i) const {
    return varying_[i] >> step_.kept_rank() != 0;
  }

  Form FormOf(uint64_t axes) const {
    const auto has = [&](int axis) { return axis >= 0 && (axes >> axis & 1); };
    return {has(tiling_.row_axis), has(tiling_.column_axis)};
  }

  // Stages.

  void AddPart(auto includes) {
    code_.parts.emplace_back();
    for (int i = 0; i < step_.code.size(); ++i) {
      if (includes(i)) values_[i] = Evaluate(i);
    }
  }

  // Recomputes the per-element values that `roots` need.
  void AddSweep(const std::vector<int32_t>& roots) {
    std::vector<bool> needed(step_.code.size());
    for (const int32_t root : roots) needed[root] = true;
    for (int i = static_cast<int>(needed.size()) - 1; i >= 0; --i) {
      if (!needed[i] || !IsPerElement(i)) continue;
      for (const int32_t argument : step_.code[i].arguments) {
        if (argument != Instruction::kNone) needed[argument] = true;
      }
    }
    AddPart([&](int i) { return needed[i] && IsPerElement(i); });
  }

  // One sweep over the row for each depth of reductions, and one to store.
  void AddPasses() {
    for (int depth = 0;; ++depth) {
      AddPart([&](int i) {
        return depth_[i] == depth && !IsUniform(i) && !IsPerElement(i);
      });
      std::vector<int32_t> reductions;
      std::vector<int32_t> operands;
      for (int i = 0; i < step_.code.size(); ++i) {
        if (step_.code[i].kind != Kind::kReduce || depth_[i] != depth + 1) {
          continue;
        }
        reductions.push_back(i);
        operands.push_back(step_.code[i].arguments[0]);
        values_[i] = StartAccumulator(i);
      }
      if (reductions.empty()) break;
      AddSweep(operands);
      for (const int32_t i : reductions) Accumulate(i);
    }
    if (!step_.stores_per_row()) AddSweep({result_});
  }

  // Values.

  TileValue NewRegister(DType dtype, Form form) {
    const int64_t size = ByteSize(dtype);
    const int64_t row_bytes = size * (form.by_column ? tiling_.columns : 1);
    const int64_t number = std::ssize(code_.register_bytes);
    code_.register_bytes.push_back(row_bytes *
                                   (form.by_row ? tiling_.rows : 1));
    return {dtype,
            form,
            {kRegisterSlot, number, form.by_row ? row_bytes : 0,
             form.by_column ? size : 0}};
  }

  TileValue Constant(DType dtype, uint64_t bits) {
    const int64_t offset = 8 * std::ssize(program_.constants);
    program_.constants.push_back(bits);
    return {dtype, {}, {kConstantSlot, offset}};
  }

  TileValue Identity(Combiner combiner, DType dtype) {
    return Constant(dtype, lowering::IdentityBits(combiner, dtype));
  }

  TileValue Strided(int32_t slot, DType dtype, const Strides& strides,
                    int64_t unit) const {
    const auto along = [&](int axis) {
      return axis < 0 ? 0 : strides[axis] * unit;
    };
    const Place place = {slot, 0, along(tiling_.row_axis),
                         along(tiling_.column_axis)};
    return {dtype, {place.row_stride != 0, place.column_stride != 0}, place};
  }

  TileValue InMemory(int32_t slot, const lowering::Operand& operand) const {
    return Strided(slot, operand.dtype, operand.strides,
                   ByteSize(operand.dtype));
  }

  // Operations. Each returns its result.

  TileValue Emit(TileOp op) {
    return code_.parts.back().emplace_back(std::move(op)).out;
  }

  TileValue Copy(const TileValue& to, const TileValue& from) {
    const int64_t size = ByteSize(to.dtype);
    const Loop transpose = simd::TransposeLoop(size);
    return Emit({simd::CopyLoop(size),
                 transpose != nullptr ? transpose : scalar::CopyLoop(size),
                 to.form,
                 to,
                 {from},
                 kCheapNs});
  }

  TileValue Cast(const TileValue& x, DType dtype) {
    if (x.dtype == dtype) return x;
    return Emit({simd::CastLoop(x.dtype, dtype),
                 scalar::CastLoop(x.dtype, dtype),
                 x.form,
                 NewRegister(dtype, x.form),
                 {x},
                 kCheapNs});
  }

  // `x` moved by `offset`, which is the same all over the tile.
  TileOp RebaseOp(TileValue& x, const TileValue& offset) {
    const TileValue before = {x.dtype, {}, {x.place.slot}};
    x.place.slot = program_.slot_count++;
    return {.strided = &scalar::Rebase,
            .out = {x.dtype, {}, {x.place.slot, 0, 0, ByteSize(x.dtype)}},
            .in = {before, offset}};
  }

  TileValue Load(const Instruction& load) {
    TileValue x =
        InMemory(kFirstOperandSlot + load.index, step_.loads[load.index]);
    if (load.arguments[0] != Instruction::kNone) {
      const TileValue& offset = values_[load.arguments[0]];
      if (offset.form != Form{}) {
        const Form form = x.form | offset.form;
        const Loop gather = simd::GatherLoop(ByteSize(x.dtype));
        return Emit({.strided = gather != nullptr
                                    ? gather
                                    : scalar::GatherLoop(ByteSize(x.dtype)),
                     .form = form,
                     .out = NewRegister(x.dtype, form),
                     .in = {x, offset}});
      }
      Emit(RebaseOp(x, offset));
    }
    return x.adjacent() ? x : Copy(NewRegister(x.dtype, x.form), x);
  }

  TileValue Index(int32_t index) {
    const TileValue sum =
        Strided(index_slot_ + index, kI64, step_.index_weights[index], 1);
    return Emit({.strided = &scalar::Addresses,
                 .form = sum.form,
                 .out = NewRegister(kI64, sum.form),
                 .in = {sum}});
  }

  TileValue Apply(const Instruction& instruction) {
    Values in;
    for (const int32_t argument : instruction.arguments) {
      if (argument != Instruction::kNone) in.push_back(values_[argument]);
    }
    TileOp op = FunctionOp(instruction.function, {}, std::move(in));
    op.out = NewRegister(instruction.dtype, op.form);
    return Emit(std::move(op));
  }

  // Combines `x`, over all of the tile, along the axes that `form` lacks.
  TileValue Fold(Combiner combiner, const TileValue& x, Form form) {
    if (x.form == form) return x;
    const TileValue out = NewRegister(x.dtype, form);
    const TileValue identity = Identity(combiner, x.dtype);
    TileOp accumulate = FunctionOp(simd::FunctionOf(combiner), out, {out, x});
    // Whether a loop's columns all go to one element.
    if (!form.by_column && (x.form.by_column || !form.by_row)) {
      if (const Loop fold = simd::FoldLoop(combiner, x.dtype)) {
        return Emit({fold, nullptr, x.form, out, {x, identity}, kCheapNs});
      }
      accumulate.vector = nullptr;
    } else if (form.by_column && tiling_.columns >= kFewColumns) {
      if (const Loop fold = simd::ColumnFoldLoop(combiner, x.dtype)) {
        return Emit({fold, nullptr, x.form, out, {x, identity}, kCheapNs});
      }
    }
    Copy(out, identity);
    return Emit(std::move(accumulate));
  }

  // The reduction over the part of the row that is in the tile.
  TileValue ReduceTile(const Instruction& reduce) {
    TileValue x = values_[reduce.arguments[0]];
    if (const Form all = x.form | reduced_; all != x.form) {
      x = Copy(NewRegister(x.dtype, all), x);
    }
    if (reduced_.by_column)
      x = Fold(reduce.combiner, x, {x.form.by_row, false});
    if (reduced_.by_row)
      x = Fold(reduce.combiner, x, {false, x.form.by_column});
    return x;
  }

  TileValue StartAccumulator(int i) {
    const Instruction& reduce = step_.code[i];
    const bool widens = reduce.dtype == kF32 &&
                        reduce.combiner == Combiner::kSum &&
                        tiling_.reduced_tiles > kLongSum;
    const DType dtype = widens ? kF64 : reduce.dtype;
    return Copy(NewRegister(dtype, FormOf(varying_[i])),
                Identity(reduce.combiner, dtype));
  }

  void Accumulate(int i) {
    const TileValue& total = values_[i];
    const ScalarFunction function = simd::FunctionOf(step_.code[i].combiner);
    const TileValue part = Cast(ReduceTile(step_.code[i]), total.dtype);
    Emit(FunctionOp(function, total, {total, part}));
    TileValue chunk = total;
    chunk.place.slot = kChunkSlot;
    chunk.place.offset = 0;
    code_.merge_chunk = FunctionOp(function, total, {total, chunk});
  }

  TileValue Compute(int i) {
    const Instruction& instruction = step_.code[i];
    switch (instruction.kind) {
      case Kind::kLoad:
        return Load(instruction);
      case Kind::kConstant:
        return Constant(instruction.dtype, instruction.bits);
      case Kind::kIndex:
        return Index(instruction.index);
      case Kind::kScalar:
        return Apply(instruction);
      case Kind::kCast:
        return Cast(values_[instruction.arguments[0]], instruction.dtype);
      case Kind::kReduce:
        break;
    }
    if (tiling_.reduced_tiles == 1) return ReduceTile(instruction);
    return Cast(values_[i], instruction.dtype);
  }

  TileValue Evaluate(int i) {
    const TileValue x = Compute(i);
    // A narrow value that is only stored need not be widened and narrowed.
    const bool only_stored = i == result_ && !result_is_read_ &&
                             x.dtype == step_.stores.back().dtype;
    return only_stored || IsOnlyDequantized(i) ? x
                                               : Cast(x, RegisterType(x.dtype));
  }

  // Such bytes become floats in one loop, and are never 32-bit integers.
  bool IsOnlyDequantized(int i) const {
    const Instruction& load = step_.code[i];
    return load.kind == Instruction::Kind::kLoad &&
           (load.dtype == kU8 || load.dtype == kI8) &&
           std::ranges::all_of(step_.code, [i](const Instruction& reader) {
             return std::ranges::count(reader.arguments, i) == 0 ||
                    (reader.kind == Instruction::Kind::kCast &&
                     reader.dtype == kF32);
           });
  }

  void StoreResults() {
    // A value that still lies in memory could be overwritten by another store.
    const int last = static_cast<int>(step_.stores.size()) - 1;
    Values further;
    for (int i = 0; i < last; ++i) {
      const TileValue x =
          Cast(values_[step_.stores[i].value], step_.stores[i].dtype);
      further.push_back(
          x.in_register() ? x : Copy(NewRegister(x.dtype, x.form), x));
    }
    Store(last, further);
    for (int i = 0; i < last; ++i) {
      Copy(InMemory(store_slot_ + i, step_.stores[i]), further[i]);
    }
  }

  // The `further` results must stay in their registers.
  void Store(int index, const Values& further) {
    const TileValue result = Cast(values_[result_], step_.stores[index].dtype);
    TileValue store = InMemory(store_slot_ + index, step_.stores[index]);
    std::vector<TileOp>& ops = code_.parts.back();
    if (step_.store_offset != Instruction::kNone) {
      ops.insert(ops.begin(), RebaseOp(store, values_[step_.store_offset]));
    }
    const auto is_result = [&](const TileValue& value) {
      return value.in_register() && value.place.offset == result.place.offset;
    };
    const bool last_op_can_store =
        result.in_register() && result.form == store.form && !ops.empty() &&
        is_result(ops.back().out) &&
        std::ranges::none_of(ops.back().in, is_result) &&
        std::ranges::none_of(further, is_result) &&
        (store.adjacent() || ops.back().strided != nullptr);
    if (last_op_can_store) {
      ops.back().out = store;
    } else {
      Copy(store, result);
    }
  }

  const FusedStep& step_;
  const Tiling& tiling_;
  // By instruction.
  std::vector<uint64_t> varying_;
  std::vector<int> depth_;  // The most reductions that it waits for in turn.
  std::vector<TileValue> values_;

  Form reduced_;  // Which of the tile's axes are reduced ones.
  int32_t store_slot_;
  int32_t index_slot_;
  const int32_t result_ = step_.stores.back().value;  // The one computed last.
  bool result_is_read_ = false;
  TileCode code_;
  TileProgram program_;
};

}  // namespace

TileProgram CompileTiles(const FusedStep& step, const Tiling& tiling) {
  return Compiler(step, tiling).Compile();
}

}  // namespace sluice::cpu

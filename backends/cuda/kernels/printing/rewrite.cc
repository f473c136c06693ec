#include "sluice/backends/cuda/kernels/printing/rewrite.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/log/check.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"

namespace sluice::cuda {
namespace {

using lowering::FusedStep;
using lowering::Instruction;
using lowering::Operand;
using lowering::Strides;

void ForEachStrides(FusedStep& step, absl::FunctionRef<void(Strides&)> edit) {
  for (Operand& load : step.loads) edit(load.strides);
  for (Strides& weights : step.index_weights) edit(weights);
  for (Operand& store : step.stores) edit(store.strides);
}

// Without the instructions and loads that the store does not need. With
// `reduce`, that instruction reduces the load `input` instead of its argument.
FusedStep Pruned(const FusedStep& step, int32_t reduce = Instruction::kNone,
                 const Operand& input = {}) {
  CHECK_EQ(step.stores.size(), 1);
  std::vector<bool> needed(step.code.size());
  needed[step.store().value] = true;
  if (step.store_offset != Instruction::kNone) needed[step.store_offset] = true;
  for (int32_t i = static_cast<int32_t>(needed.size()) - 1; i >= 0; --i) {
    if (!needed[i] || i == reduce) continue;
    for (int32_t argument : step.code[i].arguments) {
      if (argument != Instruction::kNone) needed[argument] = true;
    }
  }

  FusedStep pruned = step;
  pruned.code.clear();
  pruned.loads.clear();
  const auto append = [&](Instruction instruction, const Operand* load) {
    if (load != nullptr) {
      instruction.index = static_cast<int32_t>(pruned.loads.size());
      pruned.loads.push_back(*load);
    }
    pruned.code.push_back(instruction);
    return static_cast<int32_t>(pruned.code.size()) - 1;
  };
  std::vector<int32_t> moved(step.code.size(), Instruction::kNone);
  for (int32_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) continue;
    Instruction instruction = step.code[i];
    for (int32_t& argument : instruction.arguments) {
      if (argument != Instruction::kNone) argument = moved[argument];
    }
    if (i == reduce) {
      instruction.arguments[0] = append(
          {.kind = Instruction::Kind::kLoad, .dtype = input.dtype}, &input);
    }
    moved[i] = append(instruction, instruction.kind == Instruction::Kind::kLoad
                                       ? &step.loads[instruction.index]
                                       : nullptr);
  }
  pruned.stores[0].value = moved[step.store().value];
  if (step.store_offset != Instruction::kNone)
    pruned.store_offset = moved[step.store_offset];
  return pruned;
}

// One element for each row, in row-major order.
Operand PerRow(const FusedStep& step, int32_t value,
               lowering::Address address) {
  Strides strides = lowering::RowMajorStrides(
      {step.extents.begin(), step.extents.begin() + step.kept_rank()});
  strides.resize(step.rank());
  return {.address = address,
          .dtype = step.code[value].dtype,
          .strides = std::move(strides)};
}

}  // namespace

FusedStep NormalizedMap(FusedStep step) {
  if (step.rank() > 1) {
    const Strides& strides = step.store().strides;
    const auto axis =
        std::ranges::min_element(
            strides, {}, [](int64_t stride) { return std::abs(stride); }) -
        strides.begin();
    const auto move_last = [axis](Strides& list) {
      std::rotate(list.begin() + axis, list.begin() + axis + 1, list.end());
    };
    move_last(step.extents);
    ForEachStrides(step, move_last);
  }
  if (step.code.size() == 1 && step.loads.size() == 1 &&
      step.stores.size() == 1 && step.loads[0].dtype == step.store().dtype) {
    for (DType bits : {kU8, kU16, kU32, kU64}) {
      if (ByteSize(bits) != ByteSize(step.store().dtype)) continue;
      step.code[0].dtype = step.loads[0].dtype = step.stores[0].dtype = bits;
    }
  }
  return step;
}

FusedStep UpToReduction(FusedStep step, int32_t reduce,
                        lowering::Address partials) {
  step.stores = {{PerRow(step, reduce, partials), reduce}};
  step.store_offset = Instruction::kNone;
  return Pruned(step);
}

FusedStep FromPartials(FusedStep step, int32_t reduce,
                       lowering::Address partials, int64_t splits) {
  // What remains does not vary along a row, so its strides there are all 0.
  const int kept = step.kept_rank();
  ForEachStrides(step, [kept](Strides& strides) { strides.resize(kept + 1); });
  step.extents.resize(kept + 1);
  step.extents.back() = splits;
  step.reduced_rank = 1;
  Operand input = PerRow(step, reduce, partials);
  input.strides.back() = step.row_count();
  return Pruned(step, reduce, input);
}

}  // namespace sluice::cuda

#include "sluice/backends/cuda/kernels/printing/access.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/ir/dtype.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::cuda {
namespace {

using lowering::FusedStep;
using lowering::Instruction;
using lowering::Operand;
using enum Instruction::Kind;

// An index times a row length is a multiple of that length, which lets a gather
// of rows move packs.
int ZeroBits(const FusedStep& step, const Instruction& instruction,
             const std::vector<int>& known) {
  if (instruction.dtype != kI64) return 0;
  if (instruction.kind == kConstant) return std::countr_zero(instruction.bits);
  if (instruction.kind == kIndex) {
    uint64_t any = 0;
    for (int64_t weight : step.index_weights[instruction.index]) any |= weight;
    return std::countr_zero(any);
  }
  if (instruction.kind != kScalar) return 0;
  const auto [a, b, c] = instruction.arguments;
  switch (instruction.function) {
    case ScalarFunction::kMul:
      return std::min(known[a] + known[b], 64);
    case ScalarFunction::kAdd:
    case ScalarFunction::kSub:
    case ScalarFunction::kMin:
    case ScalarFunction::kMax:
      return std::min(known[a], known[b]);
    case ScalarFunction::kSelect:
      return std::min(known[b], known[c]);
    default:
      return 0;
  }
}

}  // namespace

Accesses::Accesses(const FusedStep& step)
    : step_(step), varying_(VaryingAxes(step)) {
  int64_t most = 0;
  for (int32_t i = 0; i < step.code.size(); ++i) {
    zero_bits_.push_back(ZeroBits(step, step.code[i], zero_bits_));
    if (step.code[i].kind != kLoad) continue;
    int64_t elements = 1;
    for (int axis = 0; axis < step.rank(); ++axis) {
      if ((varying_[i] >> axis & 1) != 0) elements *= step.extents[axis];
    }
    if (elements > most) main_loads_.clear();
    most = std::max(most, elements);
    if (elements == most) main_loads_.push_back(i);
  }
}

bool Accesses::HasPacks(const Operand& operand, int32_t run_time_offset,
                        int axis, int width) const {
  if (width == 1 || operand.strides[axis] != 1) return false;
  const int64_t size = ByteSize(operand.dtype);
  const int64_t unit = std::min<int64_t>(width, kPackBytes / size);
  if (operand.address.offset % (unit * size) != 0) return false;
  for (int other = 0; other < step_.rank(); ++other) {
    if (other != axis && operand.strides[other] % unit != 0) return false;
  }
  return run_time_offset == Instruction::kNone ||
         ((varying_[run_time_offset] >> axis & 1) == 0 &&
          zero_bits_[run_time_offset] >= std::countr_zero<uint64_t>(unit));
}

bool Accesses::LoadsPacks(int32_t load, int axis, int width) const {
  const Instruction& instruction = step_.code[load];
  return instruction.kind == kLoad &&
         HasPacks(step_.loads[instruction.index], instruction.arguments[0],
                  axis, width);
}

bool Accesses::StoresPacks(int axis, int width) const {
  return std::ranges::all_of(step_.stores, [&](const Operand& store) {
    return HasPacks(store, step_.store_offset, axis, width);
  });
}

int64_t Accesses::WidestElement() const {
  const bool reduces_store = step_.reduced_rank > 0 && step_.stores_per_row();
  int64_t widest = 1;
  for (const Operand& store : step_.stores) {
    if (!reduces_store) widest = std::max(widest, ByteSize(store.dtype));
  }
  for (int32_t load : main_loads_) {
    widest = std::max(widest, ByteSize(step_.code[load].dtype));
  }
  return widest;
}

int Accesses::PackWidth(int axis, const Sizes& sizes, bool ragged) const {
  // Scattered loads still meet in the cache, but scattered stores waste bus
  // cycles. So the store decides, unless it is small or lies along another
  // axis.
  const bool store_decides = step_.reduced_rank == 0 ? axis == step_.rank() - 1
                                                     : !step_.stores_per_row();
  for (int width = static_cast<int>(kPackBytes / WidestElement()); width > 1;
       width = sizes.vary() ? 1 : width / 2) {
    if (!ragged && step_.extents[axis] % width != 0) continue;
    if (store_decides ? StoresPacks(axis, width)
                      : std::ranges::any_of(main_loads_, [&](int32_t load) {
                          return LoadsPacks(load, axis, width);
                        })) {
      return width;
    }
  }
  return 1;
}

int Accesses::Slots(int width, int bytes_in_flight) const {
  // Long code is bound by arithmetic, and slow to compile when unrolled.
  constexpr int64_t kMaxUnrolled = 1024;
  constexpr int64_t kMaxSlots = 8;
  const int64_t slots =
      std::min<int64_t>(bytes_in_flight / (width * WidestElement()),
                        kMaxUnrolled / (width * std::ssize(step_.code)));
  return static_cast<int>(std::clamp<int64_t>(slots, 1, kMaxSlots));
}

std::vector<Parameter> Accesses::Parameters() const {
  std::vector<Parameter> parameters;
  parameters.reserve(step_.loads.size() + step_.stores.size());
  for (const Operand& load : step_.loads) {
    parameters.push_back({.name = absl::StrCat("in", parameters.size()),
                          .dtype = load.dtype,
                          .address = load.address});
  }
  for (int i = 0; i < step_.stores.size(); ++i) {
    parameters.push_back({.name = absl::StrCat("out", i),
                          .dtype = step_.stores[i].dtype,
                          .address = step_.stores[i].address,
                          .written = true});
  }
  return parameters;
}

}  // namespace sluice::cuda

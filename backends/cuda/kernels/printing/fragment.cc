#include "sluice/backends/cuda/kernels/printing/fragment.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/backends/cuda/kernels/printing/access.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::cuda {
namespace {

using lowering::Instruction;
using enum Instruction::Kind;
constexpr int32_t kNone = Instruction::kNone;

// More would cost registers and hide no more latency.
constexpr int kMaxEarlyLoads = 4;

}  // namespace

Fragment::Fragment(const Accesses& accesses, Sizes& sizes, Layout layout)
    : accesses_(accesses),
      step_(accesses.step()),
      sizes_(sizes),
      layout_(std::move(layout)),
      declared_(step_.code.size()) {
  if (layout_.width == 1) layout_.lane_axis = kNoAxis;
  if (layout_.slots == 1) layout_.slot_axes = 0;
}

bool Fragment::HasLanes(int32_t value) const {
  return layout_.lane_axis != kNoAxis &&
         (accesses_.varying(value) >> layout_.lane_axis & 1) != 0;
}

bool Fragment::HasSlots(int32_t value) const {
  return (accesses_.varying(value) & layout_.slot_axes) != 0;
}

bool Fragment::IsPackLoad(int32_t value) const {
  return !overrides_.contains(value) &&
         accesses_.LoadsPacks(value, layout_.lane_axis, layout_.width);
}

std::string Fragment::PackName(int32_t value) const {
  return absl::StrCat("v", value, HasSlots(value) ? "[u]" : "");
}

std::string Fragment::Name(int32_t value) const {
  return absl::StrCat(PackName(value), HasLanes(value) ? "[k]" : "");
}

std::string Fragment::Begin() const {
  return layout_.slots == 1 ? "const int u = 0;\n" + layout_.locate : "";
}

std::string Fragment::EachSlot(std::string_view body) const {
  if (layout_.slots == 1 || body.empty()) return std::string(body);
  return absl::StrCat("EACH(u, ", layout_.slots, ") {\n", layout_.locate, body,
                      "}\n");
}

std::string Fragment::EachLane(std::string_view body) const {
  if (layout_.width == 1 || body.empty()) return std::string(body);
  return absl::StrCat("EACH(k, ", layout_.width, ") {\n", body, "}\n");
}

std::string Fragment::Declare(int32_t value) {
  declared_[value] = true;
  return absl::StrCat(
      RegisterName(step_.code[value].dtype), " v", value,
      HasSlots(value) ? absl::StrCat("[", layout_.slots, "]") : "",
      HasLanes(value) ? absl::StrCat("[", layout_.width, "]") : "", ";\n");
}

void Fragment::Override(int32_t value, std::string expression) {
  overrides_[value] = std::move(expression);
}

std::string Fragment::Location(int32_t load, int lane_axis) const {
  const Instruction& instruction = step_.code[load];
  const int32_t shift = instruction.arguments[0];
  return absl::StrCat("in", instruction.index, " + (",
                      Offset(sizes_, step_.extents,
                             step_.loads[instruction.index].strides, lane_axis),
                      shift == kNone ? "" : " + " + Name(shift), ")");
}

std::string Fragment::Expression(int32_t value) const {
  if (overrides_.contains(value)) return overrides_.at(value);
  const Instruction& instruction = step_.code[value];
  std::vector<std::string> arguments;
  for (int32_t argument : instruction.arguments) {
    if (argument != kNone) arguments.push_back(Name(argument));
  }
  switch (instruction.kind) {
    case kLoad:
      return absl::StrCat("Widen(Load(", Location(value, layout_.lane_axis),
                          "))");
    case kConstant:
      return sizes_.Constant(instruction.dtype, instruction.bits);
    case kIndex:
      return Offset(sizes_, step_.extents,
                    step_.index_weights[instruction.index], layout_.lane_axis);
    case kScalar:
      return absl::StrCat(NameOf(instruction.function), "(",
                          absl::StrJoin(arguments, ", "), ")");
    case kCast:
      return absl::StrCat("Widen(Convert<", StorageName(instruction.dtype),
                          ">(", arguments[0], "))");
    case kReduce:
      break;
  }
  LOG(FATAL) << "a reduction is used before its pass";
}

// Nothing that is done once for a pack depends on a lane.
std::string Fragment::Assign(const std::vector<int32_t>& values) const {
  std::string per_pack;
  std::string per_lane;
  for (int32_t value : values) {
    if (IsPackLoad(value)) {
      absl::StrAppend(&per_pack, "LoadPack(", PackName(value), ", ",
                      Location(value, kNoAxis), ");\n");
    } else {
      absl::StrAppend(HasLanes(value) ? &per_lane : &per_pack, Name(value),
                      " = ", Expression(value), ";\n");
    }
  }
  return per_pack + EachLane(per_lane);
}

std::string Fragment::Compute(const std::vector<int32_t>& values,
                              uint64_t skipped_axes) {
  std::vector<bool> needed(step_.code.size());
  for (int32_t value : values) needed[value] = true;
  for (int32_t i = static_cast<int32_t>(needed.size()) - 1; i >= 0; --i) {
    if (!needed[i] || declared_[i]) continue;
    for (int32_t argument : step_.code[i].arguments) {
      if (argument != kNone) needed[argument] = true;
    }
  }

  std::string declarations;
  std::vector<int32_t> early;
  std::vector<int32_t> shared_by_slots;
  std::vector<int32_t> rest;
  for (int32_t i = 0; i < needed.size(); ++i) {
    if (!needed[i] || declared_[i] ||
        (accesses_.varying(i) & skipped_axes) != 0) {
      continue;
    }
    declarations += Declare(i);
    if (!HasSlots(i)) {
      shared_by_slots.push_back(i);
    } else if (early.size() < kMaxEarlyLoads && !overrides_.contains(i) &&
               step_.code[i].arguments[0] == kNone &&
               std::ranges::binary_search(accesses_.main_loads(), i)) {
      early.push_back(i);
    } else {
      rest.push_back(i);
    }
  }
  return absl::StrCat(declarations, EachSlot(Assign(early)),
                      Assign(shared_by_slots), EachSlot(Assign(rest)));
}

std::vector<int32_t> Fragment::Results() const {
  std::vector<int32_t> results;
  for (const lowering::Store& store : step_.stores) {
    // The store converts, so a last cast to its dtype need not be printed.
    const Instruction& last = step_.code[store.value];
    results.push_back(last.kind == kCast && last.dtype == store.dtype
                          ? last.arguments[0]
                          : store.value);
  }
  if (step_.store_offset != kNone) results.push_back(step_.store_offset);
  return results;
}

std::string Fragment::Store(std::string_view guard,
                            std::string_view shift) const {
  const bool per_row = step_.reduced_rank > 0 && step_.stores_per_row();
  const bool has_lanes = layout_.lane_axis != kNoAxis &&
                         !(per_row && layout_.lane_axis >= step_.kept_rank());
  const bool packed = accesses_.StoresPacks(layout_.lane_axis, layout_.width);
  const std::string offset = absl::StrCat(
      Offset(sizes_, step_.extents, step_.store().strides,
             has_lanes && !packed ? layout_.lane_axis : kNoAxis),
      step_.store_offset == kNone ? "" : " + " + Name(step_.store_offset));
  const std::vector<int32_t> results = Results();
  std::string text;
  for (int i = 0; i < step_.stores.size(); ++i) {
    const std::string location =
        absl::StrCat("out", i, shift, " + (", offset, ")");
    if (packed) {
      text += Fill(R"(
          $type result$i[$width];
          EACH(k, $width) result$i[k] = $value;
          StorePack($location, result$i);
          )",
                   {{"$type", RegisterName(step_.code[results[i]].dtype)},
                    {"$i", i},
                    {"$width", layout_.width},
                    {"$value", Name(results[i])},
                    {"$location", location}});
    } else {
      absl::StrAppend(&text, "StoreConverted(", location, ", ",
                      Name(results[i]), ");\n");
    }
  }
  if (has_lanes && !packed) text = EachLane(text);
  text = absl::StrCat("if (", guard, ") {\n", text, "}\n");
  return per_row ? text : EachSlot(text);
}

}  // namespace sluice::cuda

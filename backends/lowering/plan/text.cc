#include "sluice/backends/lowering/plan/text.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "sluice/backends/lowering/plan/step_traits.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/errors.h"

namespace sluice::lowering {
namespace {

std::string ToText(const View& view) {
  return absl::StrCat(
      view.type(), " at ", ToText(view.address),
      IsRowMajor(view) ? "" : " strides " + ShapeToString(view.strides));
}

std::string ToText(const Operand& operand, int32_t run_time_offset) {
  return absl::StrCat(operand.dtype, " at ", ToText(operand.address),
                      operand.strides.empty()
                          ? ""
                          : " strides " + ShapeToString(operand.strides),
                      run_time_offset == Instruction::kNone
                          ? ""
                          : absl::StrCat(" offset v", run_time_offset));
}

std::string ToText(const prim::Sliding& sliding) {
  const auto& [strides, pad_low, pad_high, dilations] = sliding;
  return absl::StrCat("strides ", ShapeToString(strides), " padding ",
                      ShapeToString(pad_low), " and ", ShapeToString(pad_high),
                      " dilations ", ShapeToString(dilations));
}

std::string LiteralText(DType dtype, uint64_t bits) {
  return VisitDType(dtype, [&]<typename T>(std::type_identity<T>) {
    T value;
    std::memcpy(static_cast<void*>(&value), &bits, sizeof(T));
    if constexpr (std::is_integral_v<T>) {
      return absl::StrCat(+value);
    } else {
      if (std::isnan(+value)) return absl::StrFormat("nan(%#x)", bits);
      return absl::StrFormat("%.*g", dtype == kF64 ? 17 : 9, +value);
    }
  });
}

std::string ToText(const FusedStep& step, const Instruction& instruction) {
  std::vector<std::string> names;
  for (const int32_t argument : instruction.arguments) {
    if (argument != Instruction::kNone)
      names.push_back(absl::StrCat("v", argument));
  }
  const std::string arguments =
      absl::StrCat("(", absl::StrJoin(names, ", "), ")");
  switch (instruction.kind) {
    case Instruction::Kind::kLoad:
      return "load " +
             ToText(step.loads[instruction.index], instruction.arguments[0]);
    case Instruction::Kind::kConstant:
      return absl::StrCat(instruction.dtype, " ",
                          LiteralText(instruction.dtype, instruction.bits));
    case Instruction::Kind::kIndex:
      return "index " + ShapeToString(step.index_weights[instruction.index]);
    case Instruction::Kind::kScalar:
      return absl::StrCat(NameOf(instruction.function), arguments);
    case Instruction::Kind::kCast:
      return absl::StrCat(instruction.dtype, arguments);
    case Instruction::Kind::kReduce:
      break;
  }
  return absl::StrCat("row ", NameOf(instruction.combiner), arguments);
}

// The lines below a step's heading.
struct WorkPrinter {
  void operator()(const FusedStep& step) const {
    const auto kept = step.extents.begin() + step.kept_rank();
    text.Line("for ", ShapeToString({step.extents.begin(), kept}),
              step.reduced_rank == 0
                  ? ""
                  : " rows of " + ShapeToString({kept, step.extents.end()}));
    for (int i = 0; i < step.code.size(); ++i) {
      text.Line("v", i, " = ", ToText(step, step.code[i]));
    }
    for (const Store& store : step.stores) {
      text.Line("store v", store.value, " as ",
                ToText(store, step.store_offset));
    }
  }

  void operator()(const LibraryStep& step) const {
    const auto& [bias, residual, relu, clamp, rescale] = step.epilogue;
    text.Line("input ", ToText(step.input));
    text.Line("weights ", ToText(step.weights),
              step.stable_weights ? ", stable" : "",
              step.packed ? ", packed" : "");
    if (bias) text.Line("bias at ", ToText(*bias));
    if (residual) text.Line("residual at ", ToText(*residual));
    if (rescale) {
      text.Line(rescale->scale_stride == 0 ? "scale" : "scales", " at ",
                ToText(rescale->scale));
      if (rescale->offset) text.Line("offset at ", ToText(*rescale->offset));
    }
    if (relu) text.Line("relu");
    if (rescale && rescale->zero) text.Line("zero ", *rescale->zero);
    if (clamp) text.Line("clamp from ", clamp->floor, " to ", clamp->ceiling);
    text.Line("output ", ToText(step.output));
  }

  void operator()(const ConvStep& step) const {
    text.Line(ToText(step.sliding), " groups ", step.groups);
    (*this)(static_cast<const LibraryStep&>(step));
  }

  void operator()(const BlockMatMulStep& step) const {
    text.Line(step.bits, " bits, scales ", ToText(step.scales));
    if (step.zeros) text.Line("zeros ", ToText(*step.zeros));
    (*this)(static_cast<const LibraryStep&>(step));
  }

  void operator()(const PoolStep& step) const {
    text.Line(NameOf(step.pool.combiner), " of ",
              ShapeToString(step.pool.window), " ", ToText(step.pool.sliding));
    text.Line("input ", ToText(step.input));
    text.Line("output ", ToText(step.output));
  }

  void operator()(const PackStep& step) const {
    std::visit(
        [&](const LibraryStep& consumer) {
          text.Line(ToText(consumer.weights), " to ", ToText(step.destination),
                    " as ", step.layout);
        },
        step.consumer);
  }

  void operator()(const ScanStep& step) const {
    text.Line(NameOf(step.combiner), step.reverse ? " backwards" : "",
              " along axis 1 of ",
              TensorType{step.dtype, {step.outer, step.length, step.inner}},
              " from ", ToText(step.input), " to ", ToText(step.output));
  }

  void operator()(const SortStep& step) const {
    text.Line("the ", step.count, step.descending ? " highest" : " lowest",
              " along axis 1 of ",
              TensorType{step.dtype, {step.rows, step.length}}, " from ",
              ToText(step.input), " to ", ToText(step.output));
  }

  void operator()(const ScatterStep& step) const {
    text.Line(NameOf(step.combiner), " along axis ", step.axis, " into ",
              ToText(step.target));
    text.Line("indices ", ToText(step.indices));
    text.Line("updates ", ToText(step.updates));
  }

  void Describe(const AttentionOperands& step) const {
    constexpr std::array kGuards = {"", ", blind rows are 0",
                                    ", NaN rows are 0"};
    const auto& [scale, cap, bias_replaces, guard] = step.rule;
    text.Line("scale ", scale, cap == 0 ? "" : absl::StrCat(", cap ", cap),
              kGuards[static_cast<int>(guard)]);
    text.Line("query ", ToText(step.query));
    text.Line("key ", ToText(step.key));
    text.Line("value ", ToText(step.value));
    if (!step.bias) return;
    text.Line(bias_replaces ? "bias that replaces hidden scores" : "bias");
    text.Indent([&] { (*this)(*step.bias); });
  }

  void operator()(const AttentionStep& step) const {
    Describe(step);
    text.Line("output ", ToText(step.output));
  }

  void operator()(const AttentionGradientStep& step) const {
    Describe(step);
    text.Line("output gradient ", ToText(step.output_gradient));
    text.Line("query gradient ", ToText(step.query_gradient));
    text.Line("key gradient ", ToText(step.key_gradient));
    text.Line("value gradient ", ToText(step.value_gradient));
  }

  void operator()(const FetchStep& step) const {
    text.Line(step.count, " times ", step.length, " along axis 1 of ",
              TensorType{kU8, {step.outer, step.extent, step.inner_bytes}},
              " from ", ToText(step.source), " to ", ToText(step.destination));
    if (step.starts) text.Line("starts at ", ToText(*step.starts));
  }

  void operator()(const LaunchStep& step) const {
    text.Line(Quoted(step.launch.kernel), " for ",
              ShapeToString(step.launch.extents));
    for (const View& operand : step.operands) text.Line(ToText(operand));
  }

  void operator()(const TransferStep& step) const {
    text.Line(step.receives ? "receive " : "send ", ToText(step.item),
              " on stream ", step.stream);
  }

  void operator()(const CollectiveStep& step) const {
    const auto& [kind, groups, op, offset] = step.collective;
    text.Line(NameOf(kind),
              step.collective.reduces() ? absl::StrCat(" ", NameOf(op)) : "",
              offset != 0 ? absl::StrCat(" ", offset) : "", " of ",
              TensorType{step.dtype, {step.count}}, " in groups of ",
              groups.size, ", ", groups.stride, " apart");
    text.Line(step.input ? "from " + ToText(*step.input) + " to " : "at ",
              ToText(step.output));
  }

  void operator()(const BranchStep& step) const {
    text.Line(step.is_switch ? "index" : "condition", " at ",
              ToText(step.selector));
    for (int i = 0; i < step.blocks.size(); ++i)
      Print(step.blocks[i], internal::BranchName(step.is_switch, i), text);
  }

  void operator()(const LoopStep& step) const {
    if (step.condition) text.Line("condition at ", ToText(*step.condition));
    if (step.max_trips) text.Line("at most ", *step.max_trips, " passes");
    if (step.slice) text.Line("slice number at ", ToText(*step.slice));
    for (const TransferStep& feed : step.feeds) (*this)(feed);
    Print(step.body, "body", text);
  }

  void operator()(const BarrierStep& /*step*/) const {}

  IndentedText& text;
};

}  // namespace

std::string ToText(Address address) {
  return absl::StrCat(
      "b", address.buffer,
      address.offset == 0 ? "" : absl::StrFormat("%+d", address.offset));
}

std::string_view NameOf(Buffer::Kind kind) {
  constexpr std::array kNames = {"arena",    "setup arena", "input",
                                 "output",   "constant",    "setup source",
                                 "late",     "prepared",    "variable",
                                 "resident", "temporary"};
  static_assert(kNames.size() ==
                static_cast<int>(Buffer::Kind::kTemporary) + 1);
  return kNames[static_cast<int>(kind)];
}

void Print(const Step& step, int number, IndentedText& text) {
  text.Line(number, ": ", TraitsOf(step.work).name, " \"", step.name, "\"",
            step.after.empty() ? "" : " after ",
            absl::StrJoin(step.after, ", "));
  text.Indent([&] {
    if (step.workspace_bytes > 0) {
      text.Line("workspace of ", step.workspace_bytes, " bytes at ",
                ToText(step.workspace));
    }
    std::visit(WorkPrinter{text}, step.work);
  });
}

void Print(const Block& block, std::string_view title, IndentedText& text) {
  if (block.steps.empty()) return;
  text.Line(title);
  text.Indent([&] {
    for (int i = 0; i < block.steps.size(); ++i) Print(block.steps[i], i, text);
  });
}

std::string ToText(const Plan& plan) {
  std::vector<std::string> ports(plan.buffers.size());
  for (const auto* list : {&plan.inputs, &plan.outputs, &plan.variables}) {
    for (const Port& port : *list) {
      ports[port.buffer.index()] =
          absl::StrCat(", ", Quoted(port.name), " ", port.type);
    }
  }
  IndentedText text;
  for (int i = 0; i < plan.buffers.size(); ++i) {
    text.Line("b", i, ": ", NameOf(plan.buffers[i].kind), ", ",
              plan.buffers[i].bytes, " bytes", ports[i]);
  }
  Print(plan.setup, "setup", text);
  Print(plan.load, "load", text);
  Print(plan.run, "run", text);
  Print(plan.store, "store", text);
  return std::move(text).Take();
}

}  // namespace sluice::lowering

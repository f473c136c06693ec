#include "sluice/backends/lowering/access.h"

#include <algorithm>
#include <cstdint>
#include <variant>

namespace sluice::lowering {
namespace {

constexpr bool kReads = false;
constexpr bool kWrites = true;

Reach ReachOf(DType dtype, const Shape& shape, const Strides& strides) {
  Reach reach = {0, ByteSize(dtype)};
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return {0, 0};
    const int64_t span = (shape[axis] - 1) * strides[axis] * ByteSize(dtype);
    (span < 0 ? reach.begin : reach.end) += span;
  }
  return reach;
}

Reach ReachOf(const View& view) {
  return ReachOf(view.dtype, view.shape, view.strides);
}

struct Describer {
  void Visit(View& view, bool writes) const {
    visit(view.address, ReachOf(view), writes);
  }

  void operator()(FusedStep& step) const {
    auto reach = [&](const Operand& operand, int32_t offset) {
      return offset != Instruction::kNone
                 ? Reach()
                 : ReachOf(operand.dtype, step.extents, operand.strides);
    };
    for (const Instruction& instruction : step.code) {
      if (instruction.kind != Instruction::Kind::kLoad) continue;
      Operand& load = step.loads[instruction.index];
      visit(load.address, reach(load, instruction.arguments[0]), kReads);
    }
    visit(step.store.address, reach(step.store, step.store_offset), kWrites);
  }

  void operator()(LibraryStep& step) const {
    Visit(step.input, kReads);
    visit(step.weights.address, step.packed ? Reach() : ReachOf(step.weights),
          kReads);
    if (auto& bias = step.epilogue.bias) visit(*bias, Reach(), kReads);
    if (auto& residual = step.epilogue.residual) {
      visit(*residual, ReachOf(step.output), kReads);
    }
    Visit(step.output, kWrites);
  }

  void operator()(PackStep& step) const {
    std::visit([&](LibraryStep& consumer) { Visit(consumer.weights, kReads); },
               step.consumer);
    visit(step.destination, Reach(), kWrites);
  }

  void operator()(ScanStep& step) const {
    const Reach reach = {
        0, step.outer * step.length * step.inner * ByteSize(step.dtype)};
    visit(step.input, reach, kReads);
    visit(step.output, reach, kWrites);
  }

  void operator()(ScatterStep& step) const {
    Visit(step.indices, kReads);
    Visit(step.updates, kReads);
    Visit(step.target, kWrites);
  }

  void operator()(LaunchStep& step) const {
    for (int slot = 0; slot < step.operands.size(); ++slot) {
      Visit(step.operands[slot],
            std::ranges::binary_search(step.launch.writes, slot));
    }
  }

  void operator()(TransferStep& step) const { Visit(step.item, step.receives); }

  void operator()(IfStep& step) const { visit(step.condition, {0, 1}, kReads); }

  void operator()(LoopStep& step) const {
    if (step.condition) visit(*step.condition, {0, 1}, kReads);
    for (TransferStep& feed : step.feeds) Visit(feed.item, kWrites);
  }

  void operator()(BarrierStep& /*step*/) const {}

  AccessVisitor visit;
};

}  // namespace

void ForEachAccess(Step& step, AccessVisitor visit) {
  std::visit(Describer{visit}, step.work);
  if (step.workspace_bytes > 0) {
    visit(step.workspace, {0, step.workspace_bytes}, kWrites);
  }
}

void ForEachAccess(Block& block, AccessVisitor visit) {
  for (Step& step : block.steps) {
    ForEachAccess(step, visit);
    if (auto* branch = std::get_if<IfStep>(&step.work)) {
      ForEachAccess(branch->then_block, visit);
      ForEachAccess(branch->else_block, visit);
    } else if (auto* loop = std::get_if<LoopStep>(&step.work)) {
      ForEachAccess(loop->body, visit);
    }
  }
}

bool HasEffect(const Work& work) {
  const auto any_in = [](const Block& block) {
    return std::ranges::any_of(block.steps, HasEffect, &Step::work);
  };
  if (const auto* branch = std::get_if<IfStep>(&work)) {
    return any_in(branch->then_block) || any_in(branch->else_block);
  }
  if (const auto* loop = std::get_if<LoopStep>(&work)) {
    return !loop->feeds.empty() || any_in(loop->body);
  }
  return std::holds_alternative<TransferStep>(work);
}

}  // namespace sluice::lowering

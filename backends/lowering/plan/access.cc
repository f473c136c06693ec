#include "sluice/backends/lowering/plan/access.h"

#include <algorithm>
#include <cstdint>
#include <variant>
#include <vector>

namespace sluice::lowering {
namespace {

constexpr bool kReads = false;
constexpr bool kWrites = true;

ByteRange RangeOf(DType dtype, const Shape& shape, const Strides& strides) {
  ByteRange range = {0, ByteSize(dtype)};
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return {0, 0};
    const int64_t span = (shape[axis] - 1) * strides[axis] * ByteSize(dtype);
    (span < 0 ? range.begin : range.end) += span;
  }
  return range;
}

ByteRange RangeOf(const View& view) {
  return RangeOf(view.dtype, view.shape, view.strides);
}

struct Describer {
  void Visit(View& view, bool writes) const {
    visit(view.address, RangeOf(view), writes);
  }

  void operator()(FusedStep& step) const {
    auto range = [&](const Operand& operand, int32_t offset) {
      return offset != Instruction::kNone
                 ? ByteRange()
                 : RangeOf(operand.dtype, step.extents, operand.strides);
    };
    for (const Instruction& instruction : step.code) {
      if (instruction.kind != Instruction::Kind::kLoad) continue;
      Operand& load = step.loads[instruction.index];
      visit(load.address, range(load, instruction.arguments[0]), kReads);
    }
    for (Store& store : step.stores) {
      visit(store.address, range(store, step.store_offset), kWrites);
    }
  }

  void operator()(LibraryStep& step) const {
    Visit(step.input, kReads);
    visit(step.weights.address,
          step.packed ? ByteRange() : RangeOf(step.weights), kReads);
    if (auto& bias = step.epilogue.bias) visit(*bias, ByteRange(), kReads);
    if (auto& residual = step.epilogue.residual) {
      visit(*residual, RangeOf(step.output), kReads);
    }
    if (auto& rescale = step.epilogue.rescale) {
      visit(rescale->scale, ByteRange(), kReads);
      if (rescale->offset) visit(*rescale->offset, ByteRange(), kReads);
    }
    Visit(step.output, kWrites);
  }

  void operator()(BlockMatMulStep& step) const {
    Visit(step.scales, kReads);
    if (step.zeros) Visit(*step.zeros, kReads);
    (*this)(static_cast<LibraryStep&>(step));
  }

  void operator()(PoolStep& step) const {
    Visit(step.input, kReads);
    Visit(step.output, kWrites);
  }

  void operator()(PackStep& step) const {
    std::visit([&](LibraryStep& consumer) { Visit(consumer.weights, kReads); },
               step.consumer);
    visit(step.destination, ByteRange(), kWrites);
  }

  void operator()(ScanStep& step) const {
    const ByteRange range = {
        0, step.outer * step.length * step.inner * ByteSize(step.dtype)};
    visit(step.input, range, kReads);
    visit(step.output, range, kWrites);
  }

  void operator()(SortStep& step) const {
    visit(step.input,
          ByteRange{0, step.rows * step.length * ByteSize(step.dtype)}, kReads);
    visit(step.output, ByteRange{0, step.rows * step.count * ByteSize(kI64)},
          kWrites);
  }

  void operator()(ScatterStep& step) const {
    Visit(step.indices, kReads);
    Visit(step.updates, kReads);
    Visit(step.target, kWrites);
  }

  void Read(AttentionOperands& step) const {
    Visit(step.query, kReads);
    Visit(step.key, kReads);
    Visit(step.value, kReads);
    if (step.bias) (*this)(*step.bias);
  }

  void operator()(AttentionStep& step) const {
    Read(step);
    Visit(step.output, kWrites);
  }

  void operator()(AttentionGradientStep& step) const {
    Read(step);
    Visit(step.output_gradient, kReads);
    Visit(step.query_gradient, kWrites);
    Visit(step.key_gradient, kWrites);
    Visit(step.value_gradient, kWrites);
  }

  void operator()(FetchStep& step) const {
    const int64_t slab_bytes = step.outer * step.inner_bytes;
    visit(step.source, {0, slab_bytes * step.extent}, kReads);
    if (step.starts)
      visit(*step.starts, {0, step.count * ByteSize(kI64)}, kReads);
    visit(step.destination, {0, slab_bytes * step.count * step.length},
          kWrites);
  }

  void operator()(LaunchStep& step) const {
    for (int slot = 0; slot < step.operands.size(); ++slot) {
      Visit(step.operands[slot],
            std::ranges::binary_search(step.launch.writes, slot));
    }
  }

  void operator()(TransferStep& step) const { Visit(step.item, step.receives); }

  void operator()(CollectiveStep& step) const {
    if (step.input) visit(*step.input, {0, step.input_bytes()}, kReads);
    visit(step.output, {0, step.output_bytes()}, kWrites);
  }

  void operator()(BranchStep& step) const {
    visit(step.selector, {0, step.selector_bytes()}, kReads);
  }

  void operator()(LoopStep& step) const {
    if (step.condition) visit(*step.condition, {0, 1}, kReads);
    if (step.slice) visit(*step.slice, {0, ByteSize(kI64)}, kWrites);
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

void ForEachAccess(
    const Step& step,
    absl::FunctionRef<void(Address, ByteRange, bool writes)> visit) {
  // The visitor gets copies of the addresses, so nothing changes.
  ForEachAccess(const_cast<Step&>(step), AccessVisitor(visit));
}

void ForEachAccess(Block& block, AccessVisitor visit) {
  for (Step& step : block.steps) {
    ForEachAccess(step, visit);
    for (Block* inner : BlocksOf(step.work)) ForEachAccess(*inner, visit);
  }
}

std::vector<Block*> BlocksOf(Work& work) {
  if (auto* branch = std::get_if<BranchStep>(&work)) {
    std::vector<Block*> blocks;
    blocks.reserve(branch->blocks.size());
    for (Block& block : branch->blocks) blocks.push_back(&block);
    return blocks;
  }
  if (auto* loop = std::get_if<LoopStep>(&work)) return {&loop->body};
  return {};
}

std::vector<const Block*> BlocksOf(const Work& work) {
  const std::vector<Block*> blocks = BlocksOf(const_cast<Work&>(work));
  return {blocks.begin(), blocks.end()};
}

bool HasEffect(const Work& work) {
  const auto* loop = std::get_if<LoopStep>(&work);
  return std::holds_alternative<TransferStep>(work) ||
         std::holds_alternative<CollectiveStep>(work) ||
         (loop != nullptr && !loop->feeds.empty()) ||
         std::ranges::any_of(BlocksOf(work), [](const Block* block) {
           return std::ranges::any_of(block->steps, HasEffect, &Step::work);
         });
}

}  // namespace sluice::lowering

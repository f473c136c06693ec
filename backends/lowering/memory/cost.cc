#include "sluice/backends/lowering/memory/cost.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <variant>

#include "sluice/backends/lowering/plan/step_traits.h"

namespace sluice::lowering {
namespace {

constexpr double kCostOfStarting = 20'000;
constexpr double kCostOfByte = 8;
constexpr double kCostOfInstruction = 4;

double CountOf(const Shape& shape) {
  double count = 1;
  for (int64_t extent : shape) count *= static_cast<double>(extent);
  return count;
}

double ArithmeticCost(const Work& work) {
  if (const auto* fused = std::get_if<FusedStep>(&work)) {
    return kCostOfInstruction * CountOf(fused->extents) *
           static_cast<double>(fused->code.size());
  }
  const LibraryStep* product = std::get_if<MatMulStep>(&work);
  if (product == nullptr) product = std::get_if<BlockMatMulStep>(&work);
  if (product != nullptr) {
    return 2 * CountOf(product->output.shape) *
           static_cast<double>(product->input.shape.back());
  }
  if (const auto* conv = std::get_if<ConvStep>(&work)) {
    const Shape& weights = conv->weights.shape;
    return 2 * CountOf(conv->output.shape) *
           CountOf({weights.begin() + 1, weights.end()});
  }
  if (const auto* pool = std::get_if<PoolStep>(&work)) {
    return kCostOfInstruction * CountOf(pool->output.shape) *
           CountOf(pool->pool.window);
  }
  // Masks are not counted, though they let tiles be skipped.
  const auto scores = [](const AttentionOperands& step) {
    return CountOf(step.query.shape) *
           static_cast<double>(step.key.shape.end()[-2]);
  };
  if (const auto* attention = std::get_if<AttentionStep>(&work))
    return 4 * scores(*attention);
  if (const auto* gradient = std::get_if<AttentionGradientStep>(&work))
    return 12 * scores(*gradient);
  if (const auto* sort = std::get_if<SortStep>(&work)) {
    return kCostOfInstruction * CountOf({sort->rows, sort->length}) *
           std::log2(2 * sort->count);
  }
  return 0;
}

// It reads only some of its source. Each piece costs a system call and up to a
// page more, unless the next one is nearer than that.
double FetchCost(const FetchStep& step) {
  constexpr double kCostOfFetchedByte = 24;
  constexpr int64_t kPageBytes = 4096;
  const int64_t gap = (step.extent - step.length) * step.inner_bytes;
  return kCostOfFetchedByte *
         CountOf({step.outer, step.count,
                  step.length * step.inner_bytes + std::min(gap, kPageBytes)});
}

// A run-time offset could lead anywhere in a buffer, but to few places of it.
double TouchedBytes(const FusedStep& step) {
  const auto bytes_of = [&](const Operand& operand, bool is_indexed) {
    auto bytes = static_cast<double>(ByteSize(operand.dtype));
    for (int axis = 0; axis < step.rank(); ++axis) {
      if (is_indexed || operand.strides[axis] != 0)
        bytes *= static_cast<double>(step.extents[axis]);
    }
    return bytes;
  };
  double bytes = 0;
  for (const Instruction& instruction : step.code) {
    if (instruction.kind != Instruction::Kind::kLoad) continue;
    bytes += bytes_of(step.loads[instruction.index],
                      instruction.arguments[0] != Instruction::kNone);
  }
  for (const Store& store : step.stores) bytes += bytes_of(store, false);
  return bytes;
}

}  // namespace

double EstimatedCost(const Step& step, const Draft::Note& note) {
  const Work& work = step.work;
  if (std::holds_alternative<BarrierStep>(work) ||
      TraitsOf(work).holds_blocks) {
    return 0;
  }
  if (std::holds_alternative<CollectiveStep>(work)) return kCostOfStarting;
  if (const auto* fetch = std::get_if<FetchStep>(&work))
    return kCostOfStarting + FetchCost(*fetch);
  double bytes = 0;
  for (const Access& access : note.accesses) {
    bytes += static_cast<double>(access.end - access.begin);
  }
  if (const auto* fused = std::get_if<FusedStep>(&work))
    bytes = std::min(bytes, TouchedBytes(*fused) +
                                static_cast<double>(step.workspace_bytes));
  return kCostOfStarting + kCostOfByte * bytes + ArithmeticCost(work);
}

}  // namespace sluice::lowering

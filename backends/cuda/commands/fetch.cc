#include "sluice/backends/cuda/commands/fetch.h"

#include <cstdint>
#include <optional>

#include "sluice/ir/dtype.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::cuda {

std::optional<HostCopy> AsHostCopy(const lowering::FetchStep& step) {
  constexpr int64_t kLongestPitch = INT32_MAX;  // Of a copy in a graph.
  const int64_t bytes = step.outer * step.length * step.inner_bytes;
  const bool is_adjacent = step.outer == 1 || step.length == step.extent;
  if (step.starts || !is_adjacent || bytes > kLongestPitch) return std::nullopt;
  return HostCopy{step.source, step.destination, bytes};
}

lowering::FusedStep AsFusedStep(const lowering::FetchStep& step) {
  using Kind = lowering::Instruction::Kind;
  constexpr int32_t kNone = lowering::Instruction::kNone;
  DType word = kU8;
  for (const DType wider : {kU16, kU32, kU64}) {
    const int64_t all =
        step.inner_bytes | step.source.offset | step.destination.offset;
    if (all % ByteSize(wider) == 0) word = wider;
  }
  const int64_t inner = step.inner_bytes / ByteSize(word);
  const int64_t piece = step.length * inner;

  lowering::FusedStep fused;
  lowering::Operand starts = {step.starts.value_or(lowering::Address()), kI64};
  lowering::Operand source = {step.source, word};
  lowering::Operand destination = {step.destination, word};
  const auto add_axis = [&](int64_t extent, int64_t in_starts,
                            int64_t in_source, int64_t in_destination) {
    if (extent == 1) return;
    fused.extents.push_back(extent);
    starts.strides.push_back(in_starts);
    source.strides.push_back(in_source);
    destination.strides.push_back(in_destination);
  };
  add_axis(step.outer, 0, step.extent * inner, step.count * piece);
  add_axis(step.count, 1, 0, piece);
  add_axis(piece, 0, 1, 1);

  int32_t offset = kNone;
  if (step.starts) {
    fused.loads = {starts};
    fused.code = {{.kind = Kind::kLoad, .dtype = kI64},
                  {.kind = Kind::kConstant,
                   .dtype = kI64,
                   .bits = static_cast<uint64_t>(inner)},
                  {Kind::kScalar, kI64, {0, 1, kNone}, ScalarFunction::kMul}};
    offset = 2;
  }
  fused.code.push_back({.kind = Kind::kLoad,
                        .dtype = word,
                        .arguments = {offset, kNone, kNone},
                        .index = static_cast<int32_t>(fused.loads.size())});
  fused.loads.push_back(source);
  fused.stores = {{destination, offset + 1}};
  return fused;
}

}  // namespace sluice::cuda

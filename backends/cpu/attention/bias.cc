#include "sluice/backends/cpu/attention/bias.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "sluice/backends/cpu/fused/tiling.h"

namespace sluice::cpu {
namespace {

using lowering::FusedStep;
using lowering::Instruction;
using lowering::Strides;

// The queries that one pass of the tile program evaluates.
constexpr int64_t kQueriesAtOnce = 8;
// For fewer, evaluating the bias is cheaper than bounding what it loads.
constexpr int64_t kFewestScannedQueries = 8;

int64_t OffsetOf(const Strides& strides, int64_t query, int64_t key) {
  return query * strides.end()[-2] + key * strides.back();
}

TileProgram CompileBias(FusedStep step, int64_t stride) {
  // It is run over parts of tiles, so no pass may count on having all columns.
  step.extents.back() = 2 * kTileKeys;
  Strides strides(step.rank());
  strides.end()[-2] = stride;
  strides.back() = 1;
  step.stores = {{{{}, lowering::RegisterType(step.code.back().dtype), strides},
                  static_cast<int32_t>(step.code.size()) - 1}};
  return CompileTiles(step, {.row_axis = step.rank() - 2,
                             .column_axis = step.rank() - 1,
                             .rows = kQueriesAtOnce,
                             .columns = kTileKeys});
}

// The parts come in order.
void Extend(Interval& hull, Interval part) {
  hull = {hull.empty() ? part.begin : hull.begin, part.end};
}

}  // namespace

Bias::Bias(const FusedStep& step, int64_t stride)
    : step_(step),
      stride_(stride),
      varies_by_query_(
          (lowering::VaryingAxes(step).back() >> (step.rank() - 2) & 1) != 0),
      program_(CompileBias(step, stride)) {
  if (!std::ranges::all_of(step.loads, [&](const lowering::Operand& load) {
        return IsWorthScanning(load);
      })) {
    grain_ = kTileKeys;
  }
}

Bias::Origin Bias::OriginOf(const Context& context,
                            absl::Span<const int64_t> entry) const {
  const auto offset = [&](const Strides& strides) {
    return std::inner_product(entry.begin(), entry.end(), strides.begin(),
                              int64_t{0});
  };
  Origin origin;
  for (const lowering::Operand& load : step_.loads) {
    origin.loads.push_back(context.At(load.address) +
                           offset(load.strides) * ByteSize(load.dtype));
  }
  for (const Strides& weights : step_.index_weights)
    origin.indices.push_back(offset(weights));
  return origin;
}

bool Bias::IsWorthScanning(const lowering::Operand& load) const {
  return load.strides.back() == 0 ||
         (load.strides.end()[-2] == 0 &&
          step_.extents.end()[-2] >= kFewestScannedQueries);
}

Bounds Bias::BoundsOfLoad(const lowering::Operand& load, const std::byte* first,
                          Interval queries, Interval keys) const {
  if (!IsWorthScanning(load)) return AnyValue(load.dtype);
  first +=
      OffsetOf(load.strides, queries.begin, keys.begin) * ByteSize(load.dtype);
  if (const int64_t stride = load.strides.back(); stride != 0)
    return BoundsOfElements(load.dtype, first, keys.size(), stride);
  const int64_t stride = load.strides.end()[-2];
  return BoundsOfElements(load.dtype, first, stride != 0 ? queries.size() : 1,
                          stride);
}

Bounds Bias::BoundsOver(const Origin& origin, Interval queries,
                        Interval keys) const {
  using enum Instruction::Kind;
  constexpr int kUsualLength = 128;
  absl::InlinedVector<Bounds, kUsualLength> all;
  for (const Instruction& self : step_.code) {
    Bounds bounds = AnyValue(self.dtype);
    if (self.kind == kConstant) {
      bounds = BoundsOfElements(
          self.dtype, reinterpret_cast<const std::byte*>(&self.bits), 1, 0);
    } else if (self.kind == kIndex) {
      const auto at = [&](int64_t query, int64_t key) {
        return static_cast<double>(
            origin.indices[self.index] +
            OffsetOf(step_.index_weights[self.index], query, key));
      };
      // No weight is negative.
      bounds = {at(queries.begin, keys.begin),
                at(queries.end - 1, keys.end - 1)};
    } else if (self.kind != kLoad) {
      bounds = BoundsOfResult(self, all);
    } else if (self.arguments[0] == Instruction::kNone) {
      bounds = BoundsOfLoad(step_.loads[self.index], origin.loads[self.index],
                            queries, keys);
    }
    all.push_back(bounds);
  }
  return all.back();
}

// Halves the keys as long as a part may turn out to be hidden or unbiased.
void Bias::Divide(const Origin& origin, Interval queries, Interval keys,
                  double floor, Sight& sight) const {
  const Bounds bounds = BoundsOver(origin, queries, keys);
  const bool is_hidden = bounds.high <= floor;
  const bool is_zero = bounds.Is(0);
  const bool may_part = !(bounds.low > floor) || bounds.high == 0;
  if (!is_hidden && !is_zero && may_part && keys.size() > grain_) {
    const int64_t middle = keys.begin + AlignedUp(keys.size() / 2, grain_);
    Divide(origin, queries, {keys.begin, middle}, floor, sight);
    Divide(origin, queries, {middle, keys.end}, floor, sight);
    return;
  }
  if (!is_hidden) Extend(sight.visible, keys);
  if (!is_zero && !sight.visible.empty()) Extend(sight.biased, keys);
}

Sight Bias::Survey(const Origin& origin, Interval queries, Interval keys,
                   double floor) const {
  Sight sight;
  Divide(origin, queries, keys, floor, sight);
  sight.biased.end = std::min(sight.biased.end, sight.visible.end);
  return sight;
}

simd::Rows Bias::Evaluate(const Origin& origin, Interval queries, Interval keys,
                          std::byte* to) const {
  const simd::Rows rows = {to, varies_by_query_ ? stride_ : 0,
                           varies_by_query_ ? queries.size() : 1, keys.size()};
  constexpr int kAlignmentBits = 8 * 64;
  auto* registers = static_cast<std::byte*>(__builtin_alloca_with_align(
      program_.register_bytes + sizeof(int64_t) * program_.slot_count,
      kAlignmentBits));
  const auto as_slot = [](const void* address) {
    return reinterpret_cast<intptr_t>(address);
  };
  Frame frame = {
      reinterpret_cast<int64_t*>(registers + program_.register_bytes)};
  frame.slots[kRegisterSlot] = as_slot(registers);
  frame.slots[kConstantSlot] = as_slot(program_.constants.data());
  const int64_t size =
      ByteSize(lowering::RegisterType(step_.code.back().dtype));
  for (int64_t row = 0; row < rows.count; row += kQueriesAtOnce) {
    const int64_t count = std::min(kQueriesAtOnce, rows.count - row);
    frame.sizes = {1, count, rows.columns, count * rows.columns};
    const auto offset = [&](const Strides& strides) {
      return OffsetOf(strides, queries.begin + row, keys.begin);
    };
    int64_t* slot = frame.slots + kFirstOperandSlot;
    for (int i = 0; i < step_.loads.size(); ++i) {
      const lowering::Operand& load = step_.loads[i];
      *slot++ = as_slot(origin.loads[i]) +
                offset(load.strides) * ByteSize(load.dtype);
    }
    *slot++ = as_slot(to + row * stride_ * size);
    for (int i = 0; i < step_.index_weights.size(); ++i)
      *slot++ = origin.indices[i] + offset(step_.index_weights[i]);
    if (row == 0) {
      for (const Call& call : program_.prologue) call.loop(call, frame);
    }
    for (const Call& call : program_.stages[0]) call.loop(call, frame);
  }
  return rows;
}

}  // namespace sluice::cpu

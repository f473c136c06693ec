#include "sluice/backends/lowering/select/steps/expression.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"

namespace sluice::lowering {
namespace {

using Kind = Instruction::Kind;
using enum ScalarFunction;
using AxisList = absl::InlinedVector<int, 8>;

constexpr int32_t kNone = Instruction::kNone;

uint64_t RegisterBits(DType dtype, const std::byte* element) {
  return VisitDType(dtype, [&]<typename T>(std::type_identity<T>) {
    T stored;
    std::memcpy(&stored, element, sizeof(T));
    const auto widened = +stored;
    uint64_t bits = 0;
    std::memcpy(&bits, &widened, sizeof(widened));
    return bits;
  });
}

// Whether the result is one of the arguments, so that it needs no rounding.
bool Selects(ScalarFunction function) {
  return function == kSelect || function == kMin || function == kMax ||
         function == kRelu;
}

}  // namespace

Expression::Expression(const BufferTable& buffers, Shape extents,
                       AxisSet reduced)
    : buffers_(&buffers), reduced_(reduced) {
  step_.extents = std::move(extents);
}

int32_t Expression::Append(const Instruction& instruction) {
  auto found = std::ranges::find(step_.code, instruction);
  if (found == step_.code.end()) found = step_.code.insert(found, instruction);
  return static_cast<int32_t>(found - step_.code.begin());
}

Term Expression::Load(const View& view, Term offset) {
  const BufferTable::Entry& buffer = (*buffers_)[view.address.buffer];
  if (buffer.kind == Buffer::Kind::kConstant &&
      buffer.bytes == ByteSize(view.dtype)) {
    return Literal(view.dtype,
                   RegisterBits(view.dtype, buffer.data->bytes().data()));
  }
  const Operand operand = {view.address, view.dtype,
                           BroadcastTo(view, step_.extents).strides};
  auto found = std::ranges::find(step_.loads, operand);
  if (found == step_.loads.end()) found = step_.loads.insert(found, operand);
  return {Append({.kind = Kind::kLoad,
                  .dtype = view.dtype,
                  .arguments = {offset.instruction, kNone, kNone},
                  .index = static_cast<int32_t>(found - step_.loads.begin())}),
          view.dtype};
}

Term Expression::Literal(DType dtype, uint64_t register_bits) {
  return {Append({.kind = Kind::kConstant,
                  .dtype = RegisterType(dtype),
                  .bits = register_bits}),
          dtype};
}

Term Expression::Integer(int64_t value) { return Literal(kI64, value); }

Term Expression::Coordinate(int axis) {
  Strides weights(step_.rank());
  weights[axis] = 1;
  auto& all = step_.index_weights;
  auto found = std::ranges::find(all, weights);
  if (found == all.end()) found = all.insert(found, weights);
  return {Append({.kind = Kind::kIndex,
                  .dtype = kI64,
                  .index = static_cast<int32_t>(found - all.begin())}),
          kI64};
}

std::optional<Term> Expression::SmallPower(Term base, Term exponent) {
  const DType wide = RegisterType(base.dtype);
  const Instruction literal = step_.code[exponent.instruction];
  if (literal.kind != Kind::kConstant) return std::nullopt;
  const double power = VisitDType(wide, [&]<typename T>(std::type_identity<T>) {
    T value;
    std::memcpy(static_cast<void*>(&value), &literal.bits, sizeof(T));
    return static_cast<double>(+value);
  });
  if (power != 1 && power != 2 && power != 3) return std::nullopt;
  const Term factor = Cast(base, wide);
  Term product = factor;
  for (int i = 1; i < power; ++i) product = Apply(kMul, {product, factor});
  return Cast(product, base.dtype);
}

Term Expression::Apply(ScalarFunction function,
                       absl::Span<const Term> arguments) {
  if (function == kPow) {
    if (const auto product = SmallPower(arguments[0], arguments[1]))
      return *product;
  }
  const DType dtype =
      InfoOf(function).returns_bool ? kBool : arguments.back().dtype;
  Instruction instruction = {.kind = Kind::kScalar,
                             .dtype = RegisterType(dtype),
                             .function = function};
  for (int i = 0; i < arguments.size(); ++i) {
    instruction.arguments[i] = arguments[i].instruction;
  }
  const int32_t result = Append(instruction);
  return Cast({result, Selects(function) ? dtype : instruction.dtype}, dtype);
}

Term Expression::Cast(Term term, DType dtype) {
  if (dtype == term.dtype || dtype == RegisterType(term.dtype)) {
    return {term.instruction, dtype};
  }
  return {Append({.kind = Kind::kCast,
                  .dtype = dtype,
                  .arguments = {term.instruction, kNone, kNone}}),
          dtype};
}

Term Expression::Reduce(Combiner combiner, Term term) {
  int64_t length = 1;
  for (int axis = 0; axis < step_.rank(); ++axis) {
    if (reduced_ & Axis(axis)) length *= step_.extents[axis];
  }
  if (length == 0)
    return Literal(term.dtype, IdentityBits(combiner, term.dtype));
  if (length == 1) return term;
  const DType wide = RegisterType(term.dtype);
  return Cast({Append({.kind = Kind::kReduce,
                       .dtype = wide,
                       .arguments = {term.instruction, kNone, kNone},
                       .combiner = combiner}),
               wide},
              term.dtype);
}

Term Expression::Dot(Term a, Term b) {
  const DType wide = RegisterType(a.dtype);
  const Term product = Apply(kMul, {Cast(a, wide), Cast(b, wide)});
  return Cast(Reduce(Combiner::kSum, product), a.dtype);
}

Term Expression::ToIndex(Term term) {
  if (term.dtype == kU64) {
    term =
        Apply(kMin, {term, Literal(kU64, std::numeric_limits<int64_t>::max())});
  }
  return Cast(term, kI64);
}

Term Expression::AddOffset(Term sum, Term index, int64_t highest,
                           int64_t stride) {
  index = Apply(kMin, {Apply(kMax, {index, Integer(0)}), Integer(highest)});
  if (stride != 1) index = Apply(kMul, {index, Integer(stride)});
  return sum.instruction == kNone ? index : Apply(kAdd, {sum, index});
}

const Operand* Expression::LargestLoad() const {
  const Operand* largest = nullptr;
  int64_t most = 0;
  for (const Operand& load : step_.loads) {
    int64_t count = 1;
    for (int axis = 0; axis < step_.rank(); ++axis) {
      if (load.strides[axis] != 0) count *= step_.extents[axis];
    }
    if (count > most) largest = &load;
    most = std::max(most, count);
  }
  return largest;
}

std::optional<std::vector<int64_t>> Expression::LoadOrder(int rank) const {
  const Operand* load = LargestLoad();
  if (load == nullptr) return std::nullopt;
  for (int axis = 0; axis < rank; ++axis) {
    if (load->strides[axis] == 0 && step_.extents[axis] > 1)
      return std::nullopt;
  }
  return AxisOrder(
      {.shape = Shape(rank),
       .strides = {load->strides.begin(), load->strides.begin() + rank}});
}

void Expression::AddStore(Term result, const View& store) {
  Strides strides = BroadcastTo(store, store.shape).strides;
  strides.resize(step_.rank());
  step_.stores.push_back(
      {{store.address, store.dtype, std::move(strides)}, result.instruction});
}

FusedStep Expression::Finish(Term result, const View& store,
                             Term store_offset) && {
  AddStore(result, store);
  step_.store_offset = store_offset.instruction;
  RemoveUnusedCode();
  NormaliseAxes();
  return std::move(step_);
}

FusedStep Expression::FinishUnstored(Term result) && {
  step_.stores.push_back({.value = result.instruction});
  RemoveUnusedCode();
  step_.stores.clear();
  return std::move(step_);
}

// Also gives each kLoad an operand of its own, and each kIndex its own weights.
void Expression::RemoveUnusedCode() {
  std::vector<bool> used(step_.code.size());
  auto use = [&](int32_t instruction) {
    if (instruction != kNone) used[instruction] = true;
  };
  for (const Store& store : step_.stores) use(store.value);
  use(step_.store_offset);
  for (int64_t i = std::ssize(used) - 1; i >= 0; --i) {
    if (used[i]) std::ranges::for_each(step_.code[i].arguments, use);
  }

  const auto code = std::exchange(step_.code, {});
  const auto loads = std::exchange(step_.loads, {});
  const auto weights = std::exchange(step_.index_weights, {});
  absl::InlinedVector<int32_t, 16> positions(code.size());
  auto renumber = [&](int32_t& instruction) {
    if (instruction != kNone) instruction = positions[instruction];
  };
  for (int i = 0; i < code.size(); ++i) {
    if (!used[i]) continue;
    positions[i] = static_cast<int32_t>(step_.code.size());
    Instruction& instruction = step_.code.emplace_back(code[i]);
    std::ranges::for_each(instruction.arguments, renumber);
    if (instruction.kind == Kind::kLoad) {
      instruction.index = static_cast<int32_t>(step_.loads.size());
      step_.loads.push_back(loads[code[i].index]);
    } else if (instruction.kind == Kind::kIndex) {
      instruction.index = static_cast<int32_t>(step_.index_weights.size());
      step_.index_weights.push_back(weights[code[i].index]);
    }
  }
  for (Store& store : step_.stores) renumber(store.value);
  renumber(step_.store_offset);
}

void Expression::NormaliseAxes() {
  const bool reduces =
      std::ranges::count(step_.code, Kind::kReduce, &Instruction::kind) > 0;
  auto is_reduced = [&](int axis) {
    return reduces && (reduced_ & Axis(axis));
  };
  AxisList axes;
  bool per_row = false;
  for (int axis = 0; axis < step_.rank(); ++axis) {
    const bool stored = step_.store().strides[axis] != 0;
    if (stored || (is_reduced(axis) && step_.extents[axis] > 1)) {
      axes.push_back(axis);
      per_row |= !stored;
    }
  }

  // Walk memory in the order of whichever side has more elements.
  const Operand* load = per_row ? LargestLoad() : nullptr;
  const Strides& guide =
      load != nullptr ? load->strides : step_.store().strides;
  std::ranges::stable_sort(axes, {}, [&](int axis) {
    return std::pair(is_reduced(axis), guide[axis] == 0
                                           ? std::numeric_limits<int64_t>::min()
                                           : -std::abs(guide[axis]));
  });

  absl::InlinedVector<Strides*, 8> all;
  for (Store& store : step_.stores) all.push_back(&store.strides);
  for (Operand& operand : step_.loads) all.push_back(&operand.strides);
  for (Strides& weights : step_.index_weights) all.push_back(&weights);

  // Each run of axes that merge is represented by its innermost.
  AxisList runs;
  Shape extents;
  for (int axis : axes) {
    const int64_t extent = step_.extents[axis];
    const bool merges =
        !runs.empty() && is_reduced(runs.back()) == is_reduced(axis) &&
        std::ranges::all_of(all, [&](const Strides* strides) {
          return (*strides)[runs.back()] == (*strides)[axis] * extent;
        });
    if (merges) {
      runs.back() = axis;
      extents.back() *= extent;
    } else {
      runs.push_back(axis);
      extents.push_back(extent);
    }
  }
  for (Strides* strides : all) {
    const absl::InlinedVector<int64_t, 8> old(strides->begin(), strides->end());
    strides->clear();
    for (int axis : runs) strides->push_back(old[axis]);
  }
  step_.extents = std::move(extents);
  step_.reduced_rank =
      static_cast<int>(std::ranges::count_if(runs, is_reduced));
}

}  // namespace sluice::lowering

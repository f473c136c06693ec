#include "sluice/tests/backends/cuda/kernels/evaluate_step.h"

#include <cstddef>
#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/array.h"
#include "sluice/tests/reference/number.h"

namespace sluice::cuda {
namespace {

using lowering::Address;
using lowering::Instruction;
using reference::Number;

// The offset of the element with this row-major number.
int64_t OffsetOf(int64_t number, const Shape& shape,
                 const lowering::Strides& strides) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0; number /= shape[axis]) {
    offset += number % shape[axis] * strides[axis];
  }
  return offset;
}

class Memory {
 public:
  explicit Memory(std::vector<Array>& buffers) {
    for (Array& buffer : buffers)
      bases_.push_back(buffer.mutable_bytes().data());
  }

  Number Load(Address address, DType dtype, int64_t index) const {
    return reference::LoadNumber(dtype, At(address, dtype, index));
  }
  void Store(Address address, DType dtype, int64_t index, Number value) const {
    reference::StoreNumber(dtype, value, At(address, dtype, index));
  }

 private:
  std::byte* At(Address address, DType dtype, int64_t index) const {
    return bases_[address.buffer.index()] + address.offset +
           index * ByteSize(dtype);
  }

  std::vector<std::byte*> bases_;
};

void Evaluate(const lowering::FusedStep& step, const Memory& memory) {
  const int64_t length = step.row_length();
  const auto type_of = [&](int32_t value) {
    return lowering::RegisterType(step.code[value].dtype);
  };
  std::vector<std::vector<Number>> values(step.code.size(),
                                          std::vector<Number>(length));
  const auto at = [&](int32_t value, int64_t i) {
    return value == Instruction::kNone ? 0 : values[value][i];
  };
  const auto compute = [&](const Instruction& op, int64_t number, int64_t i) {
    const auto [a, b, c] = op.arguments;
    switch (op.kind) {
      case Instruction::Kind::kLoad:
        return memory.Load(
            step.loads[op.index].address, op.dtype,
            OffsetOf(number, step.extents, step.loads[op.index].strides) +
                static_cast<int64_t>(at(a, i)));
      case Instruction::Kind::kConstant:
        return reference::LoadNumber(op.dtype, &op.bits);
      case Instruction::Kind::kIndex:
        return static_cast<Number>(
            OffsetOf(number, step.extents, step.index_weights[op.index]));
      case Instruction::Kind::kScalar:
        return reference::Apply(op.function, type_of(b < 0 ? a : b), at(a, i),
                                at(b, i), at(c, i));
      default:
        return reference::Convert(at(a, i), type_of(a), op.dtype);
    }
  };
  for (int64_t first = 0; first < step.row_count() * length; first += length) {
    for (int32_t v = 0; v < step.code.size(); ++v) {
      const Instruction& op = step.code[v];
      if (op.kind == Instruction::Kind::kReduce) {
        reference::Accumulator total(op.combiner, op.dtype);
        for (Number element : values[op.arguments[0]]) total.Add(element);
        values[v].assign(length, total.result());
        continue;
      }
      for (int64_t i = 0; i < length; ++i)
        values[v][i] = compute(op, first + i, i);
    }
    for (int64_t i = 0; i < (step.stores_per_row() ? 1 : length); ++i) {
      for (const lowering::Store& store : step.stores) {
        memory.Store(store.address, store.dtype,
                     OffsetOf(first + i, step.extents, store.strides) +
                         static_cast<int64_t>(at(step.store_offset, i)),
                     at(store.value, i));
      }
    }
  }
}

void Evaluate(const lowering::ScanStep& step, const Memory& memory) {
  for (int64_t line = 0; line < step.outer * step.inner; ++line) {
    reference::Accumulator total(step.combiner, step.dtype);
    for (int64_t i = 0; i < step.length; ++i) {
      const int64_t along = step.reverse ? step.length - 1 - i : i;
      const int64_t index =
          (line / step.inner * step.length + along) * step.inner +
          line % step.inner;
      total.Add(memory.Load(step.input, step.dtype, index));
      memory.Store(step.output, step.dtype, index, total.result());
    }
  }
}

void Evaluate(const lowering::ScatterStep& step, const Memory& memory) {
  const Shape& shape = step.updates.shape;
  const DType dtype = step.target.dtype;
  const int64_t extent = step.target.shape[step.axis];
  lowering::Strides across = step.target.strides;
  const int64_t stride = std::exchange(across[step.axis], 0);
  for (int64_t i = 0; i < ElementCount(shape); ++i) {
    const auto index = static_cast<int64_t>(memory.Load(
        step.indices.address, kI64, OffsetOf(i, shape, step.indices.strides)));
    if (index < -extent || index >= extent) continue;
    const int64_t to =
        OffsetOf(i, shape, across) + (index + extent) % extent * stride;
    reference::Accumulator total(step.combiner, dtype);
    total.Add(memory.Load(step.target.address, dtype, to));
    total.Add(memory.Load(step.updates.address, dtype,
                          OffsetOf(i, shape, step.updates.strides)));
    memory.Store(step.target.address, dtype, to, total.result());
  }
}

}  // namespace

std::vector<Array> EvaluateStep(const lowering::Work& work,
                                const std::vector<Array>& buffers) {
  std::vector<Array> after = buffers;
  const Memory memory(after);
  if (const auto* scan = std::get_if<lowering::ScanStep>(&work)) {
    Evaluate(*scan, memory);
  } else if (const auto* scatter = std::get_if<lowering::ScatterStep>(&work)) {
    Evaluate(*scatter, memory);
  } else {
    Evaluate(std::get<lowering::FusedStep>(work), memory);
  }
  return after;
}

}  // namespace sluice::cuda

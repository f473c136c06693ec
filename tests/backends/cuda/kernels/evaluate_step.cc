#include "sluice/tests/backends/cuda/kernels/evaluate_step.h"

#include <cmath>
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

// Attention a row at a time, with all its weights at hand.
class AttentionRows {
 public:
  AttentionRows(const lowering::AttentionOperands& step,
                const std::vector<Array>& buffers, const Memory& memory)
      : step_(step), memory_(memory), keys_(step.key.shape.end()[-2]) {
    if (!step.bias) return;
    lowering::FusedStep whole = *step.bias;
    std::vector<Array> all = buffers;
    const DType dtype = lowering::RegisterType(step.query.dtype);
    all.push_back(Array::Zeros({dtype, whole.extents}).value());
    whole.stores = {{{{lowering::BufferId(std::ssize(buffers))},
                      dtype,
                      lowering::RowMajorStrides(whole.extents)},
                     static_cast<int32_t>(whole.code.size()) - 1}};
    Evaluate(whole, Memory(all));
    const Array wide = all.back().Cast(kF64).value();
    biases_.assign(wide.values<double>().begin(), wide.values<double>().end());
  }

  void Attend(const lowering::View& output) const {
    std::vector<Number> sums(ElementCount(output.shape));
    for (int64_t row = 0; row < row_count(); ++row) {
      for (const Pair& pair : Pairs(row)) {
        AddRow(sums, row, pair.weight, step_.value, pair.key);
      }
    }
    Write(output, sums);
  }

  void Differentiate(const lowering::AttentionGradientStep& step) const {
    std::vector<Number> queries(ElementCount(step.query.shape));
    std::vector<Number> keys(ElementCount(step.key.shape));
    std::vector<Number> values(ElementCount(step.value.shape));
    for (int64_t row = 0; row < row_count(); ++row) {
      const auto pull = [&](const Pair& pair) {
        return Dot(step.output_gradient, row, step.value, pair.key);
      };
      const std::vector<Pair> pairs = Pairs(row);
      Number mean = 0;
      for (const Pair& pair : pairs) mean += pair.weight * pull(pair);
      for (const Pair& pair : pairs) {
        AddRow(values, pair.key, pair.weight, step.output_gradient, row);
        if (pair.is_replaced) continue;
        const Number push = pair.weight * (pull(pair) - mean) * pair.slope;
        AddRow(queries, row, push, step.key, pair.key);
        AddRow(keys, pair.key, push, step.query, row);
      }
    }
    Write(step.query_gradient, queries);
    Write(step.key_gradient, keys);
    Write(step.value_gradient, values);
  }

 private:
  struct Pair {
    int64_t key;  // Among those of all batches.
    Number weight;
    Number slope;
    bool is_replaced;
  };

  int64_t row_count() const {
    return ElementCount(step_.query.shape) / step_.query.shape.back();
  }

  int64_t FirstKey(int64_t row) const {
    const Shape& queries = step_.query.shape;
    int64_t batch = row / queries.end()[-2];
    int64_t first = 0;
    int64_t stride = keys_;
    for (size_t axis = queries.size() - 2; axis-- > 0; batch /= queries[axis]) {
      const int64_t extent = step_.key.shape[axis];
      first += batch % queries[axis] * extent / queries[axis] * stride;
      stride *= extent;
    }
    return first;
  }

  // Without the keys that weigh exactly 0. None if a guard gives zeros.
  std::vector<Pair> Pairs(int64_t row) const {
    using Rule = lowering::ScoreRule;
    const Rule& rule = step_.rule;
    const auto bias = [&](int64_t key) {
      return biases_.empty() ? 0 : biases_[row * keys_ + key];
    };
    bool is_blind = true;
    for (int64_t i = 0; i < keys_; ++i) is_blind &= bias(i) <= Rule::kHidden;
    std::vector<Pair> pairs;
    Number largest = reference::Lowest(kF64);
    for (int64_t i = 0; i < keys_; ++i) {
      if (bias(i) <= Rule::kHidden && !is_blind) continue;
      const int64_t key = FirstKey(row) + i;
      Number score = rule.scale * Dot(step_.query, row, step_.key, key);
      Number slope = rule.scale;
      if (rule.cap != 0) {
        slope /= std::pow(std::cosh(score / rule.cap), 2);
        score = rule.cap * std::tanh(score / rule.cap);
      }
      const bool is_replaced = is_blind && rule.bias_replaces;
      score = is_replaced ? bias(i) : score + bias(i);
      pairs.push_back({key, score, slope, is_replaced});
      if (std::isnan(score) || score > largest) largest = score;
    }
    if (rule.guard != Rule::Guard::kNone && std::isinf(largest) &&
        largest < 0) {
      return {};
    }
    Number total = 0;
    for (Pair& pair : pairs) {
      total += pair.weight = std::exp(pair.weight - largest);
    }
    if (rule.guard == Rule::Guard::kNanRows && std::isnan(total)) return {};
    for (Pair& pair : pairs) pair.weight /= total;
    return pairs;
  }

  Number At(const lowering::View& view, int64_t row, int64_t column) const {
    return memory_.Load(
        view.address, view.dtype,
        OffsetOf(row * view.shape.back() + column, view.shape, view.strides));
  }

  Number Dot(const lowering::View& a, int64_t a_row, const lowering::View& b,
             int64_t b_row) const {
    Number sum = 0;
    for (int64_t i = 0; i < a.shape.back(); ++i) {
      sum += At(a, a_row, i) * At(b, b_row, i);
    }
    return sum;
  }

  void AddRow(std::vector<Number>& sums, int64_t to, Number factor,
              const lowering::View& view, int64_t from) const {
    const int64_t width = view.shape.back();
    for (int64_t i = 0; i < width; ++i) {
      sums[to * width + i] += factor * At(view, from, i);
    }
  }

  void Write(const lowering::View& view,
             const std::vector<Number>& sums) const {
    for (int64_t i = 0; i < sums.size(); ++i) {
      memory_.Store(
          view.address, view.dtype, OffsetOf(i, view.shape, view.strides),
          reference::Convert(static_cast<double>(sums[i]), kF64, view.dtype));
    }
  }

  const lowering::AttentionOperands& step_;
  const Memory& memory_;
  int64_t keys_;
  std::vector<double> biases_;
};

}  // namespace

std::vector<Array> EvaluateStep(const lowering::Work& work,
                                const std::vector<Array>& buffers) {
  std::vector<Array> after = buffers;
  const Memory memory(after);
  if (const auto* scan = std::get_if<lowering::ScanStep>(&work)) {
    Evaluate(*scan, memory);
  } else if (const auto* scatter = std::get_if<lowering::ScatterStep>(&work)) {
    Evaluate(*scatter, memory);
  } else if (const auto* step = std::get_if<lowering::AttentionStep>(&work)) {
    AttentionRows(*step, buffers, memory).Attend(step->output);
  } else if (const auto* gradient =
                 std::get_if<lowering::AttentionGradientStep>(&work)) {
    AttentionRows(*gradient, buffers, memory).Differentiate(*gradient);
  } else {
    Evaluate(std::get<lowering::FusedStep>(work), memory);
  }
  return after;
}

}  // namespace sluice::cuda

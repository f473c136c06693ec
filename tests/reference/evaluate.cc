#include "sluice/tests/reference/evaluate.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/log/log.h"
#include "sluice/ir/program.h"
#include "sluice/ops/primitives/catalog.h"
#include "sluice/tests/reference/number.h"

namespace sluice::reference {
namespace {

int64_t Clamp(Number value, int64_t highest) {
  return static_cast<int64_t>(std::clamp<Number>(value, 0, highest));
}

Number FromTheEnd(Number index, int64_t extent) {
  return index < 0 ? index + extent : index;
}

// Visits the elements of x under the window of result element `at`, in channel
// `channel`. Padding is visited as null.
void ForEachInWindow(const Dense& x, const Index& at, int64_t channel,
                     const Shape& window, const prim::Sliding& sliding,
                     absl::FunctionRef<void(const Number*)> visit) {
  Index source = at;
  source[1] = channel;
  ForEachIndex(window, [&](const Index& tap) {
    bool inside = true;
    for (int i = 0; i < window.size(); ++i) {
      source[2 + i] = at[2 + i] * sliding.strides[i] +
                      tap[i] * sliding.dilations[i] - sliding.pad_low[i];
      inside &= source[2 + i] >= 0 && source[2 + i] < x.type.shape[2 + i];
    }
    visit(inside ? &x.elements[x.Position(source)] : nullptr);
  });
}

struct Evaluator {
  Dense Each(absl::FunctionRef<Number(const Index&)> element) const {
    return Dense::Generate(type, element);
  }
  const Dense& x() const { return operands[0]; }

  Dense operator()(const prim::Elementwise* op) const {
    return Each([&](const Index& at) {
      Number arguments[3] = {};
      for (int i = 0; i < operands.size(); ++i) arguments[i] = operands[i][at];
      return Apply(op->function, operands.back().type.dtype, arguments[0],
                   arguments[1], arguments[2]);
    });
  }

  Dense operator()(const prim::Cast* op) const {
    return Each([&](const Index& at) {
      return Convert(x()[at], x().type.dtype, op->dtype);
    });
  }

  Dense operator()(const prim::Assign* /*op*/) const {
    return Each([&](const Index& at) { return operands[1][at]; });
  }

  Dense operator()(const prim::Iota* op) const {
    return Each([&](const Index& at) {
      return Convert(at[op->axis], kI64, op->dtype);
    });
  }

  Dense operator()(const prim::Broadcast* /*op*/) const {
    return Each([&](const Index& at) { return x()[at]; });
  }

  Dense operator()(const prim::Reshape* /*op*/) const {
    return {type, x().elements};
  }

  Dense operator()(const prim::Transpose* op) const {
    Index source(type.rank());
    return Each([&](const Index& at) {
      for (int i = 0; i < at.size(); ++i) source[op->permutation[i]] = at[i];
      return x()[source];
    });
  }

  Dense operator()(const prim::Slice* op) const {
    Index source(type.rank());
    return Each([&](const Index& at) {
      for (int i = 0; i < at.size(); ++i) {
        source[i] = op->starts[i] + at[i] * op->steps[i];
      }
      return x()[source];
    });
  }

  Dense operator()(const prim::Pad* op) const {
    Dense result = Each([&](const Index&) { return operands[1].elements[0]; });
    Index target(type.rank());
    ForEachIndex(x().type.shape, [&](const Index& at) {
      for (int i = 0; i < at.size(); ++i) {
        target[i] = op->low[i] + at[i] * (op->interior[i] + 1);
      }
      result[target] = x()[at];
    });
    return result;
  }

  Dense operator()(const prim::Concat* op) const {
    return Each([&](Index at) {
      const Dense* piece = operands.data();
      for (; at[op->axis] >= piece->type.shape[op->axis]; ++piece) {
        at[op->axis] -= piece->type.shape[op->axis];
      }
      return (*piece)[at];
    });
  }

  // Where element `at` of a slice lies in x. The last operands are the starts.
  Index InWindow(Index at, const Shape& slice, const prim::Ints& axes) const {
    const Dense* start = operands.data() + (operands.size() - axes.size());
    for (int64_t axis : axes) {
      at[axis] +=
          Clamp((start++)->elements[0], x().type.shape[axis] - slice[axis]);
    }
    return at;
  }

  Dense operator()(const prim::DynamicSlice* op) const {
    return Each([&](const Index& at) {
      return x()[InWindow(at, type.shape, op->axes)];
    });
  }

  Dense operator()(const prim::DynamicUpdate* op) const {
    Dense result = x();
    const Dense& slice = operands[1];
    ForEachIndex(slice.type.shape, [&](const Index& at) {
      result[InWindow(at, slice.type.shape, op->axes)] = slice[at];
    });
    return result;
  }

  Dense operator()(const prim::Gather* op) const {
    const int64_t extent = x().type.shape[op->axis];
    return Each([&](Index at) {
      at[op->axis] = Clamp(FromTheEnd(operands[1][at], extent), extent - 1);
      return x()[at];
    });
  }

  Dense operator()(const prim::Scatter* op) const {
    Dense result = x();
    const int64_t extent = type.shape[op->axis];
    ForEachIndex(operands[2].type.shape, [&](const Index& at) {
      const Number index = FromTheEnd(operands[1][at], extent);
      if (index < 0 || index >= extent) return;
      Index target = at;
      target[op->axis] = static_cast<int64_t>(index);
      constexpr ScalarFunction kByCombiner[] = {
          ScalarFunction::kAdd, ScalarFunction::kMul, ScalarFunction::kMin,
          ScalarFunction::kMax};
      result[target] = op->combiner == Combiner::kReplace
                           ? operands[2][at]
                           : Apply(kByCombiner[static_cast<int>(op->combiner)],
                                   type.dtype, result[target], operands[2][at]);
    });
    return result;
  }

  Dense operator()(const prim::Reduce* op) const {
    Dense kept = {x().type, {}};
    for (int64_t axis : op->axes) kept.type.shape[axis] = 1;
    std::vector<Accumulator> totals(type.element_count(),
                                    Accumulator(op->combiner, type.dtype));
    ForEachIndex(x().type.shape, [&](const Index& at) {
      totals[kept.Position(at)].Add(x()[at]);
    });
    for (const Accumulator& total : totals) {
      kept.elements.push_back(total.result());
    }
    return {type, kept.elements};
  }

  Dense operator()(const prim::Scan* op) const {
    Dense result = x();
    Shape lines = type.shape;
    lines[op->axis] = 1;
    const int64_t length = type.shape[op->axis];
    ForEachIndex(lines, [&](Index at) {
      Accumulator total(op->combiner, type.dtype);
      for (int64_t i = 0; i < length; ++i) {
        at[op->axis] = op->reverse ? length - 1 - i : i;
        total.Add(x()[at]);
        result[at] = total.result();
      }
    });
    return result;
  }

  Dense operator()(const prim::ArgSort* op) const {
    Dense result = {type, std::vector<Number>(type.element_count())};
    Shape lines = type.shape;
    lines[op->axis] = std::min<int64_t>(op->count, 1);
    ForEachIndex(lines, [&](Index at) {
      // Numbers come before NaNs, and a multimap keeps equals in their order.
      std::multimap<std::pair<int, Number>, int64_t> sorted;
      const int sign = op->descending ? -1 : 1;
      for (int64_t i = 0; i < x().type.shape[op->axis]; ++i) {
        at[op->axis] = i;
        const Number value = x()[at];
        sorted.emplace(std::isnan(value)
                           ? std::pair<int, Number>(sign, 0)
                           : std::pair<int, Number>(0, sign * value),
                       i);
      }
      auto next = sorted.begin();
      for (at[op->axis] = 0; at[op->axis] < op->count; ++at[op->axis])
        result[at] = next++->second;
    });
    return result;
  }

  Dense operator()(const prim::Dequantize* op) const {
    const int64_t in_byte = 8 / op->bits;
    const int64_t in_block = x().type.shape[2] * in_byte;
    const DType scales = operands[1].type.dtype == kF64 ? kF64 : kF32;
    return Each([&](const Index& at) {
      const Index block = {at[0], at[1] / in_block};
      const auto byte = static_cast<int64_t>(
          x()[{block[0], block[1], at[1] % in_block / in_byte}]);
      const int64_t range = int64_t{1} << op->bits;
      const int64_t code = (byte >> (at[1] % in_byte * op->bits)) % range;
      const int64_t middle = range / 2;
      const Number zero = operands.size() > 2 ? operands[2][block] : middle;
      return Convert(
          Apply(ScalarFunction::kMul, scales, code - zero, operands[1][block]),
          scales, type.dtype);
    });
  }

  Dense operator()(const prim::MatMul* /*op*/) const {
    const Dense& a = operands[0];
    const Dense& b = operands[1];
    const int64_t depth = a.type.shape.back();
    const int64_t columns = type.shape.back();
    return Each([&](const Index& at) {
      Index row = at;
      Index column = at;
      row.end()[-1] = column.end()[-2] = 0;
      const int64_t first_a = a.Position(row);
      const int64_t first_b = b.Position(column);
      Accumulator total(Combiner::kSum, type.dtype);
      for (int64_t k = 0; k < depth; ++k) {
        total.AddProduct(a.elements[first_a + k],
                         b.elements[first_b + k * columns]);
      }
      return total.result();
    });
  }

  Dense operator()(const prim::Conv* op) const {
    const Dense& weights = operands[1];
    const Shape& shape = weights.type.shape;
    const Shape window(shape.begin() + 2, shape.end());
    return Each([&](const Index& at) {
      const int64_t group = at[1] / (shape[0] / op->groups);
      Accumulator total(Combiner::kSum, type.dtype);
      // The weights of one output channel are visited in row-major order.
      int64_t weight = at[1] * shape[1] * ElementCount(window);
      for (int64_t channel = 0; channel < shape[1]; ++channel) {
        ForEachInWindow(x(), at, group * shape[1] + channel, window,
                        op->sliding, [&](const Number* element) {
                          total.AddProduct(element != nullptr ? *element : 0,
                                           weights.elements[weight++]);
                        });
      }
      return total.result();
    });
  }

  Dense operator()(const prim::Pool* op) const {
    return Each([&](const Index& at) {
      Accumulator total(op->combiner, type.dtype);
      ForEachInWindow(x(), at, at[1], op->window, op->sliding,
                      [&](const Number* element) {
                        if (element != nullptr) total.Add(*element);
                      });
      return total.result();
    });
  }

  template <typename T>
    requires(
        requires(const T* op, Program program) { op->ByRefSlots(program); } ||
        requires { &T::stream; } || std::is_same_v<T, prim::Collective> ||
        std::is_same_v<T, prim::ReplicaIndex>)
  Dense operator()(const T* /*op*/) const {
    LOG(FATAL) << T::kName << " is no function of its operands alone";
    return {};
  }

  const std::vector<Dense>& operands;
  const TensorType& type;
};

}  // namespace

Dense Evaluate(const Primitive& primitive, const std::vector<Dense>& operands,
               const TensorType& type) {
  return std::visit(Evaluator{operands, type}, prim::Unwrap(primitive));
}

}  // namespace sluice::reference

#include "sluice/tests/conformance/random_values.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::conformance {

using enum ScalarFunction;

int64_t ExactLimit(DType dtype) {
  return dtype == kBF16 ? 1 << 8 : dtype == kF16 ? 1 << 11 : 1 << 24;
}

Array RandomArray(Dice& dice, const TensorType& type) {
  const int64_t bound =
      IsInteger(type.dtype) && dice.OneIn(4) ? INT64_MAX : kInterfaceBound;
  return dice.Integers(type, -bound, bound);
}

Values::Values(Builder& builder, Dice& dice, int64_t max_elements,
               std::function<Value(const TensorType&)> declare)
    : builder_(builder),
      dice_(dice),
      max_elements_(max_elements),
      declare_(std::move(declare)),
      favourite_(dice.OneIn(2) ? kF32 : dice.Among(kAllDTypes)) {}

DType Values::RandomDType() {
  return dice_.OneIn(2) ? favourite_ : dice_.Among(kAllDTypes);
}

Shape Values::RandomShape(int rank) {
  Shape shape(rank);
  int64_t room = max_elements_;
  for (int64_t axis : dice_.Permutation(rank)) {
    const int64_t extent =
        dice_.Among({1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 16, 17, 33});
    const bool fills_the_room = --rank == 0 && max_elements_ > 1000;
    shape[axis] = fills_the_room ? room : std::min(room, extent);
    room /= shape[axis];
    if (dice_.OneIn(60)) shape[axis] = 0;
  }
  return shape;
}

Value* Values::Add(Value value) {
  CHECK_OK(builder_.status());
  CHECK(!IsFloat(value.dtype()) || value.bound <= ExactLimit(value.dtype()));
  return &values_.emplace_back(std::move(value));
}

Value* Values::Constant(const Array& array, int64_t bound) {
  return Add({builder_.Constant(array), bound, /*writable=*/false});
}

Value* Values::Literal(DType dtype, int64_t value) {
  Value* literal = Constant(*Array::Scalar(value).Cast(dtype), std::abs(value));
  literal->hidden = true;
  return literal;
}

Value* Values::Source(const TensorType& type) {
  if (declare_ && !dice_.OneIn(4)) return Add(declare_(type));
  return Constant(RandomArray(dice_, type), kInterfaceBound);
}

Value* Values::Pick(const std::function<bool(const Value&)>& accept) {
  std::vector<Value*> candidates;
  for (Value& value : values_) {
    if (!value.hidden && accept(value)) candidates.push_back(&value);
  }
  if (candidates.empty()) return nullptr;
  if (dice_.OneIn(3)) return dice_.Among(candidates);
  while (candidates.size() > 1 && dice_.OneIn(2)) candidates.pop_back();
  return candidates.back();
}

Value* Values::Pick() {
  // Tensors of one element or none beget more of their kind, so hold them back.
  const int64_t least = dice_.OneIn(5) ? 0 : 3;
  Value* value = Pick([&](const Value& each) {
    const int64_t count = each.type().element_count();
    return count >= least && count <= 2 * max_elements_;
  });
  if (value != nullptr && !dice_.OneIn(12)) return value;
  const int rank = dice_.Among({0, 1, 1, 2, 2, 2, 3, 3, 4});
  return Source({RandomDType(), RandomShape(rank)});
}

Value* Values::Like(const TensorType& type) {
  Value* same = Pick([&](const Value& each) { return each.type() == type; });
  if (same != nullptr && !dice_.OneIn(3)) return same;
  Value* other = Pick();
  if (other->type().element_count() == 0 || dice_.OneIn(3)) return Source(type);
  return Adapt(other, type);
}

Value* Values::Adapt(Value* x, const TensorType& type) {
  if (x->shape() == type.shape) return Cast(x, type.dtype);
  const int64_t wanted = type.element_count();
  int64_t count = x->type().element_count();
  if (count < wanted) {
    if (x->type().rank() > 3) x = Apply(prim::Reshape{{count}}, {x}, x->bound);
    Shape repeated = x->shape();
    repeated.insert(repeated.begin(), (wanted + count - 1) / count);
    x = Apply(prim::Broadcast{repeated}, {x}, x->bound);
    count *= repeated[0];
  }
  if (count > wanted) {
    x = Apply(prim::Reshape{{count}}, {x}, x->bound);
    x = Apply(prim::Slice{{dice_.Between(0, count - wanted)}, {wanted}, {1}},
              {x}, x->bound);
  }
  return Cast(Apply(prim::Reshape{type.shape}, {x}, x->bound), type.dtype);
}

Value* Values::Apply(const Primitive& primitive,
                     const std::vector<Value*>& operands, int64_t bound,
                     bool in_place) {
  std::vector<Tensor> tensors;
  for (Value* operand : operands) {
    tensors.push_back(operand->tensor);
    operand->used = true;
  }
  const Operation operation = builder_.Apply(primitive, tensors, in_place);
  CHECK_OK(operation.status());
  operations_.push_back(operation);
  if (!IsFloat(operation.output(0).dtype())) bound = 1;
  if (!in_place) return Add({operation.output(0), bound});
  CHECK_LE(bound, ExactLimit(operands[0]->dtype()));
  operands[0]->bound = bound;
  operands[0]->used = false;
  return operands[0];
}

Value* Values::Apply(ScalarFunction function,
                     const std::vector<Value*>& operands, int64_t bound,
                     bool in_place) {
  return Apply(prim::Elementwise{function}, operands, bound, in_place);
}

Value* Values::Cast(Value* x, DType dtype) {
  if (x->dtype() == dtype) return x;
  if (dtype == kBool && !dice_.OneIn(4)) {
    // The parity, as nearly everything is not zero.
    x = Apply(kRem, {x, Literal(x->dtype(), 2)}, 1);
  }
  int64_t bound = 1;
  if (IsFloat(dtype) && IsInteger(x->dtype())) {
    bound = dice_.Among({6, 10, 100});
    x = Apply(kRem, {x, Literal(x->dtype(), bound + 1)}, bound);
  } else if (IsFloat(dtype) && IsFloat(x->dtype())) {
    x = Tame(x, ExactLimit(dtype));
    bound = x->bound;
  }
  return Apply(prim::Cast{dtype}, {x}, bound);
}

Value* Values::Tame(Value* x, int64_t bound, bool in_place) {
  if (!IsFloat(x->dtype()) || x->bound <= bound) return x;
  bound = std::min<int64_t>(bound, dice_.Among({4, 6, 10}));
  if (dice_.OneIn(4)) return Clamp(x, bound, in_place);
  return Apply(kRem, {x, Literal(x->dtype(), bound + 1)}, bound, in_place);
}

Value* Values::Clamp(Value* x, int64_t bound, bool in_place) {
  if (!IsFloat(x->dtype())) return x;
  Value* half = Apply(kMin, {x, Literal(x->dtype(), bound)},
                      std::max(x->bound, bound), in_place);
  half->hidden = !in_place;
  return Apply(kMax, {half, Literal(x->dtype(), -bound)}, bound, in_place);
}

void Values::TameLasting() {
  for (int64_t i = std::ssize(values_) - 1; i >= 0; --i) {
    Value& value = values_[i];
    if (!value.lasting) continue;
    Tame(&value, kInterfaceBound, /*in_place=*/true);
    value.bound = kInterfaceBound;
  }
}

}  // namespace sluice::conformance

// The tensors of one graph of a random program, and ways to derive more.
//
// Invariant: a float tensor holds whole numbers, no larger than its `bound`,
// which is no larger than ExactLimit of its dtype. An op that could exceed that
// first has its operands made smaller. So every partial sum is exact, and no
// order of combining or moment of rounding can change a result. Integers wrap,
// which is exact anyway.

#ifndef SLUICE_TESTS_CONFORMANCE_RANDOM_VALUES_H_
#define SLUICE_TESTS_CONFORMANCE_RANDOM_VALUES_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "sluice/ir/array.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/tensor_type.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/primitives/scalar_function.h"
#include "sluice/ops/tensor.h"
#include "sluice/tests/conformance/dice.h"

namespace sluice::conformance {

// The bound of whatever enters or leaves a graph.
inline constexpr int64_t kInterfaceBound = 9;

// Up to here, the dtype holds every whole number.
int64_t ExactLimit(DType dtype);

Array RandomArray(Dice& dice, const TensorType& type);

struct Value {
  const TensorType& type() const { return tensor.type(); }
  DType dtype() const { return tensor.dtype(); }
  const Shape& shape() const { return tensor.shape(); }

  Tensor tensor;
  int64_t bound = kInterfaceBound;  // Means nothing unless it is a float.
  bool writable = true;
  bool used = false;
  // Never picked: a literal, or a step on the way that breaks the invariant.
  bool hidden = false;
  // A variable or by-ref input, which must end within kInterfaceBound.
  bool lasting = false;
};

class Values {
 public:
  // No tensor gets many more than `max_elements`. `declare` makes an input or a
  // variable, where the graph can have more.
  Values(Builder& builder, Dice& dice, int64_t max_elements,
         std::function<Value(const TensorType&)> declare = nullptr);

  Builder& builder() { return builder_; }
  Dice& dice() { return dice_; }
  int64_t max_elements() const { return max_elements_; }
  std::deque<Value>& all() { return values_; }
  // Since the execution context last changed.
  std::vector<Operation>& operations() { return operations_; }

  DType RandomDType();
  Shape RandomShape(int rank);

  Value* Add(Value value);
  Value* Constant(const Array& array, int64_t bound);
  Value* Literal(DType dtype, int64_t value);
  // A constant, input or variable that is new.
  Value* Source(const TensorType& type);
  // Any value, most likely a recent one. Null if `accept` takes none.
  Value* Pick(const std::function<bool(const Value&)>& accept);
  Value* Pick();
  // A value of this type: an existing one, or one adapted from any other.
  Value* Like(const TensorType& type);

  // With `in_place`, the first operand is updated and returned.
  Value* Apply(const Primitive& primitive, const std::vector<Value*>& operands,
               int64_t bound, bool in_place = false);
  Value* Apply(ScalarFunction function, const std::vector<Value*>& operands,
               int64_t bound, bool in_place = false);
  Value* Cast(Value* x, DType dtype);
  // Repeats, cuts and casts x, which is not empty, to fit.
  Value* Adapt(Value* x, const TensorType& type);
  // x, or something made from it, within `bound`.
  Value* Tame(Value* x, int64_t bound, bool in_place = false);
  // The same for an x that may hold infinities.
  Value* Clamp(Value* x, int64_t bound, bool in_place = false);
  void TameLasting();

 private:
  Builder& builder_;
  Dice& dice_;
  int64_t max_elements_;
  std::function<Value(const TensorType&)> declare_;
  DType favourite_;
  std::deque<Value> values_;
  std::vector<Operation> operations_;
};

// Adds one op, or a few that belong together. Never control flow.
void AddRandomOp(Values& values);

// Any kind, in any groups that so many replicas allow.
void AddRandomCollective(Values& values, int replicas);

// As one op or spelled out, and perhaps with its gradients.
void AddRandomAttention(Values& values);

}  // namespace sluice::conformance

#endif  // SLUICE_TESTS_CONFORMANCE_RANDOM_VALUES_H_

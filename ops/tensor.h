// Handles to the tensors and ops of a program that is being built.
//
// A Tensor names storage, not a moment: every copy sees an in-place update. A
// refused call returns an inert handle, which carries the error, looks like an
// f32 scalar, and makes every op that it is given to inert too. Handles may
// outlive their Builder.

#ifndef SLUICE_OPS_TENSOR_H_
#define SLUICE_OPS_TENSOR_H_

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "sluice/ir/array.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/id.h"
#include "sluice/ir/tensor_type.h"
#include "sluice/ops/dim.h"

namespace sluice {

namespace internal {
struct Access;
struct BuilderState;
struct Draft;
struct TensorState;
}  // namespace internal

class Operand;
class Operation;

class Tensor {
 public:
  // An inert handle.
  Tensor() = default;

  // Why the handle is inert, or success.
  const absl::Status& status() const;
  bool ok() const { return status().ok(); }

  // These count only the positional axes.
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }

  // The named axes, in axis order.
  const std::vector<Dim>& dims() const;

  // The contents, if this is a constant.
  std::optional<Array> constant() const;
  // The current version, and the op that made it. Inputs, variables and
  // constants have no producer until they are updated.
  ValueId value() const;
  Operation producer() const;

  // "f32[2,3]", or "f32[i=2,3]" with a named axis.
  std::string ToString() const;

  // The same tensor with its leading positional axes named: x[i], x[{i, j}].
  // Binds each Dim to its extent.
  Tensor operator[](const DimList& dims) const;
  // Makes Dims positional again, ahead of the other positional axes. A nested
  // list merges into one axis: x.Order({{i, j}, k}).
  Tensor Order(const std::vector<DimList>& axes,
               Location where = Location::current()) const;
  // As the function Split.
  std::vector<Tensor> Split(const SplitSizes& sizes, const Axis& axis = 0,
                            Location where = Location::current()) const;

  // Identity. Equal() and NotEqual() compare elements.
  bool operator==(const Tensor& other) const;

  // Elementwise, as the functions of elementwise.h.
  friend Tensor operator-(const Operand& x);
  friend Tensor operator~(const Operand& x);
  friend Tensor operator+(const Operand& a, const Operand& b);
  friend Tensor operator-(const Operand& a, const Operand& b);
  friend Tensor operator*(const Operand& a, const Operand& b);
  friend Tensor operator/(const Operand& a, const Operand& b);
  friend Tensor operator%(const Operand& a, const Operand& b);
  friend Tensor operator&(const Operand& a, const Operand& b);
  friend Tensor operator|(const Operand& a, const Operand& b);
  friend Tensor operator^(const Operand& a, const Operand& b);
  friend Tensor operator<<(const Operand& a, const Operand& b);
  friend Tensor operator>>(const Operand& a, const Operand& b);
  friend Tensor operator<(const Operand& a, const Operand& b);
  friend Tensor operator<=(const Operand& a, const Operand& b);
  friend Tensor operator>(const Operand& a, const Operand& b);
  friend Tensor operator>=(const Operand& a, const Operand& b);

  // In place: `x += y` changes x for every handle, while `x = x + y` points
  // this one handle at a new tensor.
  Tensor operator+=(const Operand& other) const;
  Tensor operator-=(const Operand& other) const;
  Tensor operator*=(const Operand& other) const;
  Tensor operator/=(const Operand& other) const;
  Tensor operator%=(const Operand& other) const;
  Tensor operator&=(const Operand& other) const;
  Tensor operator|=(const Operand& other) const;
  Tensor operator^=(const Operand& other) const;
  Tensor operator<<=(const Operand& other) const;
  Tensor operator>>=(const Operand& other) const;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Tensor& tensor) {
    sink.Append(tensor.ToString());
  }

 private:
  friend struct internal::Access;

  std::shared_ptr<internal::TensorState> state_;
};

template <typename T>
concept Literal = std::is_arithmetic_v<T>;

// What an op takes: a tensor or a literal, and the line that gave it. A literal
// becomes a scalar constant with the dtype of the tensor beside it, or else
// i32, f32 or bool. An integer or bool dtype must hold it exactly.
// NOLINTBEGIN(google-explicit-constructor): these are parameter types.
class Operand {
 public:
  Operand(Tensor tensor, Location where = Location::current())
      : tensor_(std::move(tensor)), where_(where) {}
  template <Literal T>
  Operand(T literal, Location where = Location::current())
      : literal_(literal),
        is_literal_(true),
        default_dtype_(std::is_same_v<T, bool> ? kBool
                       : std::is_integral_v<T> ? kI32
                                               : kF32),
        where_(where) {}

  bool is_literal() const { return is_literal_; }
  const Tensor& tensor() const { return tensor_; }
  // Wide enough for every double and every 64-bit integer.
  long double literal() const { return literal_; }
  DType dtype() const { return is_literal_ ? default_dtype_ : tensor_.dtype(); }
  Location where() const { return where_; }

 private:
  Tensor tensor_;
  long double literal_ = 0;
  bool is_literal_ = false;
  DType default_dtype_ = kF32;
  Location where_;
};

// Tensors and literals in braces and vectors, flattened to any depth.
class Operands {
 public:
  Operands() = default;
  Operands(const Operand& operand) : flat_{operand} {}
  Operands(const Tensor& tensor) : flat_{Operand(tensor)} {}
  template <Literal T>
  Operands(T literal) : flat_{Operand(literal)} {}
  Operands(std::initializer_list<Operands> lists) {
    for (const Operands& list : lists) Append(list);
  }
  template <std::convertible_to<Operands> T>
  Operands(const std::vector<T>& lists) {
    for (const T& list : lists) Append(list);
  }

  const std::vector<Operand>& flat() const { return flat_; }

 private:
  void Append(const Operands& list);

  std::vector<Operand> flat_;
};
// NOLINTEND(google-explicit-constructor)

// One op of a graph.
class Operation {
 public:
  // An inert handle.
  Operation();

  // Why the handle is inert, or success.
  const absl::Status& status() const { return status_; }
  bool ok() const { return status_.ok(); }
  OpId id() const { return id_; }

  // By slot.
  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& outputs() const { return outputs_; }
  // An index that does not exist gives an inert tensor with kOutOfRange.
  Tensor input(int slot) const;
  Tensor output(int index) const;

 private:
  friend struct internal::Access;

  absl::Status status_;
  std::shared_ptr<internal::BuilderState> builder_;
  const internal::Draft* draft_ = nullptr;
  OpId id_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
};

}  // namespace sluice

#endif  // SLUICE_OPS_TENSOR_H_

// A tensor as the reference holds it: a type and one Number for each element.

#ifndef SLUICE_TESTS_REFERENCE_DENSE_H_
#define SLUICE_TESTS_REFERENCE_DENSE_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/ir/array.h"
#include "sluice/ir/tensor_type.h"
#include "sluice/tests/reference/number.h"

namespace sluice::reference {

using Index = std::vector<int64_t>;

// Visits every index of `shape` in row-major order.
void ForEachIndex(const Shape& shape,
                  absl::FunctionRef<void(const Index&)> visit);

struct Dense {
  static Dense Of(const Array& array);
  static Dense Generate(const TensorType& type,
                        absl::FunctionRef<Number(const Index&)> element);

  Array ToArray() const;

  // The tensor broadcasts: leading coordinates that it lacks, and those along
  // its axes of extent 1, are ignored.
  int64_t Position(const Index& index) const;
  Number operator[](const Index& index) const {
    return elements[Position(index)];
  }
  Number& operator[](const Index& index) { return elements[Position(index)]; }

  TensorType type;
  std::vector<Number> elements;
};

}  // namespace sluice::reference

#endif  // SLUICE_TESTS_REFERENCE_DENSE_H_

#include "sluice/tests/reference/dense.h"

#include <cstddef>
#include <cstdint>

namespace sluice::reference {

void ForEachIndex(const Shape& shape,
                  absl::FunctionRef<void(const Index&)> visit) {
  Index index(shape.size());
  for (int64_t left = ElementCount(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

Dense Dense::Of(const Array& array) {
  Dense dense = {array.type(), std::vector<Number>(array.element_count())};
  const std::byte* address = array.bytes().data();
  const int64_t size = ByteSize(array.dtype());
  for (Number& element : dense.elements) {
    element = LoadNumber(dense.type.dtype, address);
    address += size;
  }
  return dense;
}

Dense Dense::Generate(const TensorType& type,
                      absl::FunctionRef<Number(const Index&)> element) {
  Dense dense = {type, std::vector<Number>(type.element_count())};
  Number* next = dense.elements.data();
  ForEachIndex(type.shape,
               [&](const Index& index) { *next++ = element(index); });
  return dense;
}

Array Dense::ToArray() const {
  Array array = Array::Zeros(type).value();
  std::byte* address = array.mutable_bytes().data();
  const int64_t size = ByteSize(type.dtype);
  for (Number element : elements) {
    StoreNumber(type.dtype, element, address);
    address += size;
  }
  return array;
}

int64_t Dense::Position(const Index& index) const {
  const int64_t* coordinate = index.data() + (index.size() - type.shape.size());
  const int64_t* extent = type.shape.data();
  int64_t position = 0;
  for (size_t left = type.shape.size(); left > 0; --left) {
    if (*extent != 1) position = position * *extent + *coordinate;
    ++extent;
    ++coordinate;
  }
  return position;
}

}  // namespace sluice::reference

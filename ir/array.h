// A dense, row-major tensor in host memory.
//
// An Array is a value. Copies share their bytes until one is written, so
// passing weights around costs nothing. An array that was loaded from a file
// may leave its bytes there until they are needed.

#ifndef SLUICE_IR_ARRAY_H_
#define SLUICE_IR_ARRAY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/ir/convert.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/tensor_type.h"

namespace sluice {
namespace internal {
class Deferred;
}  // namespace internal

class Array {
 public:
  // Of the memory that an Array allocates.
  static constexpr int64_t kAlignment = 64;

  // f32[0].
  Array() = default;

  // Fails if the type is invalid or the memory cannot be had.
  static absl::StatusOr<Array> Zeros(TensorType type);

  // Copies `bytes`, which must be exactly as many as the type needs. Any byte
  // but zero is a true bool.
  static absl::StatusOr<Array> FromBytes(TensorType type,
                                         absl::Span<const std::byte> bytes);

  // Array::FromValues<float>({2, 2}, {1, 2, 3, 4}).
  template <Element T>
  static absl::StatusOr<Array> FromValues(Shape shape,
                                          absl::Span<const T> values) {
    return FromBytes({kDTypeOf<T>, std::move(shape)},
                     {reinterpret_cast<const std::byte*>(values.data()),
                      values.size() * sizeof(T)});
  }

  // A rank-0 array.
  template <Element T>
  static Array Scalar(T value) {
    return FromValues<T>({}, absl::MakeSpan(&value, 1)).value();
  }

  // Uses memory that is never written, such as part of a mapped file, and keeps
  // it alive. `data` must hold the whole type. Memory that is not aligned for
  // the dtype, and bools, are copied instead.
  static absl::StatusOr<Array> Share(TensorType type,
                                     std::shared_ptr<const std::byte> data);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t element_count() const { return type_.element_count(); }

  absl::Span<const std::byte> bytes() const {
    return {data(), static_cast<size_t>(type_.byte_size())};
  }
  // Copies the bytes first if they are shared.
  absl::Span<std::byte> mutable_bytes();

  // The elements. T must be the C++ type of dtype().
  template <Element T>
  absl::Span<const T> values() const {
    CheckDType(kDTypeOf<T>);
    return absl::MakeSpan(reinterpret_cast<const T*>(data()), element_count());
  }
  template <Element T>
  absl::Span<T> mutable_values() {
    CheckDType(kDTypeOf<T>);
    return absl::MakeSpan(reinterpret_cast<T*>(mutable_bytes().data()),
                          element_count());
  }

  // Sets every element to `value`, converted as by a cast.
  template <Element T>
  void Fill(T value) {
    VisitDType(dtype(), [&]<typename To>(std::type_identity<To>) {
      const To element = ConvertElement<To>(value);
      Repeat(&element);
    });
  }

  // The elements converted to another dtype, as by a cast.
  absl::StatusOr<Array> Cast(DType dtype) const;
  // The same elements, shared, under another shape.
  absl::StatusOr<Array> Reshape(Shape shape) const;

  // "f32[3] {1, 2, 3}". Only the first few elements are shown.
  std::string ToString() const;

  // The same type and the same bytes.
  bool operator==(const Array& other) const;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Array& array) {
    sink.Append(array.ToString());
  }

 private:
  friend class internal::Deferred;

  const std::byte* data() const;
  void CheckDType(DType dtype) const;
  void Repeat(const void* element);

  TensorType type_ = {kF32, {0}};
  std::shared_ptr<const std::byte> data_;
  std::shared_ptr<internal::Deferred> deferred_;
  bool owns_data_ = true;
};

}  // namespace sluice

#endif  // SLUICE_IR_ARRAY_H_

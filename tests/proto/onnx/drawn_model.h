// A small ONNX model whose tensors are drawn at random.

#ifndef SLUICE_TESTS_PROTO_ONNX_DRAWN_MODEL_H_
#define SLUICE_TESTS_PROTO_ONNX_DRAWN_MODEL_H_

#include <cmath>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gtest/gtest.h"
#include "sluice/tests/proto/onnx/model_text.h"

namespace sluice::onnx::text {

// A node of ONNX Runtime's own domain.
inline std::string Contrib(std::string_view outputs, std::string_view op,
                           std::string_view inputs,
                           std::string_view more = "") {
  return Op(outputs, op, inputs,
            absl::StrCat("domain: 'com.microsoft' ", more));
}

class DrawnModel : public ModelTest {
 protected:
  static constexpr int kUint4 = 21;
  static constexpr int kInt4 = 22;

  // Floats lie within `bound` of 0, and bytes anywhere.
  Array Draw(DType dtype, const Shape& shape, float bound = 1) {
    Array array = Array::Zeros({dtype, shape}).value();
    if (dtype == kF32) {
      std::uniform_real_distribution<float> uniform(-bound, bound);
      for (float& x : array.mutable_values<float>()) x = uniform(random_);
    } else {
      for (std::byte& byte : array.mutable_bytes())
        byte = static_cast<std::byte>(random_() >> 8);
    }
    return array;
  }

  void Given(const std::string& name, const Array& array) {
    tensors_ += In(name, absl::StrJoin(array.shape(), " "), CodeOf(array));
    inputs_.push_back({name, array});
  }
  void Given(const std::string& name, const Shape& shape, DType dtype = kF32) {
    Given(name, Draw(dtype, shape));
  }

  // The initializer has the array's bytes, whatever type it claims.
  void Fixed(const std::string& name, const Array& array, int code,
             const Shape& shape) {
    const std::string_view bytes(
        reinterpret_cast<const char*>(array.bytes().data()),
        array.bytes().size());
    absl::StrAppend(&tensors_, "initializer { name: '", name,
                    "' data_type: ", code, " dims: [",
                    absl::StrJoin(shape, ","), "] raw_data: '",
                    absl::CEscape(bytes), "' } ");
  }
  void Fixed(const std::string& name, const Array& array) {
    Fixed(name, array, CodeOf(array), array.shape());
  }
  void Fixed(const std::string& name, const Shape& shape, DType dtype = kF32) {
    Fixed(name, Draw(dtype, shape));
  }

  // Of nodes that make "y".
  absl::StatusOr<Program> ImportNodes(std::string_view nodes) const {
    return ImportOnnx(Save(absl::StrCat(tensors_, nodes, Out("y")), "", 23));
  }
  Array RunNodes(std::string_view nodes) const {
    return Run(ImportNodes(nodes), inputs_)[0];
  }

  static void ExpectNear(const Array& actual, const Array& expected,
                         double tolerance = 1e-5) {
    ASSERT_EQ(actual.type(), expected.type());
    const Array a = actual.Cast(kF64).value();
    const Array b = expected.Cast(kF64).value();
    for (int64_t i = 0; i < a.element_count(); ++i)
      ASSERT_NEAR(a.values<double>()[i], b.values<double>()[i], tolerance) << i;
  }
  void ExpectSame(std::string_view nodes, std::string_view plain,
                  double tolerance = 1e-5) const {
    SCOPED_TRACE(nodes);
    ExpectNear(RunNodes(nodes), RunNodes(plain), tolerance);
  }

  std::string tensors_;
  std::vector<NamedArray> inputs_;

 private:
  static int CodeOf(const Array& array) {
    const std::map<DType, int> codes = {{kF32, 1}, {kU8, 2},  {kI8, 3},
                                        {kI32, 6}, {kI64, 7}, {kBool, 9}};
    return codes.at(array.dtype());
  }

  std::minstd_rand random_;  // NOLINT: the same numbers every time.
};

}  // namespace sluice::onnx::text

#endif  // SLUICE_TESTS_PROTO_ONNX_DRAWN_MODEL_H_

#include "sluice/tests/conformance/op_table.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/tests/conformance/rows.h"
#include "sluice/tests/reference/dense.h"

namespace sluice::conformance {
namespace {

struct Section {
  std::string_view name;
  void (*add_rows)(Rows&);
};

constexpr Section kSections[] = {
    {"Unary", UnaryRows},
    {"Binary", BinaryRows},
    {"Casts", CastRows},
    {"Literals", LiteralRows},
    {"Movement", MovementRows},
    {"Layouts", LayoutRows},
    {"Indexing", IndexingRows},
    {"Reductions", ReductionRows},
    {"LongReductions", LongReductionRows},
    {"Scans", ScanRows},
    {"Sorts", SortRows},
    {"MatMul", MatMulRows},
    {"Convolution", ConvolutionRows},
    {"NarrowFloats", NarrowFloatRows},
    {"IntegerProducts", IntegerProductRows},
    {"Blocks", BlockRows},
    {"Pooling", PoolingRows},
    {"Normalisation", NormalisationRows},
    {"Attention", AttentionRows},
    {"SpelledAttention", SpelledAttentionRows},
};

// "Sum#4 f32[2,3] axes=[1]": enough to find the row in its file.
std::string Describe(const Graph& graph, OpId id) {
  if (!id.valid()) return "an operand";
  std::string text = graph.OpName(id);
  for (ValueId operand : graph.op(id).operands) {
    absl::StrAppend(&text, " ", graph.type(operand));
  }
  for (const auto& [name, value] : graph.op(id).primitive.attributes()) {
    if (const auto* list = std::get_if<prim::Ints>(&value)) {
      absl::StrAppend(&text, " ", name, "=", ShapeToString(*list));
    } else if (const auto* number = std::get_if<int64_t>(&value)) {
      absl::StrAppend(&text, " ", name, "=", *number);
    } else if (name != "function") {
      absl::StrAppend(&text, " ", std::get<std::string>(value));
    }
  }
  return text;
}

}  // namespace

Array ArrayOf(DType dtype, const std::vector<Number>& values) {
  reference::Dense dense = {{dtype, {std::ssize(values)}}, values};
  for (Number& value : dense.elements) {
    value = reference::Convert(value, kI64, dtype);
  }
  return dense.ToArray();
}

Tensor Rows::Given(const Array& array) {
  inputs_.push_back(array);
  return builder_.Input(absl::StrCat("x", inputs_.size()), array.type());
}

Tensor Rows::Small(const TensorType& type, int64_t bound) {
  return Given(dice_.Integers(type, -bound, bound));
}

Tensor Rows::Noise(const TensorType& type) {
  return Small(type, IsFloat(type.dtype) ? 100 : INT64_MAX);
}

Tensor Rows::Weights(const TensorType& type, int64_t bound) {
  return builder_.Constant(dice_.Integers(type, -bound, bound));
}

Tensor Rows::Op(const Primitive& primitive, const Tensors& operands) {
  return builder_.Apply(primitive, operands).output(0);
}

Tensor Rows::Op(ScalarFunction function, const Tensors& operands) {
  return Op(prim::Elementwise{function}, operands);
}

void Rows::Expect(const Tensor& result, const Tolerance& tolerance) {
  CHECK_OK(builder_.status());
  builder_.Output(
      absl::StrCat("row ", tolerances_.size(), ", ",
                   Describe(builder_.program().main(), result.producer().id())),
      result);
  tolerances_.push_back(tolerance);
}

Case Rows::Finish(std::string name) {
  return WithExpectations({.name = std::move(name),
                           .program = builder_.Build().value(),
                           .actions = {{.given = inputs_}},
                           .tolerances = tolerances_});
}

std::vector<std::string> OpCaseNames() {
  std::vector<std::string> names;
  for (const Section& section : kSections) names.emplace_back(section.name);
  return names;
}

Case OpCase(std::string_view name) {
  const Section* section = std::ranges::find(kSections, name, &Section::name);
  CHECK(section != std::end(kSections)) << "no case is named " << name;
  Rows rows;
  section->add_rows(rows);
  return rows.Finish(std::string(name));
}

}  // namespace sluice::conformance

#include "sluice/tests/ops/fixture.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace sluice {

testing::AssertionResult Fails(const absl::Status& status,
                               std::string_view words, absl::StatusCode code) {
  if (status.code() == code && absl::StrContains(status.message(), words)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the status is " << status;
}

testing::AssertionResult Near(const Values& actual, const Values& expected,
                              double tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure()
           << actual.size() << " elements, not " << expected.size();
  }
  for (int i = 0; i < actual.size(); ++i) {
    const double got = actual[i];
    const double want = expected[i];
    if (got == want || (std::isnan(got) && std::isnan(want)) ||
        std::abs(got - want) / std::max(1.0, std::abs(want)) <= tolerance) {
      continue;
    }
    return testing::AssertionFailure()
           << "element " << i << " is " << got << ", not " << want;
  }
  return testing::AssertionSuccess();
}

Values ValuesOf(const Array& array) {
  const Array wide = array.Cast(kF64).value();
  return {wide.values<double>().begin(), wide.values<double>().end()};
}

Tensor BuilderFixture::Data(const TensorType& type, const Values& values) {
  return b.Variable(
      absl::StrCat("data", names_++),
      Array::FromValues<double>(type.shape, values).value().Cast(type.dtype));
}

Tensor BuilderFixture::Counting(const TensorType& type, int period) {
  Values values(type.element_count());
  for (int i = 0; i < values.size(); ++i) values[i] = i % period;
  return Data(type, values);
}

Tensor BuilderFixture::Noise(const Shape& shape, DType dtype) {
  std::mt19937 random(names_);
  Values values(ElementCount(shape));
  for (double& value : values)
    value = static_cast<int>(random() % 33) / 8.0 - 2;
  return Data({dtype, shape}, values);
}

std::vector<Values> BuilderFixture::Evaluate(const std::vector<Tensor>& tensors,
                                             Device device) {
  const int first = static_cast<int>(graph().outputs.size());
  for (const Tensor& tensor : tensors) {
    b.Output(absl::StrCat("result", names_++), tensor);
  }
  auto run = [&]() -> absl::StatusOr<Outputs> {
    const absl::StatusOr<Program> program = b.Build();
    if (!program.ok()) return program.status();
    absl::StatusOr<Session> session =
        Session::Create(*program, {.device = device});
    return session.ok() ? session->Run({}) : session.status();
  };
  const absl::StatusOr<Outputs> outputs = run();
  EXPECT_TRUE(outputs.ok()) << outputs.status();
  std::vector<Values> results(tensors.size());
  for (int i = 0; outputs.ok() && i < tensors.size(); ++i) {
    EXPECT_EQ((*outputs)[first + i].type(), tensors[i].type());
    results[i] = ValuesOf((*outputs)[first + i]);
  }
  return results;
}

Values BuilderFixture::Scalars(const std::vector<Tensor>& tensors) {
  Values all;
  for (const Values& values : Evaluate(tensors)) {
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

absl::Status BuilderFixture::ErrorOf(const std::function<void()>& build) {
  b = Builder();
  build();
  return b.status();
}

Strings BuilderFixture::Labels() const {
  Strings labels;
  for (const Op& op : graph().ops) labels.emplace_back(op.primitive.label());
  return labels;
}

}  // namespace sluice

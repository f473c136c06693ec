#include "sluice/tools/cli/device_check.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/session.h"
#include "sluice/ir/array.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/program.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/ops.h"

namespace sluice::cli {
namespace {

constexpr int64_t kSide = 32;

// Each program maps a kSide by kSide f32 matrix to one f32 result.
struct Trial {
  std::string_view name;
  Tensor (*build)(Builder& b, const Tensor& x);
};

Tensor BranchInLoop(Builder& b, const Tensor& x) {
  const Subgraph halve =
      b.Subgraph("halve", [](const Tensor& v) { return v / 2; }, x);
  const Subgraph mix = b.Subgraph(
      "mix", [](const Tensor& v) { return MatMul(v, v) / kSide + 1; }, x);
  const auto pass = [&](const Tensor& v, const Tensor& n) {
    return std::vector{
        n < 4, If(Equal(n % 2, 0), {mix, {v}}, {halve, {v}}).output(0), n + 1};
  };
  const Tensor n = b.Zeros({kI32, {}});
  return While(n < 1, {b.Subgraph("pass", pass, x, n), {x, n}}).output(0);
}

constexpr std::array<Trial, 9> kTrials = {{
    {"elementwise and transpose",
     [](Builder&, const Tensor& x) { return Gelu(x) * SwapAxes(x, 0, 1); }},
    {"softmax and layer norm",
     [](Builder&, const Tensor& x) { return LayerNorm(Softmax(x)); }},
    {"integer scan",
     [](Builder&, const Tensor& x) {
       return Cast(CumSum(Cast(x * 8, kI64), 0), kF32);
     }},
    {"f32 product",
     [](Builder&, const Tensor& x) { return Relu(MatMul(x, x) + Max(x, 0)); }},
    {"bf16 product",
     [](Builder&, const Tensor& x) {
       const Tensor signs = Cast(Sign(x), kBF16);
       return Cast(MatMul(signs, SwapAxes(signs, 0, 1)), kF32);
     }},
    {"convolution",
     [](Builder&, const Tensor& x) {
       return Conv(Reshape(x, {1, 16, 8, 8}), Reshape(x, {16, 16, 2, 2}),
                   {.padding = {1}});
     }},
    {"bf16 convolution",
     [](Builder&, const Tensor& x) {
       const Tensor signs = Cast(Sign(x), kBF16);
       return Cast(
           Conv(Reshape(signs, {1, 16, 8, 8}), Reshape(signs, {16, 16, 2, 2})),
           kF32);
     }},
    {"branch in a loop", BranchInLoop},
    {"variable",
     [](Builder& b, const Tensor& x) {
       return Accumulate(b.Variable("total", Array::Zeros(x.type())), x);
     }},
}};

// The result of the second run, in f32.
absl::StatusOr<Array> RunTwice(absl::StatusOr<Session> session) {
  SLUICE_RETURN_IF_ERROR(session.status());
  SLUICE_ASSIGN_OR_RETURN(Array x, Array::Zeros({kF32, {kSide, kSide}}));
  std::minstd_rand random;  // NOLINT: the same input every time.
  // Eighths, so that sums of products are exact in any order.
  for (float& value : x.mutable_values<float>()) {
    value = static_cast<float>(random() % 17) / 8 - 1;
  }
  SLUICE_RETURN_IF_ERROR(session->Run({{"x", x}}).status());
  SLUICE_ASSIGN_OR_RETURN(const Outputs outputs, session->Run({{"x", x}}));
  return outputs[0];
}

absl::Status Compare(
    const Trial& trial,
    absl::FunctionRef<absl::StatusOr<Session>(const Program&)> create) {
  Builder b;
  b.Output("y", trial.build(b, b.Input("x", {kF32, {kSide, kSide}})));
  SLUICE_ASSIGN_OR_RETURN(const Program program, std::move(b).Build());
  SLUICE_ASSIGN_OR_RETURN(const Array expected,
                          RunTwice(Session::Create(program)));
  SLUICE_ASSIGN_OR_RETURN(const Array actual, RunTwice(create(program)));
  for (int64_t i = 0; i < expected.element_count(); ++i) {
    const float want = expected.values<float>()[i];
    const float got = actual.values<float>()[i];
    if (std::abs(got - want) <= 1e-5F * (1 + std::abs(want))) continue;
    return FailedPrecondition("element ", i, " is ", got, ", but ", want,
                              " on the CPU");
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Comparison> CompareWithCpu(
    absl::FunctionRef<absl::StatusOr<Session>(const Program&)> create) {
  std::vector<Comparison> comparisons;
  comparisons.reserve(kTrials.size());
  for (const Trial& trial : kTrials) {
    comparisons.push_back({std::string(trial.name), Compare(trial, create)});
  }
  return comparisons;
}

}  // namespace sluice::cli

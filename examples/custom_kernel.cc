// Lets heat spread over a plate, with a kernel of our own inside a While, until
// the temperature stops changing.

#include <cmath>
#include <cstdint>
#include <iostream>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "examples/heat_kernels.h"
#include "sluice/sluice.h"

namespace {

using namespace sluice;  // NOLINT(google-build-using-namespace)

constexpr int64_t kRows = 24;
constexpr int64_t kColumns = 32;
constexpr int kMostSteps = 100000;

// Each cell is the mean of its four neighbours, so this is the steady state of
// a plate whose edges are held at these values.
double Steady(int64_t i, int64_t j) {
  return static_cast<double>(i * i - j * j + 3 * i * j) / 100;
}

// Cold but for its edges.
Array Plate() {
  std::vector<double> cells;
  for (int64_t i = 0; i < kRows; ++i) {
    for (int64_t j = 0; j < kColumns; ++j) {
      const bool is_edge = i % (kRows - 1) == 0 || j % (kColumns - 1) == 0;
      cells.push_back(is_edge ? Steady(i, j) : 0);
    }
  }
  return Array::FromValues<double>({kRows, kColumns}, cells).value();
}

}  // namespace

int main() {
  // [launch]
  Builder b;
  const Tensor plate = b.Input("plate", {kF64, {kRows, kColumns}});
  const Subgraph step = b.Subgraph(
      "step",
      [&](const Tensor& now, const Tensor& steps) {
        const Tensor next = Copy(now);
        const Tensor change = b.Zeros({kF64, {}});
        Launch(heat::DiffuseKernel(), {kRows - 2, kColumns - 2},
               {0.24, now, next, change});
        return std::vector{change > 1e-9, next, steps + 1};
      },
      plate, TensorType{kI32, {}});
  const CallSite loop = While(true, {step, {plate, 0}}, kMostSteps);
  b.Output("plate", loop.output(0));
  b.Output("steps", loop.output(1));

  const SessionOptions options = {.device = Device::Default(),
                                  .kernels = {heat::DiffuseKernel()}};
  Session session =
      Session::Create(std::move(b).Build().value(), options).value();
  // [/launch]

  const Outputs outputs = session.Run({{"plate", Plate()}}).value();
  const int32_t steps = outputs[1].values<int32_t>()[0];
  CHECK_LT(steps, kMostSteps);
  const auto cells = outputs[0].values<double>();
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    CHECK_LT(std::abs(cells[i] - Steady(i / kColumns, i % kColumns)), 1e-6);
  }
  std::cout << "Reached the steady state on " << session.device().ToString()
            << " after " << steps << " steps\n";
}

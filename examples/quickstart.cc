// Builds a program with a Call, an If and a loop, prints its schedule, saves
// it, loads it, runs it and checks the result.

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "sluice/sluice.h"

namespace {

using namespace sluice;  // NOLINT(google-build-using-namespace)

constexpr int kRows = 256;
constexpr int kWidth = 64;
constexpr int kPasses = 3;

Array Waves(const Shape& shape, float frequency) {
  Array array = Array::Zeros({kF32, shape}).value();
  float phase = 0;
  for (float& value : array.mutable_values<float>()) {
    value = std::sin(phase += frequency) / 4;
  }
  return array;
}

absl::StatusOr<Program> BuildProgram(const Array& weights) {
  // [build]
  Builder b;
  Tensor x = b.Input("x", {kF32, {kRows, kWidth}});
  Tensor w = b.Variable("w", weights);
  Subgraph layer = b.Subgraph(
      "layer", [](Tensor x, Tensor w) { return Tanh(MatMul(x, w)); }, x, w);

  // Written like this, both large results would be in memory at once.
  Tensor shallow = Call(layer, {x, w}).output(0);
  Tensor deep = Repeat(kPasses, {layer, {x, w}}).output(0);
  Tensor y = Max(shallow, 0);
  y += Max(deep, 0);

  Subgraph halve = b.Subgraph("halve", [](Tensor y) { return y / 2; }, y);
  Subgraph keep = b.Subgraph("keep", [](Tensor y) { return y; }, y);
  b.Output("y", If(Max(y) > 1, {halve, {y}}, {keep, {y}}).output(0));
  absl::StatusOr<Program> program = std::move(b).Build();
  // [/build]
  return program;
}

// The same computation in plain loops.
std::vector<double> Expected(const Array& x, const Array& w) {
  std::vector<double> rows(x.values<float>().begin(), x.values<float>().end());
  std::vector<double> y(kWidth);
  for (int pass = 1; pass <= kPasses; ++pass) {
    std::vector<double> next(rows.size());
    std::vector<double> highest(kWidth, -1);
    for (int at = 0; at < kRows * kWidth; ++at) {
      const int column = at % kWidth;
      for (int k = 0; k < kWidth; ++k) {
        next[at] +=
            rows[at - column + k] * w.values<float>()[k * kWidth + column];
      }
      next[at] = std::tanh(next[at]);
      highest[column] = std::max(highest[column], next[at]);
    }
    rows = std::move(next);
    if (pass != 1 && pass != kPasses) continue;
    for (int column = 0; column < kWidth; ++column)
      y[column] += highest[column];
  }
  if (std::ranges::max(y) > 1) {
    for (double& value : y) value /= 2;
  }
  return y;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): from == on std::variant.
int main() {
  const Array weights = Waves({kWidth, kWidth}, 0.1F);
  const Array x = Waves({kRows, kWidth}, 0.12F);
  const Program built = BuildProgram(weights).value();

  // [schedule]
  const Schedule schedule = ScheduleGraph(built).value();
  std::cout << "Schedule:";
  for (OpId op : schedule.order) std::cout << " " << built.main().OpName(op);
  std::cout << "\nPeak memory: " << schedule.peak_bytes << " bytes, against "
            << schedule.creation_order_peak_bytes << " in creation order\n";
  // [/schedule]
  CHECK_LT(schedule.peak_bytes, schedule.creation_order_peak_bytes);

  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() /
      ("sluice-quickstart-" + std::to_string(getpid()));
  std::filesystem::create_directory(folder);
  // [save]
  CHECK_OK(SaveProgram(built, folder / "model.sluice"));
  absl::StatusOr<Program> program = LoadProgram(folder / "model.sluice");
  // [/save]
  std::filesystem::remove_all(folder);
  CHECK(program.value() == built);
  std::cout << "Saved and loaded: the same program\n";

  // [run]
  Session session =
      Session::Create(*program, {.device = Device::Default()}).value();
  const Array y = session.Run({{"x", x}}).value()[0];
  // [/run]
  std::cout << "Ran on " << session.device().ToString() << " in an arena of "
            << session.memory().arena_bytes << " bytes: " << y.ToString()
            << "\n";

  const std::vector<double> expected = Expected(x, weights);
  for (int i = 0; i < kWidth; ++i) {
    CHECK_LT(std::abs(y.values<float>()[i] - expected[i]), 1e-4);
  }
  std::cout << "The result agrees with plain C++\n";
}

// Users' kernels on the CPU, beside the same loops written by hand on oneTBB.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "oneapi/tbb/blocked_range.h"
#include "oneapi/tbb/info.h"
#include "oneapi/tbb/parallel_for.h"
#include "oneapi/tbb/task_arena.h"
#include "sluice/backends/kernel/launch.h"
#include "sluice/backends/session.h"
#include "sluice/ops/builder.h"
#include "tests/backends/kernel/sample_kernels.h"

namespace sluice {
namespace {

using Range = tbb::blocked_range<int64_t>;

double Microseconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(
             std::chrono::steady_clock::now() - start)
      .count();
}

// Both sides read one input and update one array. `launch` adds the kernel.
void Compare(std::string_view name, const Shape& from, const Shape& to,
             const std::function<void(Tensor, Tensor)>& launch,
             const std::function<void(const float*, float*)>& by_hand) {
  Array input = Array::Zeros({kF32, from}).value();
  float next = 0;
  for (float& x : input.mutable_values<float>())
    x = next = next > 90 ? 0 : next + 7;
  const std::vector<BufferView> inputs = {BufferView::Reading(input)};
  Builder b;
  const Tensor x = b.Input("x", input.type());
  launch(x, b.Variable("y", Array::Zeros({kF32, to})));
  const Program program = std::move(b).Build().value();

  for (int threads : {1, tbb::info::default_concurrency()}) {
    Session session =
        Session::Create(program, {.threads = threads,
                                  .kernels = {samples::AxpyKernel(),
                                              samples::BlurKernel()}})
            .value();
    Array y = Array::Zeros({kF32, to}).value();
    float* target = y.mutable_values<float>().data();
    const float* source = input.values<float>().data();
    tbb::task_arena arena(threads);

    // Short turns, so that both meet the same machine. The first run of a turn
    // brings the threads over, and the data into the cache.
    std::vector<double> times[2];
    const std::function<void()> sides[] = {
        [&] { CHECK_OK(session.RunInto(inputs, {})); },
        [&] { arena.execute([&] { by_hand(source, target); }); }};
    for (int turn = 0; turn < 40; ++turn) {
      sides[turn % 2]();
      for (int run = 0; run < 10; ++run) {
        times[turn % 2].push_back(Microseconds(sides[turn % 2]));
      }
    }
    CHECK(session.ReadVariable("y").value() == y);
    for (std::vector<double>& each : times) std::ranges::sort(each);
    const double kernel = times[0][times[0].size() / 2];
    const double hand = times[1][times[1].size() / 2];
    absl::PrintF("%-8s %-14s %7d %11.1f %11.1f %6.2f\n", name,
                 ShapeToString(to), threads, kernel, hand, kernel / hand);
  }
}

void Axpy(int64_t size) {
  Compare(
      "axpy", {size}, {size},
      [=](const Tensor& x, const Tensor& y) {
        Launch(samples::AxpyKernel(), {size}, {0.5, x, y});
      },
      [=](const float* x, float* y) {
        tbb::parallel_for(Range(0, size), [=](const Range& range) {
          for (int64_t i = range.begin(); i < range.end(); ++i)
            y[i] += 0.5F * x[i];
        });
      });
}

void Blur(int64_t rows, int64_t columns) {
  Compare(
      "stencil", {rows + 2, columns + 2}, {rows, columns},
      [=](const Tensor& x, const Tensor& y) {
        Launch(samples::BlurKernel(), {rows, columns}, {x, y});
      },
      [=](const float* x, float* y) {
        tbb::parallel_for(Range(0, rows), [=](const Range& range) {
          const int64_t pitch = columns + 2;
          for (int64_t i = range.begin(); i < range.end(); ++i) {
            const float* row = x + (i + 1) * pitch + 1;
            for (int64_t j = 0; j < columns; ++j) {
              y[i * columns + j] = 0.25F * (row[j - pitch] + row[j + pitch] +
                                            row[j - 1] + row[j + 1]);
            }
          }
        });
      });
}

}  // namespace
}  // namespace sluice

int main() {
  absl::PrintF("%-8s %-14s %7s %11s %11s %6s\n", "kernel", "extents", "threads",
               "launch us", "by hand us", "ratio");
  sluice::Axpy(1 << 17);
  sluice::Axpy(1 << 24);
  sluice::Blur(256, 256);
  sluice::Blur(4096, 4096);
  sluice::Blur(65536, 16);
}

#include "sluice/backends/lowering/select/steps/windows.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/plan/rounding.h"
#include "sluice/backends/lowering/select/steps/expression.h"

namespace sluice::lowering {
namespace {

View WithAxis(View view, int axis, int64_t extent, int64_t stride) {
  view.shape.insert(view.shape.begin() + axis, extent);
  view.strides.insert(view.strides.begin() + axis, stride);
  return view;
}

// Splits an axis into [count, the rest].
View Grouped(View view, int axis, int64_t count) {
  view.shape[axis] /= count;
  return WithAxis(view, axis, count, view.shape[axis] * view.strides[axis]);
}

AxisSet AxesFrom(int first, int rank) { return Axis(rank) - Axis(first); }

// [N, C, positions..., window...]. The padding is what `combiner` ignores.
View Windows(StepWriter& writer, View input, const prim::Sliding& sliding,
             const Shape& window, const Shape& output, Combiner combiner) {
  TensorType padded_type = input.type();
  for (int i = 0; i < window.size(); ++i) {
    padded_type.shape[2 + i] += sliding.pad_low[i] + sliding.pad_high[i];
  }
  if (padded_type != input.type() && padded_type.element_count() > 0) {
    const View padded = writer.Allocate(padded_type, AxisOrder(input));
    Expression fill(writer.state().buffers, padded.shape);
    const Term identity =
        fill.Literal(input.dtype, IdentityBits(combiner, input.dtype));
    writer.Write(std::move(fill).Finish(identity, padded));
    View inside = padded;
    for (int i = 0; i < window.size(); ++i) {
      inside = Sliced(inside, 2 + i, sliding.pad_low[i], input.shape[2 + i]);
    }
    writer.Copy(input, inside);
    input = padded;
  }
  for (int i = 0; i < window.size(); ++i) {
    input = WithAxis(input, input.rank(), window[i], input.strides[2 + i]);
    input = Sliced(input, input.rank() - 1, 0, window[i], sliding.dilations[i]);
    input = Sliced(input, 2 + i, 0, output[2 + i], sliding.strides[i]);
  }
  return input;
}

// Some of a pool's positions, and their windows as Windows() has them.
struct Box {
  View windows;
  View results;
};

// Cuts a pool into boxes, in each of which the same part of every window lies
// inside the input. None if that takes more steps than a padded copy is worth.
std::vector<Box> UnpaddedBoxes(const prim::Pool& pool, const View& input,
                               const View& output) {
  constexpr int kMostBoxes = 9;
  constexpr int64_t kLeastBytes = int64_t{1} << 16;
  if (input.type().byte_size() < kLeastBytes) return {};
  std::vector<Box> boxes = {{input, output}};
  for (int i = 0; i < pool.window.size(); ++i) {
    const int axis = 2 + i;
    const int64_t stride = pool.sliding.strides[i];
    const int64_t gap = pool.sliding.dilations[i];
    std::vector<Box> cut;
    for (int64_t position = 0, count = 0; position < output.shape[axis];
         position += count) {
      const int64_t start = position * stride - pool.sliding.pad_low[i];
      const int64_t room = input.shape[axis] - start;
      const int64_t skipped = CeilDiv(std::max<int64_t>(-start, 0), gap);
      const int64_t taps =
          std::min(CeilDiv(room, gap), pool.window[i]) - skipped;
      if (taps <= 0 || cut.size() + boxes.size() > kMostBoxes) return {};
      count = taps < pool.window[i]
                  ? 1
                  : std::min((room - 1 - (taps - 1) * gap) / stride + 1,
                             output.shape[axis] - position);
      for (const auto& [all, results] : boxes) {
        View x = WithAxis(all, all.rank(), taps, all.strides[axis]);
        x = Sliced(x, all.rank(), 0, taps, gap);
        cut.push_back({Sliced(x, axis, start + skipped * gap, count, stride),
                       Sliced(results, axis, position, count)});
      }
    }
    boxes = std::move(cut);
  }
  return boxes;
}

// Sums the products of `a` and `b` over the axes that `output` lacks.
void Contract(StepWriter& writer, const View& a, const View& b,
              const View& output) {
  const Shape extents = BroadcastShapes(a.shape, b.shape).value();
  Expression e(writer.state().buffers, extents,
               AxesFrom(output.rank(), a.rank()));
  const Term left = e.Cast(e.Load(a), output.dtype);
  const Term sum = e.Dot(left, e.Cast(e.Load(b), output.dtype));
  writer.Write(std::move(e).Finish(sum, output));
}

}  // namespace

void WritePool(StepWriter& writer, const prim::Pool& pool, const View& input,
               const View& output) {
  if (const PoolStep step = {input, output, pool};
      ElementCount(input.shape) > 0 && writer.state().target.TakesPool(step)) {
    writer.Write(step);
    return;
  }
  std::vector<Box> boxes = UnpaddedBoxes(pool, input, output);
  if (boxes.empty()) {
    boxes = {{Windows(writer, input, pool.sliding, pool.window, output.shape,
                      pool.combiner),
              output}};
  }
  for (const auto& [windows, results] : boxes) {
    Expression e(writer.state().buffers, windows.shape,
                 AxesFrom(output.rank(), windows.rank()));
    const Term result = e.Reduce(pool.combiner, e.Load(windows));
    writer.Write(std::move(e).Finish(result, results));
  }
}

void Expand(StepWriter& writer, const MatMulStep& step) {
  // [batch..., M, 1, K] by [batch..., 1, N, K].
  const int m = step.output.rank() - 2;
  View b = step.weights;
  std::swap(b.shape[m], b.shape[m + 1]);
  std::swap(b.strides[m], b.strides[m + 1]);
  Contract(writer, WithAxis(step.input, m + 1, 1, 0), WithAxis(b, m, 1, 0),
           step.output);
}

void Expand(StepWriter& writer, const ConvStep& step) {
  // [N, groups, 1, positions..., C, window...] by
  // [1, groups, O, 1..., C, window...], with C and O counted within a group.
  const Shape window(step.weights.shape.begin() + 2, step.weights.shape.end());
  const int count = static_cast<int>(window.size());
  View x = Grouped(Windows(writer, step.input, step.sliding, window,
                           step.output.shape, Combiner::kSum),
                   1, step.groups);
  x = WithAxis(x, 3 + count, x.shape[2], x.strides[2]);
  x.shape[2] = 1;
  View weights = WithAxis(Grouped(step.weights, 0, step.groups), 0, 1, 0);
  for (int i = 0; i < count; ++i) weights = WithAxis(weights, 3, 1, 0);
  Contract(writer, x, weights, Grouped(step.output, 1, step.groups));
}

}  // namespace sluice::lowering

#include "sluice/backends/cpu/attention/attention_kernel.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "sluice/backends/cpu/products/product_kernel.h"
#include "sluice/backends/cpu/workers.h"

namespace sluice::cpu {
namespace {

using lowering::ScoreRule;

int64_t EntriesOf(const lowering::View& view) {
  return ElementCount({view.shape.begin(), view.shape.end() - 2});
}

}  // namespace

AttentionKernel::AttentionKernel(const lowering::AttentionOperands& step,
                                 lowering::Address workspace)
    : operands_(step),
      matrices_(step.query.dtype),
      loops_(simd::AttentionLoopsFor(lowering::RegisterType(step.query.dtype))),
      queries_(step.query.shape.end()[-2]),
      keys_(step.key.shape.end()[-2]),
      key_width_(step.key.shape.back()),
      value_width_(step.value.shape.back()),
      key_entries_(EntriesOf(step.key)),
      group_(EntriesOf(step.query) / key_entries_),
      block_queries_(std::min(queries_, kBlockQueries)),
      tile_keys_(std::min(keys_, kTileKeys)),
      workspace_(workspace) {
  if (!step.bias) return;
  bias_rows_ = Reserve(block_queries_, tile_keys_);
  bias_.emplace(*step.bias, bias_rows_.stride);
}

int64_t AttentionKernel::ReserveBytes(int64_t bytes) {
  return std::exchange(scratch_bytes_, scratch_bytes_ + Aligned(bytes));
}

AttentionKernel::Slot AttentionKernel::Reserve(int64_t rows, int64_t columns) {
  const int64_t size = matrices_.size();
  const int64_t row_bytes = Staggered(AlignedUp(columns, kKeyGrain) * size);
  return {ReserveBytes(rows * row_bytes), row_bytes / size};
}

void AttentionKernel::Divide(int64_t tasks, int products, int threads) {
  constexpr double kSoftmaxElementNs = 0.3;
  const double width = static_cast<double>(key_width_ + value_width_);
  const double score_ns =
      kSoftmaxElementNs + kMultiplyAddByteNs * products * width / 2 *
                              static_cast<double>(matrices_.size());
  const double key_ns =
      kCopyElementNs * width + score_ns * static_cast<double>(queries_);
  tasks_ = tasks;
  cost_ = Cost::Divisible(key_ns * static_cast<double>(keys_) *
                              static_cast<double>(key_entries_ * group_),
                          std::min<int64_t>(threads, tasks));
}

// Masks make tasks uneven, so each thread takes the next as it gets free.
void AttentionKernel::Run(Context& context) const {
  std::atomic<int64_t> next = 0;
  ParallelFor(cost_.threads, cost_.threads, [&](int64_t part, int64_t /*end*/) {
    std::byte* scratch = context.At(workspace_) + part * scratch_bytes_;
    for (int64_t task = next++; task < tasks_; task = next++)
      RunTask(context, task, scratch);
  });
}

Matrix AttentionKernel::Head::Of(const lowering::View& view) const {
  const Shape& whole = kernel.operands_.query.shape;
  int64_t offset = 0;
  for (int axis = 0; axis < entry.size(); ++axis)
    offset +=
        entry[axis] / (whole[axis] / view.shape[axis]) * view.strides[axis];
  const int64_t size = ByteSize(view.dtype);
  return {context.At(view.address) + offset * size, view.strides.end()[-2],
          size};
}

AttentionKernel::Head AttentionKernel::HeadOf(const Context& context,
                                              int64_t shared, int64_t member,
                                              std::byte* scratch) const {
  Head head = {*this, context, scratch};
  head.entry.resize(operands_.query.rank() - 2);
  for (int64_t axis = std::ssize(head.entry) - 1; axis >= 0; --axis) {
    const int64_t extent = operands_.key.shape[axis];
    const int64_t ratio = operands_.query.shape[axis] / extent;
    head.entry[axis] = shared % extent * ratio + member % ratio;
    shared /= extent;
    member /= ratio;
  }
  if (bias_) head.bias = bias_->OriginOf(context, head.entry);
  return head;
}

void AttentionKernel::Scale(Matrix matrix, int64_t rows, int64_t columns,
                            double factor) const {
  PerQuery factors;
  factors.fill(factor);
  for (int64_t row = 0; row < rows; row += kBlockQueries) {
    loops_.scale(
        matrix.At(row).Rows(std::min(kBlockQueries, rows - row), columns),
        factors.data());
  }
}

void AttentionKernel::ReadQueries(const Head& head, Interval queries,
                                  Matrix to) const {
  matrices_.Read(head.Of(operands_.query).At(queries.begin), queries.size(),
                 key_width_, to);
  Scale(to, queries.size(), key_width_, operands_.rule.scale);
}

Interval AttentionKernel::VisibleKeys(const Head& head, Interval queries,
                                      double floor) const {
  if (!bias_ || keys_ <= kTileKeys) return {0, keys_};
  return bias_->Survey(head.bias, queries, {0, keys_}, floor).visible;
}

AttentionKernel::Tile AttentionKernel::Prepare(const Head& head,
                                               Interval queries, Interval keys,
                                               double floor) const {
  Tile tile = {queries.size(), floor, {{0, keys.size()}}};
  if (!bias_) return tile;
  auto [visible, biased] = bias_->Survey(head.bias, queries, keys, floor);
  if (!biased.empty()) {
    const Matrix rows = head[bias_rows_];
    tile.bias = bias_->Evaluate(head.bias, queries, biased, rows.data);
    // Bounds do not see through a mask that is in memory.
    Interval seen = loops_.find_visible(tile.bias, floor);
    seen = {
        biased.begin + seen.begin / kKeyGrain * kKeyGrain,
        std::min(biased.begin + AlignedUp(seen.end, kKeyGrain), biased.end)};
    const bool none = seen.empty();
    const int64_t first = biased.begin;
    if (visible.begin == first)
      visible.begin = biased.begin = none ? biased.end : seen.begin;
    if (visible.end == biased.end)
      visible.end = biased.end = none ? first : seen.end;
    tile.bias.data = rows.At(0, biased.begin - first).data;
  }
  tile.sight = {{visible.begin - keys.begin, visible.end - keys.begin},
                {biased.begin - keys.begin, biased.end - keys.begin}};
  return tile;
}

void AttentionKernel::MultiplyVisible(const Tile& tile, Matrix left,
                                      int64_t depth, Matrix right,
                                      Matrix to) const {
  const Interval keys = tile.sight.visible;
  matrices_.Multiply({left, right.At(0, keys.begin), to.At(0, keys.begin),
                      tile.queries, depth, keys.size()});
}

void AttentionKernel::FinishScores(const Tile& tile, Matrix scores,
                                   std::optional<Matrix> slopes) const {
  const ScoreRule& rule = operands_.rule;
  if (rule.cap != 0) {
    loops_.cap(tile.Visible(scores), rule.cap,
               slopes ? tile.Visible(*slopes).data : nullptr);
  }
  const Interval biased = tile.sight.biased;
  if (biased.empty()) return;
  loops_.add_bias(scores.At(0, biased.begin).Rows(tile.queries, biased.size()),
                  tile.bias, tile.floor,
                  rule.bias_replaces ? ScoreRule::kHidden : kLowestFloor);
}

void AttentionKernel::AddWeighted(const Tile& tile, Matrix weights, Matrix rows,
                                  int64_t width, Matrix sums) const {
  int64_t begin = tile.sight.visible.begin;
  const auto add_up_to = [&](int64_t end) {
    if (end <= begin) return;
    matrices_.AddProduct({weights.At(0, begin), rows.At(begin), sums,
                          tile.queries, end - begin, width});
  };
  const Interval biased = tile.sight.biased;
  for (int64_t key = biased.begin; key < biased.end; ++key) {
    // Under a causal mask, the last query sees the most.
    key +=
        matrices_.FindZero(weights.At(tile.queries - 1, key), biased.end - key);
    if (key < biased.end && !loops_.is_finite(rows.At(key).data, width) &&
        matrices_.IsZeroColumn(weights.At(0, key), tile.queries)) {
      add_up_to(key);
      begin = key + 1;
    }
  }
  add_up_to(tile.sight.visible.end);
}

void AttentionKernel::ForBlindQueries(
    Interval queries, const double* sums,
    absl::FunctionRef<void(Interval)> redo) const {
  if (!bias_) return;
  for (int64_t i = 0; i < queries.size(); ++i) {
    const int64_t first = i;
    while (i < queries.size() && sums[i] == 0) ++i;
    if (i > first) redo({queries.begin + first, queries.begin + i});
  }
}

double AttentionKernel::Normalizer(double sum) const {
  const ScoreRule::Guard guard = operands_.rule.guard;
  if (sum == 0) return guard == ScoreRule::Guard::kNone ? NAN : 0;
  return std::isnan(sum) && guard == ScoreRule::Guard::kNanRows ? 0 : 1 / sum;
}

}  // namespace sluice::cpu

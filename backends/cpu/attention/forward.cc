// Attention with a running softmax: each query keeps its largest score so far,
// the sum of its weights and their product with the values.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "sluice/backends/cpu/attention/attention_kernel.h"

namespace sluice::cpu {
namespace {

class ForwardKernel final : public AttentionKernel {
 public:
  ForwardKernel(const lowering::AttentionStep& step,
                lowering::Address workspace, int threads)
      : AttentionKernel(step, workspace),
        output_(step.output),
        task_queries_(TaskQueries()),
        head_tasks_(CeilDiv(queries_, task_queries_)),
        widens_(ByteSize(output_.dtype) != matrices_.size()),
        transposes_keys_(queries_ > kFewQueries),
        copies_values_(widens_ || queries_ > 2 * kFewQueries ||
                       value_width_ % matrices_.panel_width() != 0),
        scaled_queries_(Reserve(task_queries_, key_width_)),
        outputs_(Reserve(task_queries_, value_width_)),
        wide_keys_(Reserve(widens_ ? tile_keys_ : 0, key_width_)),
        key_columns_(Reserve(transposes_keys_ ? key_width_ : 0, tile_keys_)),
        values_(Reserve(copies_values_ ? tile_keys_ : 0, value_width_)),
        scores_(Reserve(block_queries_, tile_keys_)) {
    Divide(key_entries_ * group_ * head_tasks_, 2, threads);
  }

 private:
  // For so few, a copy of the keys would cost more than it saves.
  static constexpr int64_t kFewQueries = 3;
  static constexpr int64_t kMostBlocks = 8;

  // By query, from the task's first.
  struct Totals {
    int64_t first = 0;
    std::array<double, kMostBlocks * kBlockQueries> maxima;
    std::array<double, kMostBlocks * kBlockQueries> sums;
  };

  // One tile of them, ready for the products.
  struct KeysAndValues {
    Matrix keys;
    Matrix values;
  };

  // The blocks of a task share each copy of a tile, but threads need tasks.
  int64_t TaskQueries() const {
    constexpr int64_t kEnoughTasks = 8;
    const int64_t blocks = CeilDiv(queries_, kBlockQueries);
    const int64_t tasks = std::max(CeilDiv(blocks, kMostBlocks),
                                   kEnoughTasks / (key_entries_ * group_));
    return std::min(CeilDiv(blocks, tasks) * kBlockQueries, queries_);
  }

  void RunTask(const Context& context, int64_t task,
               std::byte* scratch) const override {
    const int64_t entry = task / head_tasks_;
    const Head head = HeadOf(context, entry / group_, entry % group_, scratch);
    // Under a causal mask, the last queries take longest.
    const int64_t first =
        (head_tasks_ - 1 - task % head_tasks_) * task_queries_;
    const Interval queries = {first, std::min(first + task_queries_, queries_)};
    ReadQueries(head, queries, head[scaled_queries_]);
    Totals totals;
    totals.first = first;
    Attend(head, queries, lowering::ScoreRule::kHidden, totals);
    ForBlindQueries(queries, totals.sums.data(), [&](Interval blind) {
      Attend(head, blind, kLowestFloor, totals);
    });
    for (int64_t i = 0; i < queries.size(); ++i)
      totals.sums[i] = Normalizer(totals.sums[i]);
    loops_.scale(head[outputs_].Rows(queries.size(), value_width_),
                 totals.sums.data());
    matrices_.Write(head[outputs_], queries.size(), value_width_,
                    head.Of(output_).At(first));
  }

  void Attend(const Head& head, Interval queries, double floor,
              Totals& totals) const {
    const int64_t row = queries.begin - totals.first;
    std::fill_n(&totals.maxima[row], queries.size(), kLowestFloor);
    std::fill_n(&totals.sums[row], queries.size(), 0);
    matrices_.Clear(head[outputs_].At(row), queries.size());
    const Interval visible = VisibleKeys(head, queries, floor);
    for (int64_t key = visible.begin; key < visible.end; key += kTileKeys) {
      const Interval keys = {key, std::min(key + kTileKeys, visible.end)};
      KeysAndValues fetched;
      for (int64_t i = queries.begin; i < queries.end; i += kBlockQueries) {
        const Tile tile = Prepare(
            head, {i, std::min(i + kBlockQueries, queries.end)}, keys, floor);
        if (tile.sight.visible.empty()) continue;
        if (fetched.keys.data == nullptr) fetched = Fetch(head, keys);
        AddTile(head, tile, fetched, i - totals.first, totals);
      }
    }
  }

  KeysAndValues Fetch(const Head& head, Interval keys) const {
    KeysAndValues tile = {head.Of(operands_.key).At(keys.begin),
                          head.Of(operands_.value).At(keys.begin)};
    if (widens_) {
      matrices_.Read(tile.keys, keys.size(), key_width_, head[wide_keys_]);
      tile.keys = head[wide_keys_];
    }
    if (transposes_keys_) {
      matrices_.Transpose(tile.keys, keys.size(), key_width_,
                          head[key_columns_]);
      tile.keys = head[key_columns_];
    }
    if (copies_values_) {
      matrices_.Read(tile.values, keys.size(), value_width_, head[values_]);
      tile.values = head[values_];
    }
    return tile;
  }

  void AddTile(const Head& head, const Tile& tile, const KeysAndValues& fetched,
               int64_t row, Totals& totals) const {
    const Matrix queries = head[scaled_queries_].At(row);
    const Matrix outputs = head[outputs_].At(row);
    const Matrix scores = head[scores_];
    if (transposes_keys_) {
      MultiplyVisible(tile, queries, key_width_, fetched.keys, scores);
    } else {
      const Interval keys = tile.sight.visible;
      matrices_.MultiplyByRows({queries, fetched.keys.At(keys.begin),
                                scores.At(0, keys.begin), tile.queries,
                                key_width_, keys.size()});
    }
    FinishScores(tile, scores);

    double* maxima = &totals.maxima[row];
    double* sums = &totals.sums[row];
    PerQuery decays;
    std::copy_n(maxima, tile.queries, decays.begin());
    loops_.raise_maxima(tile.Visible(scores), maxima);
    for (int64_t i = 0; i < tile.queries; ++i) {
      const bool stays = decays[i] == maxima[i] || sums[i] == 0;
      decays[i] = stays ? 1 : std::exp(decays[i] - maxima[i]);
      sums[i] *= decays[i];
    }
    loops_.scale(outputs.Rows(tile.queries, value_width_), decays.data());
    loops_.exponentiate(tile.Visible(scores), maxima, sums);
    AddWeighted(tile, scores, fetched.values, value_width_, outputs);
  }

  lowering::View output_;
  int64_t task_queries_;
  int64_t head_tasks_;
  bool widens_;
  bool transposes_keys_;
  bool copies_values_;
  Slot scaled_queries_;
  Slot outputs_;
  Slot wide_keys_;
  Slot key_columns_;
  Slot values_;
  Slot scores_;
};

}  // namespace

AttentionKernelPtr CompileAttention(const lowering::AttentionStep& step,
                                    lowering::Address workspace, int threads) {
  return std::make_unique<ForwardKernel>(step, workspace, threads);
}

}  // namespace sluice::cpu

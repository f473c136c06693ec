// The gradient of attention. A task is one head of the keys, whose gradients it
// adds up over all the queries that read it.
//
// It keeps the scores of one block of queries against all keys. That is linear
// in the keys, and no product has to be computed twice.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/types/span.h"
#include "sluice/backends/cpu/attention/attention_kernel.h"

namespace sluice::cpu {
namespace {

class BackwardKernel final : public AttentionKernel {
 public:
  BackwardKernel(const lowering::AttentionGradientStep& step,
                 lowering::Address workspace, int threads)
      : AttentionKernel(step, workspace),
        step_(step),
        tile_count_(CeilDiv(keys_, kTileKeys)),
        tiles_offset_(ReserveBytes(tile_count_ * int64_t{sizeof(Tile)})),
        staging_(Reserve(tile_keys_, std::max(key_width_, value_width_))),
        key_rows_(Reserve(keys_, key_width_)),
        key_columns_(ReserveTiles(key_width_)),
        value_columns_(ReserveTiles(value_width_)),
        key_sums_(ReserveTiles(key_width_)),
        value_sums_(ReserveTiles(value_width_)),
        weights_(ReserveTiles(block_queries_)),
        gradients_(ReserveTiles(block_queries_)),
        slopes_(ReserveTiles(step.rule.cap != 0 ? block_queries_ : 0)),
        query_rows_(Reserve(block_queries_, key_width_)),
        query_columns_(Reserve(key_width_, block_queries_)),
        given_rows_(Reserve(block_queries_, value_width_)),
        given_columns_(Reserve(value_width_, block_queries_)),
        query_sums_(Reserve(block_queries_, key_width_)) {
    Divide(key_entries_, 5, threads);
  }

 private:
  // For each tile of keys, some rows with a column for each key.
  struct Tiled {
    Slot slot;
    int64_t rows = 0;

    Matrix Of(const Head& head, int64_t tile) const {
      return head[slot].At(tile * rows);
    }
  };

  Tiled ReserveTiles(int64_t rows) {
    return {Reserve(tile_count_ * rows, tile_keys_), rows};
  }

  Interval KeysOf(int64_t tile) const {
    return {tile * kTileKeys, std::min((tile + 1) * kTileKeys, keys_)};
  }

  void RunTask(const Context& context, int64_t task,
               std::byte* scratch) const override {
    const Head first = HeadOf(context, task, 0, scratch);
    ReadKeys(first);
    bool has_nan_weights = false;
    for (int64_t member = 0; member < group_; ++member) {
      const Head head = HeadOf(context, task, member, scratch);
      for (int64_t i = 0; i < queries_; i += kBlockQueries) {
        const Interval block = {i, std::min(i + kBlockQueries, queries_)};
        PerQuery sums = AddBlock(head, block, lowering::ScoreRule::kHidden);
        ForBlindQueries(block, sums.data(), [&](Interval blind) {
          std::copy_n(AddBlock(head, blind, kLowestFloor).begin(), blind.size(),
                      &sums[blind.begin - i]);
        });
        for (int64_t row = 0; row < block.size(); ++row)
          has_nan_weights |= sums[row] == 0 && std::isnan(Normalizer(0));
      }
    }
    WriteSums(first, key_sums_, has_nan_weights && !step_.rule.bias_replaces,
              step_.key_gradient);
    WriteSums(first, value_sums_, has_nan_weights, step_.value_gradient);
  }

  void ReadKeys(const Head& head) const {
    for (int64_t t = 0; t < tile_count_; ++t) {
      const auto [begin, end] = KeysOf(t);
      const Matrix rows = head[key_rows_].At(begin);
      matrices_.Read(head.Of(step_.key).At(begin), end - begin, key_width_,
                     rows);
      matrices_.Transpose(rows, end - begin, key_width_,
                          key_columns_.Of(head, t));
      matrices_.Read(head.Of(step_.value).At(begin), end - begin, value_width_,
                     head[staging_]);
      matrices_.Transpose(head[staging_], end - begin, value_width_,
                          value_columns_.Of(head, t));
      matrices_.Clear(key_sums_.Of(head, t), key_width_);
      matrices_.Clear(value_sums_.Of(head, t), value_width_);
    }
  }

  void WriteSums(const Head& head, const Tiled& sums, bool are_nan,
                 const lowering::View& to) const {
    for (int64_t t = 0; t < tile_count_; ++t) {
      const Interval keys = KeysOf(t);
      if (are_nan) Scale(sums.Of(head, t), sums.rows, keys.size(), NAN);
      matrices_.Transpose(sums.Of(head, t), sums.rows, keys.size(),
                          head[staging_]);
      matrices_.Write(head[staging_], keys.size(), sums.rows,
                      head.Of(to).At(keys.begin));
    }
  }

  // Writes the gradients of some queries, and adds their part to those of the
  // keys and values. Returns the sums of their weights.
  PerQuery AddBlock(const Head& head, Interval queries, double floor) const {
    const int64_t count = queries.size();
    ReadQueries(head, queries, head[query_rows_]);
    matrices_.Read(head.Of(step_.output_gradient).At(queries.begin), count,
                   value_width_, head[given_rows_]);
    matrices_.Transpose(head[query_rows_], count, key_width_,
                        head[query_columns_]);
    matrices_.Transpose(head[given_rows_], count, value_width_,
                        head[given_columns_]);
    matrices_.Clear(head[query_sums_], count);

    const auto tiles = absl::MakeSpan(
        reinterpret_cast<Tile*>(head.scratch + tiles_offset_), tile_count_);
    PerQuery maxima;
    maxima.fill(kLowestFloor);
    for (int64_t t = 0; t < tile_count_; ++t) {
      std::construct_at(&tiles[t], Prepare(head, queries, KeysOf(t), floor));
      if (!tiles[t].sight.visible.empty()) Score(head, tiles[t], t, maxima);
    }
    PerQuery sums = {};
    PerQuery dots = {};
    for (int64_t t = 0; t < tile_count_; ++t) {
      if (!tiles[t].sight.visible.empty())
        Weigh(head, tiles[t], t, maxima, sums, dots);
    }
    PerQuery factors;
    for (int64_t i = 0; i < count; ++i) {
      // A query that sees nothing adds nothing, since it may be done again.
      factors[i] = sums[i] == 0 ? 0 : Normalizer(sums[i]);
      dots[i] *= factors[i];
    }
    for (int64_t t = 0; t < tile_count_; ++t) {
      if (!tiles[t].sight.visible.empty())
        AddTile(head, tiles[t], t, factors, dots);
    }

    for (int64_t i = 0; i < count; ++i) {
      const bool is_nan =
          std::isnan(Normalizer(sums[i])) && !step_.rule.bias_replaces;
      factors[i] = is_nan ? NAN : step_.rule.scale;
    }
    loops_.scale(head[query_sums_].Rows(count, key_width_), factors.data());
    matrices_.Write(head[query_sums_], count, key_width_,
                    head.Of(step_.query_gradient).At(queries.begin));
    return sums;
  }

  void Score(const Head& head, const Tile& tile, int64_t t,
             PerQuery& maxima) const {
    const Matrix scores = weights_.Of(head, t);
    MultiplyVisible(tile, head[query_rows_], key_width_,
                    key_columns_.Of(head, t), scores);
    FinishScores(tile, scores, slopes_.Of(head, t));
    loops_.raise_maxima(tile.Visible(scores), maxima.data());
  }

  void Weigh(const Head& head, const Tile& tile, int64_t t,
             const PerQuery& maxima, PerQuery& sums, PerQuery& dots) const {
    const simd::Rows weights = tile.Visible(weights_.Of(head, t));
    const Matrix gradients = gradients_.Of(head, t);
    loops_.exponentiate(weights, maxima.data(), sums.data());
    MultiplyVisible(tile, head[given_rows_], value_width_,
                    value_columns_.Of(head, t), gradients);
    loops_.add_dots(weights, tile.Visible(gradients).data, dots.data());
  }

  void AddTile(const Head& head, const Tile& tile, int64_t t,
               const PerQuery& factors, const PerQuery& dots) const {
    const Matrix weights = weights_.Of(head, t);
    const Matrix gradients = gradients_.Of(head, t);
    loops_.differentiate(
        tile.Visible(weights), tile.Visible(gradients).data,
        slopes_.rows > 0 ? tile.Visible(slopes_.Of(head, t)).data : nullptr,
        factors.data(), dots.data());
    const Interval keys = tile.sight.visible;
    const auto add = [&](Slot columns, Matrix scores, const Tiled& sums) {
      matrices_.AddProduct({head[columns], scores.At(0, keys.begin),
                            sums.Of(head, t).At(0, keys.begin), sums.rows,
                            tile.queries, keys.size()});
    };
    add(given_columns_, weights, value_sums_);
    // The bias has replaced every score of a query that sees no key.
    if (tile.floor == kLowestFloor && step_.rule.bias_replaces) return;
    add(query_columns_, gradients, key_sums_);
    AddWeighted(tile, gradients, head[key_rows_].At(t * kTileKeys), key_width_,
                head[query_sums_]);
  }

  lowering::AttentionGradientStep step_;
  int64_t tile_count_;
  int64_t tiles_offset_;
  Slot staging_;
  Slot key_rows_;
  Tiled key_columns_;
  Tiled value_columns_;
  Tiled key_sums_;  // Their gradients so far, transposed.
  Tiled value_sums_;
  Tiled weights_;
  Tiled gradients_;  // Of the weights, and then of the scores.
  Tiled slopes_;
  Slot query_rows_;
  Slot query_columns_;
  Slot given_rows_;  // The gradient of the output.
  Slot given_columns_;
  Slot query_sums_;
};

}  // namespace

AttentionKernelPtr CompileAttention(const lowering::AttentionGradientStep& step,
                                    lowering::Address workspace, int threads) {
  return std::make_unique<BackwardKernel>(step, workspace, threads);
}

}  // namespace sluice::cpu

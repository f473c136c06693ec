// The gradient of attention, in two launches in which each sum has one owner.
//
// With weights w, and with p the product of a value and the output's gradient,
// the gradient of a score is w (p - mean), where `mean` is its row's sum of
// w p. The first launch finds each row's softmax and mean, and then the
// gradients of the queries. The second finds those of the keys and values.

#include <cstdint>
#include <string>

#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/backends/cuda/kernels/shapes/attention_text.h"
#include "sluice/backends/cuda/kernels/shapes/shapes.h"
#include "sluice/backends/lowering/plan/attention_step.h"
#include "sluice/backends/lowering/plan/view.h"

namespace sluice::cuda {
namespace {

using Side = AttentionText::Side;

// What the workspace holds for each row.
constexpr int kSummarySize = 4;
constexpr char kSummary[] = R"(
    struct alignas(16) Summary { T shift, total, mean, is_blind; };
    )";

// Follows ScoreTile. Turns `scores` into weights, and `slopes` into the
// gradients of the dot products. Where a pair does not count, or its score was
// replaced, they are 0 whatever its key and value hold.
constexpr char kWeigh[] = R"(
    EACH(i, kEach) EACH(j, 4) {
      const Summary row = rows[$row];
      const T weight = Exp(scores[i][j] - row.shift) / row.total;
      scores[i][j] = counts[i][j] ? weight : T(0);
      const bool passes = counts[i][j] && slopes[i][j] != T(0);
      slopes[i][j] = passes ? weight * (dots[i][j] - row.mean) * slopes[i][j] : T(0);
    }
    )";

std::string QueryGradientText() {
  const std::string turn =
      ScoreTile(Side::kRows, kCountsInPass) +
      "tile.Multiply<kValueWidth>(dots, output_gradient, first, value, met);";
  return kSummary +
         InEachPass(Fill(
             R"(
      Tile::Softmax softmax[kEach];
      T means[kEach] = {};
      #pragma unroll 1
      for (Index met = 0; met < kKeys; met += Tile::kMet) {
        $turn
        EACH(i, kEach) {
          means[i] *= softmax[i].Take(scores[i]);
          EACH(j, 4) means[i] += counts[i][j] ? scores[i][j] * dots[i][j] : T(0);
        }
      }
      Summary rows[kEach];
      bool writes[kEach];
      EACH(i, kEach) {
        const T total = Tile::Sum(softmax[i].part);
        rows[i] = {ShiftFor(softmax[i].largest), total, Tile::Sum(means[i]) / total, T(blind[i])};
        if (active[i] && Tile::Crew::Member() == 0) {
          Store((Summary*)summaries + batch * kRows + first + Tile::Own(i), rows[i]);
        }
        writes[i] = active[i];
        active[i] &= !rule.Silences(total);
      }
      T sums[kEach][Tile::kShare<kKeyWidth>] = {};
      #pragma unroll 1
      for (Index met = 0; met < kKeys; met += Tile::kMet) {
        $turn
        $weigh
        tile.Mix<kKeyWidth>(sums, slopes, key, met);
      }
      EACH(i, kEach) {
        if (writes[i]) Tile::Write<kKeyWidth>(query_gradient(first + Tile::Own(i)), sums[i], T(1), !active[i]);
      }
      )",
             {{"$turn", turn}, {"$weigh", Fill(kWeigh, {{"$row", "i"}})}}));
}

std::string KeyGradientText() {
  return kSummary +
         Fill(R"(
      T key_sums[kEach][Tile::kShare<kKeyWidth>] = {};
      T value_sums[kEach][Tile::kShare<kValueWidth>] = {};
      #pragma unroll 1
      for (Index met = 0; met < kRows; met += Tile::kMet) {
        Summary rows[4];
        EACH(j, 4) rows[j] = Load((const Summary*)summaries + batch * kRows + Min(met + Tile::Met(j), kRows - 1));
        $score
        tile.Multiply<kValueWidth>(dots, value, first, output_gradient, met);
        $weigh
        tile.Mix<kValueWidth>(value_sums, scores, output_gradient, met);
        tile.Mix<kKeyWidth>(key_sums, slopes, query, met);
      }
      EACH(i, kEach) {
        const Index at = first + Tile::Own(i);
        if (at < kKeys) {
          Tile::Write<kKeyWidth>(key_gradient(at), key_sums[i]);
          Tile::Write<kValueWidth>(value_gradient(at), value_sums[i]);
        }
      }
      )",
              {{"$score", ScoreTile(Side::kKeys,
                                    "!rule.Silences(rows[j].total) && "
                                    "(rows[j].is_blind != T(0) || !hidden)")},
               {"$weigh", Fill(kWeigh, {{"$row", "j"}})}});
}

}  // namespace

void AddAttentionGradient(const lowering::AttentionGradientStep& step,
                          LaunchList& list) {
  AttentionText rows(step, list.sizes());
  rows.ReadsOperands();
  rows.Reads("output_gradient", Side::kRows, step.output_gradient);
  AttentionText keys = rows;
  const lowering::Address summaries =
      list.Reserve(rows.batches() * rows.count(Side::kRows) * kSummarySize,
                   rows.register_type());

  rows.Uses("summaries", summaries, /*writes=*/true);
  rows.Writes("query_gradient", Side::kRows, step.query_gradient);
  rows.Launch("query_gradient", Side::kRows,
              rows.Tiling(Side::kRows, rows.key_width(), 0, list.chip()), 1,
              QueryGradientText(), list);

  keys.Uses("summaries", summaries, /*writes=*/false);
  keys.Writes("key_gradient", Side::kKeys, step.key_gradient);
  keys.Writes("value_gradient", Side::kKeys, step.value_gradient);
  keys.Launch("key_gradient", Side::kKeys,
              keys.Tiling(Side::kKeys, keys.key_width(), keys.value_width(),
                          list.chip()),
              1, KeyGradientText(), list);
}

}  // namespace sluice::cuda

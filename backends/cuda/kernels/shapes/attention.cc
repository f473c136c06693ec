// Attention, with each row's softmax kept up to date as its keys go by.
//
// When the rows cannot fill the chip, several blocks share a tile's keys, and a
// second launch merges what they found. They take turns along the keys, so that
// all have work however little of a cache is used.

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/backends/cuda/kernels/printing/team.h"
#include "sluice/backends/cuda/kernels/shapes/attention_text.h"
#include "sluice/backends/cuda/kernels/shapes/shapes.h"
#include "sluice/backends/lowering/plan/attention_step.h"
#include "sluice/backends/lowering/plan/rounding.h"
#include "sluice/backends/lowering/plan/view.h"

namespace sluice::cuda {
namespace {

using Side = AttentionText::Side;

int64_t CountKeySplits(const AttentionText& text, const AttentionTiling& tiling,
                       const Chip& chip) {
  // A launch takes about as long as this many turns.
  constexpr int64_t kWorthwhileTurns = 8;
  constexpr int64_t kBlocksPerMultiprocessor = 2;
  const int64_t turns = CeilDiv(text.count(Side::kKeys), tiling.met());
  if (turns < kWorthwhileTurns) return 1;
  const int64_t blocks =
      text.batches() * CeilDiv(text.count(Side::kRows), tiling.own());
  return std::clamp<int64_t>(
      kBlocksPerMultiprocessor * chip.multiprocessors / blocks, 1, turns);
}

// `finish` has a `row`, and its sums, softmax and `total`.
std::string AttendText(std::string_view splits, std::string_view finish) {
  return InEachPass(Fill(R"(
      Tile::Softmax softmax[kEach];
      T sums[kEach][Tile::kShare<kValueWidth>] = {};
      #pragma unroll 1
      for (Index met = split * Tile::kMet; met < kKeys; met += $splits * Tile::kMet) {
        $score
        EACH(i, kEach) {
          const T factor = softmax[i].Take(scores[i]);
          EACH(n, Tile::kShare<kValueWidth>) sums[i][n] *= factor;
        }
        tile.Mix<kValueWidth>(sums, scores, value, met);
      }
      EACH(i, kEach) {
        const Index row = first + Tile::Own(i);
        const T total = Tile::Sum(softmax[i].part);
        if (active[i]) {
          $finish
        }
      }
      )",
                         {{"$splits", splits},
                          {"$score", ScoreTile(Side::kRows, kCountsInPass)},
                          {"$finish", finish}}));
}

// A part is a row's sums, then its largest score and its total.
constexpr int kPartExtras = 2;
constexpr char kStorePart[] = R"(
    T* const part = parts + ((batch * kRows + row) * $splits + split) * (kValueWidth + 2);
    Tile::Write<kValueWidth>(part, sums[i]);
    if (Tile::Crew::Member() == 0) {
      Store(part + kValueWidth, softmax[i].largest);
      Store(part + kValueWidth + 1, total);
    }
    )";

// A team takes an element of the output.
void AddMerge(const lowering::AttentionStep& step, lowering::Address parts,
              int64_t splits, LaunchList& list) {
  constexpr int kPartsForEachThread = 4;
  Sizes& sizes = list.sizes();
  const Team team = {
      PowerOfTwoFor(sizes.Coarse(splits) / kPartsForEachThread, kWarpSize)};
  const int teams = kBlockSize / team.size;
  AttentionText text(step, list.sizes());
  text.Uses("parts", parts, /*writes=*/false);
  text.Writes("output", Side::kRows, step.output);
  const int64_t rows = text.count(Side::kRows);
  const int64_t count = text.batches() * rows * text.value_width();
  list.Add("attention_merge",
           {.blocks = CeilDiv(count, teams),
            .threads = kBlockSize,
            .index_bound = std::max(count * splits * (1 + kPartExtras),
                                    text.count(Side::kKeys))},
           text.parameters(),
           Fill(R"(
          $crew
          $element
          const Index line = element / $width, column = element % $width, batch = line / $rows;
          $declarations
          const auto part = [&](u32 split, u32 at) {
            return Load(parts + (line * $splits + split) * (kValueWidth + 2) + at);
          };
          T largest = MinusInfinity<T>(), total = 0, sum = 0;
          for (u32 split = Crew::Member(); split < $splits; split += $size) {
            largest = Max(largest, part(split, kValueWidth));
          }
          const T shift = ShiftFor(Crew::Reduce<kMax>(largest, scratch));
          for (u32 split = Crew::Member(); split < $splits; split += $size) {
            const T factor = Exp(part(split, kValueWidth) - shift);
            total += factor * part(split, kValueWidth + 1);
            sum += factor * part(split, column);
          }
          total = Crew::Reduce<kSum>(total, scratch);
          sum = Crew::Reduce<kSum>(sum, scratch);
          if (live && Crew::Member() == 0) {
            StoreConverted(output(line % kRows) + column, rule.Silences(total) ? T(0) : sum / total);
          }
          )",
                {{"$element",
                  Clamped(sizes, "element", "live",
                          absl::StrCat("block * ", teams, " + Crew::Number()"),
                          count, teams)},
                 {"$crew", team.Declare(kBlockSize)},
                 {"$size", team.size},
                 {"$width", text.value_width()},
                 {"$rows", sizes.Divisor(rows)},
                 {"$declarations", text.Declarations()},
                 {"$splits", sizes.Of(splits)}}));
}

}  // namespace

void AddAttention(const lowering::AttentionStep& step, LaunchList& list) {
  AttentionText text(step, list.sizes());
  text.ReadsOperands();
  const AttentionTiling tiling =
      text.Tiling(Side::kRows, text.value_width(), 0, list.chip());
  const int64_t splits = CountKeySplits(text, tiling, list.chip());
  if (splits == 1) {
    text.Writes("output", Side::kRows, step.output);
    text.Launch("attention", Side::kRows, tiling, 1,
                AttendText("1",
                           "Tile::Write<kValueWidth>(output(row), sums[i], "
                           "total, rule.Silences(total));"),
                list);
    return;
  }
  const lowering::Address parts =
      list.Reserve(text.batches() * text.count(Side::kRows) * splits *
                       (text.value_width() + kPartExtras),
                   text.register_type());
  text.Uses("parts", parts, /*writes=*/true);
  const std::string count = list.sizes().Of(splits);
  text.Launch("attention", Side::kRows, tiling, splits,
              AttendText(count, Fill(kStorePart, {{"$splits", count}})), list);
  AddMerge(step, parts, splits, list);
}

}  // namespace sluice::cuda

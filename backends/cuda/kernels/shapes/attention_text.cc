#include "sluice/backends/cuda/kernels/shapes/attention_text.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/printing/access.h"
#include "sluice/backends/cuda/kernels/printing/fragment.h"
#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/backends/lowering/plan/attention_step.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/rounding.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"

namespace sluice::cuda {
namespace {

constexpr int kAttentionPack = 4;

bool RowsLieInPacks(const lowering::View& view) {
  if (view.shape.back() % kAttentionPack != 0) return false;
  for (int axis = 0; axis < view.rank() - 1; ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] % kAttentionPack != 0) {
      return false;
    }
  }
  return view.address.offset % (kAttentionPack * ByteSize(view.dtype)) == 0;
}

std::string RuleText(const lowering::ScoreRule& rule, Sizes& sizes) {
  using Guard = lowering::ScoreRule::Guard;
  const auto number = [](double value) {
    return absl::StrCat("T(", Literal(kF64, std::bit_cast<uint64_t>(value)),
                        ")");
  };
  const std::string scale = absl::StrCat(
      "T(", sizes.Constant(kF64, std::bit_cast<uint64_t>(rule.scale)), ")");
  const auto flag = [](bool value) { return Literal(kBool, value ? 1 : 0); };
  return absl::StrJoin(
      {number(lowering::ScoreRule::kHidden), scale, number(rule.cap),
       flag(rule.bias_replaces), flag(rule.guard != Guard::kNone),
       flag(rule.guard == Guard::kNanRows)},
      ", ");
}

}  // namespace

bool AttentionTiling::Holds(DType dtype, int64_t width,
                            int64_t other_width) const {
  // A quarter of a thread's registers. The tile's pairs take about as many.
  constexpr int64_t kSumBytes = 256;
  constexpr int64_t kChunk = 32;
  const int64_t columns =
      AlignedUp(width, kChunk) + AlignedUp(other_width, kChunk);
  return columns / across * each <=
         kSumBytes / ByteSize(lowering::RegisterType(dtype));
}

AttentionText::AttentionText(const lowering::AttentionOperands& step,
                             Sizes& sizes)
    : step_(step), sizes_(sizes), axis_(step.query.rank() - 2) {
  for (int axis = 0; axis < axis_; ++axis) {
    batches_ *= step.key.shape[axis];
    group_ *= step.query.shape[axis] / step.key.shape[axis];
  }
}

int64_t AttentionText::count(Side side) const {
  return side == Side::kRows ? group_ * step_.query.shape[axis_]
                             : step_.key.shape[axis_];
}

DType AttentionText::register_type() const {
  return lowering::RegisterType(step_.query.dtype);
}

AttentionTiling AttentionText::Tiling(Side own, int64_t width,
                                      int64_t other_width,
                                      const Chip& chip) const {
  // A larger tile does more with what it loads, but must have the rows, and
  // leave a block for every multiprocessor.
  for (const AttentionTiling tiling :
       {AttentionTiling{8, 4}, {8, 2}, {8, 1}, {32, 2}}) {
    if (sizes_.vary() && tiling.each == 2) continue;
    const bool is_large = tiling.across == 8 && tiling.each > 1;
    if (tiling.Holds(register_type(), width, other_width) &&
        (tiling.each < 4 || register_type() == kF32) &&
        2 * count(own) > tiling.own() &&
        (!is_large || batches_ * CeilDiv(count(own), tiling.own()) >=
                          chip.multiprocessors)) {
      return tiling;
    }
  }
  return kWidestTiling;
}

// The members of a group are adjacent rows, so that a tile spans few positions
// and a causal mask hides more from all of it.
std::string AttentionText::Coordinates(Side side) const {
  const Shape& keys = step_.key.shape;
  if (side == Side::kKeys) {
    return Unravel(sizes_, "batch", keys, 0, axis_) +
           Coordinate(keys, axis_, "Min(at, kKeys - 1)");
  }
  const Shape& queries = step_.query.shape;
  std::string text = "const Index row = Min(at, kRows - 1);\n";
  int64_t inner_batches = batches_;
  int64_t inner_members = group_;
  for (int axis = 0; axis < axis_; ++axis) {
    const int64_t members = queries[axis] / keys[axis];
    inner_batches /= keys[axis];
    inner_members /= members;
    std::string value = absl::StrCat("batch / ", sizes_.Divisor(inner_batches),
                                     " % ", sizes_.Divisor(keys[axis]));
    if (members > 1) {
      absl::StrAppend(&value, " * ", sizes_.Of(members), " + row / ",
                      sizes_.Divisor(inner_members), " % ",
                      sizes_.Divisor(members));
    }
    text += Coordinate(queries, axis, value);
  }
  return text +
         Coordinate(queries, axis_,
                    "row / " + (group_ == 1 ? "1" : sizes_.Divisor(group_)));
}

void AttentionText::Locate(std::string_view name, Side side,
                           const lowering::View& view, bool writes) {
  parameters_.push_back(
      {absl::StrCat(name, "_data"), view.dtype, view.address, writes});
  lowering::Strides strides = view.strides;
  strides.back() = 0;
  functions_ += Fill(R"(
      const auto $name = [&](Index at) {
        $coordinates
        return $name_data + ($offset);
      };
      )",
                     {{"$name", name},
                      {"$coordinates", Coordinates(side)},
                      {"$offset", Offset(sizes_, view.shape, strides)}});
}

void AttentionText::Reads(std::string_view name, Side side,
                          const lowering::View& view) {
  loads_packs_ = loads_packs_ && RowsLieInPacks(view);
  Locate(name, side, view, /*writes=*/false);
}

void AttentionText::Writes(std::string_view name, Side side,
                           const lowering::View& view) {
  Locate(name, side, view, /*writes=*/true);
}

void AttentionText::ReadsOperands() {
  Reads("query", Side::kRows, step_.query);
  Reads("key", Side::kKeys, step_.key);
  Reads("value", Side::kKeys, step_.value);
  std::string body = "return T(0);";
  if (step_.bias) {
    const Accesses accesses(*step_.bias);
    Fragment fragment(accesses, sizes_, {});
    const auto last = static_cast<int32_t>(step_.bias->code.size()) - 1;
    body = absl::StrCat(
        Coordinates(Side::kRows),
        Coordinate(step_.bias->extents, axis_ + 1, "Min(column, kKeys - 1)"),
        fragment.Compute({last}), "return ", fragment.Name(last), ";");
    for (const Parameter& load : accesses.Parameters()) {
      parameters_.push_back(load);
    }
  }
  absl::StrAppend(&functions_,
                  "const auto bias = [&](Index at, Index column) -> T {\n",
                  body, "\n};\n");
}

void AttentionText::Uses(std::string_view name, lowering::Address address,
                         bool writes) {
  parameters_.push_back({std::string(name), register_type(), address, writes});
}

std::string AttentionText::Declarations() const {
  return Fill(R"(
      using T = $type;
      $const Index kRows = $rows, kKeys = $keys;
      constexpr int kKeyWidth = $key_width, kValueWidth = $value_width;
      const ScoreRule<T> rule = {$rule};
      $functions)",
              {{"$type", NameOf(register_type())},
               {"$const", sizes_.vary() ? "const" : "constexpr"},
               {"$rows", sizes_.Of(count(Side::kRows))},
               {"$keys", sizes_.Of(count(Side::kKeys))},
               {"$key_width", key_width()},
               {"$value_width", value_width()},
               {"$rule", RuleText(step_.rule, sizes_)},
               {"$functions", functions_}});
}

void AttentionText::Launch(std::string_view shape, Side own,
                           const AttentionTiling& tiling, int64_t splits,
                           std::string_view body, LaunchList& list) const {
  const int64_t tiles = CeilDiv(count(own), tiling.own());
  // Under a causal mask the last rows and the first keys have the most to do,
  // so they start first.
  const std::string number =
      absl::StrCat("block / ", sizes_.Divisor(batches_ * splits));
  list.Add(
      shape,
      {.blocks = tiles * batches_ * splits,
       .threads = AttentionTiling::kThreads,
       .index_bound =
           std::max(batches_ * count(Side::kRows), count(Side::kKeys)) +
           splits * tiling.met() + tiling.own()},
      parameters_,
      Fill(R"(
          const Index batch = block / $splits % $batches, split = block % $splits;
          const Index first = ($number) * $own;
          $declarations
          constexpr int kEach = $each;
          using Tile = AttentionTile<T, $across, kEach, $pack>;
          __shared__ Tile tile;
          $body)",
           {{"$splits", splits == 1 ? "1" : sizes_.Divisor(splits)},
            {"$batches", sizes_.Divisor(batches_)},
            {"$number", own == Side::kRows
                            ? absl::StrCat(sizes_.Of(tiles - 1), " - ", number)
                            : number},
            {"$own", tiling.own()},
            {"$declarations", Declarations()},
            {"$each", tiling.each},
            {"$across", tiling.across},
            {"$pack", loads_packs_ ? kAttentionPack : 1},
            {"$body", body}}));
}

std::string InEachPass(std::string_view body) {
  return Fill(R"(
      bool blind[kEach];
      const int passes = 1 + Tile::FindBlind(blind, kKeys, [&](u32 line, Index at) {
        return !rule.Hides(bias(first + line, at));
      });
      #pragma unroll 1
      for (int pass = 0; pass < passes; ++pass) {
        bool active[kEach];
        EACH(i, kEach) active[i] = first + Tile::Own(i) < kRows && blind[i] == (pass == 1);
        $body
      }
      )",
              {{"$body", body}});
}

std::string ScoreTile(AttentionText::Side own, std::string_view condition) {
  const bool owns_rows = own == AttentionText::Side::kRows;
  constexpr char kOwn[] = "first + Tile::Own(i)";
  constexpr char kMet[] = "met + Tile::Met(j)";
  return Fill(R"(
      bool counts[kEach][4];
      Tile::Pairs scores, slopes, dots;
      EACH(i, kEach) EACH(j, 4) {
        const Index row = $row, column = $column;
        scores[i][j] = bias(row, column);
        const bool hidden = rule.Hides(scores[i][j]);
        counts[i][j] = row < kRows && column < kKeys && !rule.Erases(scores[i][j]) && $condition;
      }
      if (!tile.Open(counts)) continue;
      tile.Multiply<kKeyWidth>(dots, $own, first, $met, met);
      EACH(i, kEach) EACH(j, 4) {
        const T score = rule.Score(dots[i][j], scores[i][j], slopes[i][j]);
        scores[i][j] = counts[i][j] ? score : MinusInfinity<T>();
      }
      )",
              {{"$row", owns_rows ? kOwn : kMet},
               {"$column", owns_rows ? kMet : kOwn},
               {"$condition", condition},
               {"$own", owns_rows ? "query" : "key"},
               {"$met", owns_rows ? "key" : "query"}});
}

}  // namespace sluice::cuda

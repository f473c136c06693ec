// Scans. A team walks along its line with a carry. In each trip, each member
// scans a few consecutive elements, and the team scans the members' totals.
//
// A few long lines are cut into segments. A reduction finds the segments'
// totals, and a scan of those gives the carry with which each segment starts.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/printing/access.h"
#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/backends/cuda/kernels/printing/team.h"
#include "sluice/backends/cuda/kernels/shapes/shapes.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/backends/lowering/plan/view.h"
#include "sluice/ir/dtype.h"

namespace sluice::cuda {
namespace {

using lowering::Address;
using lowering::FusedStep;
using lowering::Instruction;
using lowering::ScanStep;

struct Layout {
  Team team;
  int run = 4;  // Consecutive elements for each member.
  bool packed = false;

  int64_t per_trip() const { return int64_t{team.size} * run; }
};

Layout ChooseLayout(const ScanStep& step, const Chip& chip,
                    const Sizes& sizes) {
  Layout layout;
  const int width = static_cast<int>(kPackBytes / ByteSize(step.dtype));
  layout.packed = step.inner == 1 && step.length % width == 0 &&
                  step.input.offset % kPackBytes == 0 &&
                  step.output.offset % kPackBytes == 0;
  if (layout.packed) layout.run = width;
  Team& team = layout.team;
  if (step.inner > 1) {
    team.stride = PowerOfTwoFor(sizes.Coarse(step.inner), kWarpSize);
  }
  // A warp should read adjacent memory. Larger teams pay for barriers, so they
  // are for filling the chip.
  while (layout.per_trip() < sizes.Coarse(step.length) &&
         (team.size * team.stride < kWarpSize ||
          (team.size * team.stride < kBlockSize &&
           step.outer * step.inner * team.size < chip.threads()))) {
    team.size *= 2;
  }
  return layout;
}

// Reduces the first `count` segments to [outer, count, inner] at `totals`.
FusedStep SegmentTotals(const ScanStep& step, int64_t count, int64_t length,
                        Address totals) {
  const DType wide = lowering::RegisterType(step.dtype);
  FusedStep fused = {
      .reduced_rank = 1,
      .loads = {{.address = step.input, .dtype = step.dtype}},
      .code = {{.kind = Instruction::Kind::kLoad, .dtype = step.dtype},
               {.kind = Instruction::Kind::kReduce,
                .dtype = wide,
                .arguments = {0, Instruction::kNone, Instruction::kNone},
                .combiner = step.combiner}},
      .stores = {{{.address = totals, .dtype = wide}, /*value=*/1}}};
  const auto add_axis = [&](int64_t extent, int64_t load, int64_t store) {
    if (extent == 1) return;
    fused.extents.push_back(extent);
    fused.loads[0].strides.push_back(load);
    fused.stores[0].strides.push_back(store);
  };
  if (step.reverse) {
    fused.loads[0].address.offset +=
        (step.length - length) * step.inner * ByteSize(step.dtype);
  }
  add_axis(step.outer, step.length * step.inner, count * step.inner);
  add_axis(count, (step.reverse ? -length : length) * step.inner, step.inner);
  add_axis(step.inner, 1, 1);
  add_axis(length, step.inner, 0);
  return fused;
}

// What lies past the end of a line reaches no result, so it needs no mask.
constexpr char kBody[] = R"(
    $team
    $line
    const Index column = line % $by_inner;
    const Index segment = line / $by_inner % $segments;
    const Index sheet = line / $by_inner / $segments;
    const Index base = sheet * $length * $inner + column;
    $type carry = $identity;
    $load_carry
    #pragma unroll 1
    for (Index first = 0; first < $segment_length; first += $per_trip) {
      const Index start = segment * $segment_length + first + Crew::Member() * $run;
      $type x[$run];
      $load
      EACH(k, $run - 1) x[$next] = Combine<k$how>(x[$this], x[$next]);
      const $type before = Crew::Scan<k$how>(x[$last], carry, scratch);
      EACH(k, $run) x[k] = Combine<k$how>(before, x[k]);
      $store
    })";

void Launch(const ScanStep& step, const Layout& layout, int64_t segment_length,
            std::optional<Address> carries, LaunchList& list) {
  const int64_t segments = CeilDiv(step.length, segment_length);
  const int64_t lines = step.outer * segments * step.inner;
  Sizes& sizes = list.sizes();
  const int threads = layout.team.BlockSize(lines, sizes);
  const int per_block = threads / layout.team.size;
  const DType wide = lowering::RegisterType(step.dtype);
  // That a line is contiguous holds at any size.
  const std::string inner = step.inner == 1 ? "1" : sizes.Of(step.inner);

  std::vector<Parameter> parameters = {
      {.name = "in", .dtype = step.dtype, .address = step.input},
      {.name = "out",
       .dtype = step.dtype,
       .address = step.output,
       .written = true}};
  std::string load_carry;
  if (carries) {
    parameters.push_back(
        {.name = "carries", .dtype = wide, .address = *carries});
    load_carry = Fill(
        "if (segment > 0) carry = Widen(Load(carries + "
        "((sheet * $count + segment - 1) * $inner + column)));",
        {{"$count", sizes.Of(segments - 1)}, {"$inner", inner}});
  }

  // An access moves a whole run, or one element of it.
  const std::string final =
      sizes.Of(step.length - (layout.packed ? layout.run : 1));
  const std::string position = layout.packed ? "start" : "start + k";
  std::string along = absl::StrCat("Min(", position, ", Index(", final, "))");
  if (step.reverse) along = absl::StrCat("(", final, " - ", along, ")");
  const auto access = [&](const char* packed, const char* single) {
    return Fill(
        layout.packed ? packed : single,
        {{"$offset", absl::StrCat("(base + ", along, " * ", inner, ")")},
         {"$live", absl::StrCat("active && ", position, " <= ", final)},
         {"$run", layout.run}});
  };
  const bool mirrored = layout.packed && step.reverse;

  const std::string body = Fill(
      kBody,
      {{"$team", layout.team.Declare(threads)},
       {"$line",
        Clamped(sizes, "line", "active",
                absl::StrCat("block * ", per_block, " + Crew::Number()"), lines,
                per_block)},
       {"$inner", inner},
       {"$by_inner", step.inner == 1 ? "1" : sizes.Divisor(step.inner)},
       {"$length", sizes.Of(step.length)},
       {"$segments", sizes.Divisor(segments)},
       {"$segment_length", sizes.Of(segment_length)},
       {"$per_trip", layout.per_trip()},
       {"$run", layout.run},
       {"$type", RegisterName(wide)},
       {"$how", NameOf(step.combiner)},
       {"$identity",
        Literal(wide, lowering::IdentityBits(step.combiner, wide))},
       {"$load_carry", load_carry},
       {"$this", mirrored ? absl::StrCat(layout.run - 1, " - k") : "k"},
       {"$next", mirrored ? absl::StrCat(layout.run - 2, " - k") : "k + 1"},
       {"$last", mirrored ? 0 : layout.run - 1},
       {"$load", access("LoadPack(x, in + $offset);",
                        "EACH(k, $run) x[k] = Widen(Load(in + $offset));")},
       {"$store",
        access(
            "if ($live) StorePack(out + $offset, x);",
            "EACH(k, $run) if ($live) StoreConverted(out + $offset, x[k]);")}});
  list.Add(
      "scan",
      {.blocks = CeilDiv(lines, per_block),
       .threads = threads,
       .index_bound = std::max(step.outer * step.length * step.inner,
                               segments * segment_length + layout.per_trip())},
      parameters, body);
}

}  // namespace

void AddScan(const ScanStep& step, LaunchList& list) {
  const Layout layout = ChooseLayout(step, list.chip(), list.sizes());
  const int64_t trips = CeilDiv(step.length, layout.per_trip());
  const int64_t splits = CountSplits(step.outer * step.inner * layout.team.size,
                                     trips, list.chip());
  if (splits == 1) {
    Launch(step, layout, step.length, std::nullopt, list);
    return;
  }
  const int64_t segment_length = CeilDiv(trips, splits) * layout.per_trip();
  ScanStep carries = {.dtype = lowering::RegisterType(step.dtype),
                      .outer = step.outer,
                      .length = CeilDiv(step.length, segment_length) - 1,
                      .inner = step.inner,
                      .combiner = step.combiner};
  const int64_t count = carries.outer * carries.length * carries.inner;
  carries.input = carries.output = list.Reserve(count, carries.dtype);
  AddReduction(
      SegmentTotals(step, carries.length, segment_length, carries.input), list);
  if (carries.length > 1) {
    carries.output = list.Reserve(count, carries.dtype);
    Launch(carries, ChooseLayout(carries, list.chip(), list.sizes()),
           carries.length, std::nullopt, list);
  }
  Launch(step, layout, segment_length, carries.output, list);
}

}  // namespace sluice::cuda

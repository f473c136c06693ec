// Steps with reductions. A team makes one pass over its row for each group of
// reductions that do not depend on one another, and one more if the result has
// an element for each of the row's.
//
// A few long rows cannot fill the chip. They are split among several teams,
// whose partial results a second launch combines.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/printing/access.h"
#include "sluice/backends/cuda/kernels/printing/fragment.h"
#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/rewrite.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/backends/cuda/kernels/printing/team.h"
#include "sluice/backends/cuda/kernels/shapes/reduction_layout.h"
#include "sluice/backends/cuda/kernels/shapes/shapes.h"
#include "sluice/backends/lowering/plan/fused_step.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::cuda {
namespace {

using lowering::FusedStep;
using lowering::Instruction;

// The reductions of each pass.
std::vector<std::vector<int32_t>> Passes(const FusedStep& step) {
  std::vector<std::vector<int32_t>> passes;
  std::vector<int> passes_before(step.code.size());
  for (int32_t i = 0; i < step.code.size(); ++i) {
    int& before = passes_before[i];
    for (int32_t argument : step.code[i].arguments) {
      if (argument == Instruction::kNone) continue;
      before = std::max(before, passes_before[argument]);
    }
    if (step.code[i].kind != Instruction::Kind::kReduce) continue;
    if (before == passes.size()) passes.emplace_back();
    passes[before++].push_back(i);
  }
  return passes;
}

class ReductionPrinter {
 public:
  ReductionPrinter(const Accesses& accesses, Sizes& sizes,
                   const ReductionLayout& layout, int64_t splits)
      : step_(accesses.step()),
        sizes_(sizes),
        layout_(layout),
        splits_(splits),
        per_trip_(int64_t{layout.team.size} * layout.slots),
        reduced_axes_(~uint64_t{0} << step_.kept_rank()),
        fragment_(accesses, sizes,
                  {.lane_axis = layout.lane_axis,
                   .width = layout.width,
                   .slot_axes = reduced_axes_,
                   .slots = layout.slots,
                   .locate = PrintPosition()}) {}

  // What follows the declarations of the kept coordinates.
  std::string Print(const std::vector<int32_t>& constant_loads) && {
    if (!loops()) {
      // So weights are on their way while the kernels before this one run.
      text_ = fragment_.Begin() + fragment_.Compute(constant_loads);
    }
    text_ += kAwaitInputs;
    for (const std::vector<int32_t>& pass : Passes(step_)) PrintPass(pass);
    const std::vector<int32_t> results = fragment_.Results();
    if (step_.stores_per_row()) {
      text_ += fragment_.Compute(results);
      text_ += fragment_.Store(
          "active && Crew::Member() == 0",
          splits_ == 1
              ? ""
              : absl::StrCat(" + split * ", sizes_.Of(step_.row_count())));
    } else {
      PrintSweep(results, fragment_.Store("active && live"));
    }
    return std::move(text_);
  }

 private:
  bool loops() const { return layout_.trips() > 1; }

  std::string PrintPosition() const {
    const std::string number =
        absl::StrCat(loops() ? "first + " : "", "u * ", layout_.team.size,
                     " + Crew::Member()");
    return Clamped(sizes_, "position", "live", number, layout_.positions,
                   per_trip_) +
           Unravel(sizes_, "position", step_.extents, step_.kept_rank(),
                   step_.rank(), layout_.lane_axis, layout_.width);
  }

  // Computes `values` over the team's part of the row, and runs `use` on them.
  void PrintSweep(const std::vector<int32_t>& values, std::string_view use) {
    if (!loops()) {
      absl::StrAppend(&text_, fragment_.Compute(values), use);
      return;
    }
    text_ += fragment_.Compute(values, /*skipped_axes=*/reduced_axes_);
    Fragment trip = fragment_;
    text_ += Fill(
        R"(
        #pragma unroll 1
        for (Index first = $start; first < $end; first += $step) {
          $begin
          $compute
          $use
        }
        )",
        {{"$start", splits_ == 1 ? "0" : absl::StrCat("split * ", per_trip_)},
         {"$end", sizes_.Of(layout_.positions)},
         {"$step", sizes_.Of(splits_ * per_trip_)},
         {"$begin", trip.Begin()},
         {"$compute", trip.Compute(values)},
         {"$use", use}});
  }

  void PrintPass(const std::vector<int32_t>& reductions) {
    std::vector<int32_t> inputs;
    std::string accumulate;
    std::string finish;
    for (int32_t i : reductions) {
      const Instruction& reduce = step_.code[i];
      const auto statement = [&](std::string_view text, bool each_lane) {
        const std::string filled = Fill(
            text, {{"$total", fragment_.Name(i)},
                   {"$how", NameOf(reduce.combiner)},
                   {"$input", fragment_.Name(reduce.arguments[0])},
                   {"$identity", Literal(reduce.dtype,
                                         lowering::IdentityBits(
                                             reduce.combiner, reduce.dtype))}});
        return each_lane ? fragment_.EachLane(filled) : filled;
      };
      const bool lanes = fragment_.HasLanes(i);
      inputs.push_back(reduce.arguments[0]);
      text_ += fragment_.Declare(i);
      text_ += statement("$total = $identity;\n", lanes);
      accumulate +=
          statement("if (live) $total = Combine<k$how>($total, $input);\n",
                    lanes || !layout_.across_columns);
      finish +=
          statement("$total = Crew::Reduce<k$how>($total, scratch);\n", lanes);
    }
    PrintSweep(inputs, fragment_.EachSlot(accumulate));
    text_ += finish;
  }

  const FusedStep& step_;
  Sizes& sizes_;
  const ReductionLayout& layout_;
  const int64_t splits_;
  const int64_t per_trip_;
  const uint64_t reduced_axes_;
  Fragment fragment_;
  std::string text_;
};

std::vector<int32_t> ConstantLoads(const Accesses& accesses,
                                   const LaunchList& list) {
  const FusedStep& step = accesses.step();
  std::vector<int32_t> loads = accesses.main_loads();
  std::erase_if(loads, [&](int32_t i) {
    return step.code[i].arguments[0] != Instruction::kNone ||
           !list.IsConstant(step.loads[step.code[i].index].address);
  });
  // More would spill out of the registers.
  loads.resize(std::min<size_t>(loads.size(), 2));
  return loads;
}

// With several splits, split `s` stores row_count() * s elements further on.
void Launch(const FusedStep& step, const ReductionLayout& layout,
            int64_t splits, LaunchList& list) {
  const Accesses accesses(step);
  Sizes& sizes = list.sizes();
  const int threads = layout.team.BlockSize(layout.teams, sizes);
  const int per_block = threads / layout.team.size;
  const int64_t blocks = CeilDiv(layout.teams, per_block);
  const std::string per_split = sizes.Divisor(blocks);
  const std::string number =
      absl::StrCat(splits == 1 ? "block" : absl::StrCat("block % ", per_split),
                   " * ", per_block, " + Crew::Number()");
  const std::string body = absl::StrCat(
      layout.team.Declare(threads),
      splits == 1
          ? ""
          : absl::StrCat("const Index split = block / ", per_split, ";\n"),
      Clamped(sizes, "row", "active", number, layout.teams, per_block),
      Unravel(sizes, "row", step.extents, 0, step.kept_rank(), layout.lane_axis,
              layout.width),
      ReductionPrinter(accesses, sizes, layout, splits)
          .Print(ConstantLoads(accesses, list)));
  list.Add(layout.across_columns ? "columns" : "rows",
           {.blocks = blocks * splits,
            .threads = threads,
            .index_bound = layout.trips() * layout.team.size * layout.slots,
            .awaits_itself = true},
           accesses.Parameters(), body);
}

void LaunchAlone(const FusedStep& step, LaunchList& list) {
  Launch(step,
         ChooseReductionLayout(Accesses(step), true, list.chip(), list.sizes()),
         1, list);
}

}  // namespace

void AddReduction(const FusedStep& step, LaunchList& list) {
  const std::vector<std::vector<int32_t>> passes = Passes(step);
  if (passes.size() > 1 || passes[0].size() > 1 || !step.stores_per_row()) {
    LaunchAlone(step, list);
    return;
  }
  const ReductionLayout layout = ChooseReductionLayout(
      Accesses(step), /*alone=*/false, list.chip(), list.sizes());
  const int64_t splits =
      CountSplits(layout.teams * layout.team.size, layout.trips(), list.chip());
  if (splits == 1) {
    Launch(step, layout, 1, list);
    return;
  }
  const int32_t reduce = passes[0][0];
  const lowering::Address partials =
      list.Reserve(splits * step.row_count(), step.code[reduce].dtype);
  Launch(UpToReduction(step, reduce, partials), layout, splits, list);
  LaunchAlone(FromPartials(step, reduce, partials, splits), list);
}

}  // namespace sluice::cuda

// A merge sort of positions, with no barriers and no atomics.
//
// A row starts as sorted runs of one element. Each launch merges groups of
// runs. A thread takes one element, and counts by binary search how many of
// each other run come before it, which gives its place in the merged run. A run
// keeps only as many as are wanted, so finding the first few gets cheaper as it
// goes.

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/printing/launch_list.h"
#include "sluice/backends/cuda/kernels/printing/sizes.h"
#include "sluice/backends/cuda/kernels/printing/syntax.h"
#include "sluice/backends/cuda/kernels/printing/team.h"
#include "sluice/backends/cuda/kernels/shapes/shapes.h"
#include "sluice/backends/lowering/plan/plan.h"

namespace sluice::cuda {
namespace {

// The runs of one row between two launches.
struct Runs {
  Runs(const lowering::SortStep& step, int64_t span)
      : span(span),
        count(CeilDiv(step.length, span)),
        kept(std::min(span, step.count)) {}

  int64_t slots() const { return count * kept; }
  // How many to merge at a time. Short ones are searched in a step or two.
  int64_t ways() const { return kept <= 2 ? 32 : 8; }

  int64_t span;  // The elements of the row that each stands for.
  int64_t count;
  int64_t kept;  // The most that each holds.
};

constexpr char kMergeBody[] = R"(
    const Index slot = block * $threads + threadIdx.x;
    const Index row = slot / $slots;
    const Index run = slot % $slots / $by_kept;
    const auto size = [$capture](Index of) { return Min(Index($kept), Index($length - of * $span)); };
    const auto place = [&](Index of, Index i) { return $place; };
    const auto key = [&](Index at) { return Widen(Load(in + (row * $length + at))); };
    Index rank = slot % $by_kept;
    if (row < $rows && rank < size(run)) {
      const Index own = place(run, rank);
      const auto x = key(own);
      const Index first = run / $ways * $ways;
      const Index end = Min(Index(first + $ways), Index($runs));
      for (Index other = first; other < end && rank < $wanted; ++other) {
        Index low = 0;
        for (Index high = other == run ? 0 : size(other); low < high;) {
          const Index middle = (low + high) / 2;
          const auto y = key(place(other, middle));
          // Of equals, those of earlier runs come first.
          if (other < run ? !$precedes(x, y) : $precedes(y, x)) low = middle + 1;
          else high = middle;
        }
        rank += low;
      }
      if (rank < $wanted) Store(to + (row * $merged_slots + run / $ways * $wanted + rank), i64(own));
    })";

}  // namespace

void AddSort(const lowering::SortStep& step, LaunchList& list) {
  std::vector<Runs> levels = {Runs(step, 1)};
  do {
    levels.emplace_back(step, levels.back().span * levels.back().ways());
  } while (levels.back().count > 1);
  // The levels between the first and the last take turns in two buffers.
  std::array<int64_t, 2> most_slots = {};
  for (int i = 1; i + 1 < levels.size(); ++i)
    most_slots[i % 2] = std::max(most_slots[i % 2], levels[i].slots());
  const std::array buffers = {list.Reserve(step.rows * most_slots[0], kI64),
                              list.Reserve(step.rows * most_slots[1], kI64)};

  Sizes& sizes = list.sizes();
  for (int i = 0; i + 1 < levels.size(); ++i) {
    const Runs& from = levels[i];
    const Runs& to = levels[i + 1];
    std::vector<Parameter> parameters = {
        {.name = "in", .dtype = step.dtype, .address = step.input},
        {.name = "to",
         .dtype = kI64,
         .address = to.count == 1 ? step.output : buffers[(i + 1) % 2],
         .written = true}};
    std::string place = "Index(of + i)";
    if (i > 0) {
      parameters.push_back(
          {.name = "from", .dtype = kI64, .address = buffers[i % 2]});
      place = absl::StrCat("Index(Load(from + (row * ", sizes.Of(from.slots()),
                           " + of * ", sizes.Of(from.kept), " + i)))");
    }
    const int threads = Team().BlockSize(step.rows * from.slots(), sizes);
    list.Add("sort",
             {.blocks = CeilDiv(step.rows * from.slots(), threads),
              .threads = threads,
              .index_bound = 2 * step.rows * step.length + to.span},
             parameters,
             Fill(kMergeBody, {{"$threads", threads},
                               {"$capture", sizes.vary() ? "&" : ""},
                               {"$rows", sizes.Of(step.rows)},
                               {"$length", sizes.Of(step.length)},
                               {"$slots", sizes.Divisor(from.slots())},
                               {"$runs", sizes.Of(from.count)},
                               {"$span", sizes.Of(from.span)},
                               {"$kept", sizes.Of(from.kept)},
                               {"$by_kept", sizes.Divisor(from.kept)},
                               {"$ways", from.ways()},
                               {"$wanted", sizes.Of(to.kept)},
                               {"$merged_slots", sizes.Of(to.slots())},
                               {"$place", place},
                               {"$precedes", step.descending ? "SortsAbove"
                                                             : "SortsBelow"}}));
  }
}

}  // namespace sluice::cuda

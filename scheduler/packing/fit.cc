#include "sluice/scheduler/packing/fit.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/packing/sections.h"

namespace sluice::scheduler {
namespace {

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
// What is directly under a section's floor, if not a block.
constexpr int32_t kGround = -1;
constexpr int32_t kAir = -2;

struct Range {
  int32_t begin = 0;
  int32_t end = 0;

  bool Meets(const auto& other) const {
    return begin < other.end && other.begin < end;
  }
  bool Holds(const auto& other) const {
    return begin <= other.begin && other.end <= end;
  }
  void Include(const auto& other) {
    begin = std::min(begin, other.begin);
    end = std::max(end, other.end);
  }
};

class Fitter {
 public:
  Fitter(const Sections& sections, const FitRequest& request,
         std::vector<int64_t>& trouble, Budget& budget)
      : blocks_(sections.blocks),
        capacity_(request.capacity),
        flush_first_(request.flush_first),
        lowest_first_(request.lowest_first),
        rank_(Inverse(request.by_urgency)),
        trouble_(trouble),
        budget_(budget),
        columns_(sections.size()),
        survey_(sections.size() + 1),
        witness_(sections.size()),
        lowest_(blocks_.size()),
        offsets_(blocks_.size()),
        waiting_(Identity(blocks_.size())),
        num_waiting_(sections.num_blocks()) {
    for (int32_t s = 0; s < size(); ++s) columns_[s].load = sections.load[s];
    // Each section is the last of some block.
    for (int32_t b : waiting_) witness_[blocks_[b].end - 1] = b;
  }

  FitResult Run(int64_t max_failures) {
    while (num_waiting_ > 0) {
      if (budget_.spent()) return {};
      Branch();
      for (auto failure = Advance(); failure; failure = Advance()) {
        if (!Backtrack(*failure)) return {FitResult::Outcome::kImpossible};
        if (--max_failures < 0 || budget_.spent()) return {};
      }
    }
    return {FitResult::Outcome::kFound, std::move(offsets_)};
  }

 private:
  struct Column {
    int64_t floor = 0;
    int64_t load = 0;  // Of the blocks still to be placed.
    int32_t support = kGround;
  };
  // What Survey finds out about a section.
  struct Finding {
    Range valley;           // Empty if it lies in none.
    int32_t supported = 0;  // How many sections before it are not over air.
    int32_t candidates = 0;
  };
  struct Choice {
    Range valley;
    Range gap;      // The sections that rise if no candidate is placed.
    Range changed;  // By the option being tried.
    Range blame;    // All that the failed options depended on.
    size_t first_option = 0;
    size_t column_changes = 0;
    size_t lowest_changes = 0;
    int32_t num_waiting = 0;
  };

  int32_t size() const { return static_cast<int32_t>(columns_.size()); }
  absl::Span<const int32_t> Waiting() const {
    budget_.Spend(2 * int64_t{num_waiting_});
    return absl::MakeSpan(waiting_).first(num_waiting_);
  }
  // Finished sections are walls, as are the ends of time.
  int64_t Level(int32_t s) const {
    return s < 0 || s == size() || columns_[s].load == 0 ? kNever
                                                         : columns_[s].floor;
  }

  // Whether the block fits a valley and would rest on something there. Of two
  // blocks with one span, only the smaller may rest on the other.
  bool IsCandidate(int32_t b) const {
    const Block& block = blocks_[b];
    if (survey_[block.begin].valley.end < block.end ||
        survey_[block.begin].supported == survey_[block.end].supported) {
      return false;
    }
    const int32_t under = columns_[block.begin].support;
    return under < 0 || blocks_[under].begin != block.begin ||
           blocks_[under].end != block.end ||
           blocks_[under].bytes >= block.bytes;
  }

  void Survey() {
    budget_.Spend(100 + 10 * int64_t{size()});
    int32_t supported = 0;
    for (int32_t begin = 0, end = 0; begin < size(); begin = end) {
      const int64_t level = Level(begin);
      while (end < size() && Level(end) == level) ++end;
      const bool low = Level(begin - 1) > level && Level(end) > level;
      for (int32_t s = begin; s < end; ++s) {
        survey_[s] = {low ? Range{begin, end} : Range{}, supported};
        supported += columns_[s].support == kAir ? 0 : 1;
      }
    }
    survey_.back() = {.supported = supported};
    candidates_.clear();
    for (int32_t b : Waiting()) {
      if (!IsCandidate(b)) continue;
      candidates_.push_back(b);
      ++survey_[blocks_[b].begin].candidates;
      --survey_[blocks_[b].end].candidates;
    }
    for (int32_t s = 1; s <= size(); ++s) {
      survey_[s].candidates += survey_[s - 1].candidates;
    }
  }

  // The section in a valley with the fewest options for its trouble.
  int32_t MostConstrained() const {
    int32_t best = 0;
    std::tuple<int64_t, double, int64_t> best_key = {kNever, 0, 0};
    for (int32_t s = 0; s < size(); ++s) {
      if (survey_[s].valley.end == 0) continue;
      if (survey_[s].candidates == 0) return s;
      const int64_t slack = capacity_ - columns_[s].floor - columns_[s].load;
      const double options = survey_[s].candidates + (slack > 0 ? 1 : 0);
      const double freedom = options / static_cast<double>(trouble_[s] + 1);
      const std::tuple key(lowest_first_ ? columns_[s].floor : 0, freedom,
                           slack);
      if (key < best_key) {
        best = s;
        best_key = key;
      }
    }
    return best;
  }

  // Opens a choice. Its options are stacked so that the best comes off first.
  void Branch() {
    Survey();
    const int32_t section = MostConstrained();
    const Range valley = survey_[section].valley;
    Range gap = {section, section + 1};
    while (survey_[section].candidates == 0 && gap.end < valley.end &&
           survey_[gap.end].candidates == 0) {
      ++gap.end;
    }
    choices_.push_back({.valley = valley,
                        .gap = gap,
                        .blame = {valley.begin - 1, valley.end + 1},
                        .first_option = options_.size(),
                        .column_changes = column_trail_.size(),
                        .lowest_changes = lowest_trail_.size(),
                        .num_waiting = num_waiting_});
    std::erase_if(candidates_,
                  [&](int32_t b) { return !gap.Meets(blocks_[b]); });
    const int64_t floor = columns_[section].floor;
    std::ranges::sort(candidates_, {}, [&](int32_t b) {
      const Block& block = blocks_[b];
      const int64_t top = floor + block.bytes;
      const int flush = (block.begin == valley.begin ? 1 : 0) +
                        (block.end == valley.end ? 1 : 0) +
                        (top == Level(block.begin - 1) ? 1 : 0) +
                        (top == Level(block.end) ? 1 : 0);
      return std::pair(flush_first_ ? flush : 0, -rank_[b]);
    });
    options_.push_back(kAir);
    for (int32_t b : candidates_) {
      // Identical blocks are interchangeable.
      if (const int32_t twin = options_.back();
          twin != kAir && blocks_[twin].begin == blocks_[b].begin &&
          blocks_[twin].end == blocks_[b].end &&
          blocks_[twin].bytes == blocks_[b].bytes) {
        options_.pop_back();
      }
      options_.push_back(b);
    }
  }

  // Takes the newest choice's next option. Returns the blame if that fails.
  std::optional<Range> Advance() {
    Choice& choice = choices_.back();
    const int32_t b = options_.back();
    options_.pop_back();
    if (b == kAir) {
      choice.changed = choice.gap;
      const int64_t floor = NextFloor(choice.valley, choice.gap);
      if (floor > capacity_) return choice.gap;
      return Raise(choice.gap, floor, 0, kAir);
    }
    const Block& block = blocks_[b];
    choice.changed = {block.begin, block.end};
    offsets_[b] = columns_[block.begin].floor;
    std::swap(*std::ranges::find(waiting_, b), waiting_[num_waiting_ - 1]);
    --num_waiting_;
    lowest_trail_.emplace_back(b, std::exchange(lowest_[b], kNever));
    return Raise(choice.changed, offsets_[b] + block.bytes, block.bytes, b);
  }

  // The next block over a gap crosses a wall of the valley, or else rests on a
  // block within it that lies beside the gap.
  int64_t NextFloor(Range valley, Range gap) const {
    int64_t crossing = kNever;
    int64_t resting = kNever;
    bool any_within = false;
    for (int32_t b : Waiting()) {
      const Block& block = blocks_[b];
      if (!valley.Holds(block)) {
        if (!gap.Meets(block)) continue;
        crossing = std::min(
            crossing,
            std::max(block.begin < valley.begin ? Level(valley.begin - 1) : 0,
                     block.end > valley.end ? Level(valley.end) : 0));
        continue;
      }
      if (gap.Meets(block)) {
        any_within = true;
      } else {
        resting = std::min(resting, lowest_[b] + block.bytes);
      }
    }
    if (!any_within) return crossing;
    return std::min({resting, Level(valley.begin - 1), Level(valley.end)});
  }

  std::optional<Range> Raise(Range range, int64_t floor, int64_t placed_bytes,
                             int32_t support) {
    for (int32_t s = range.begin; s < range.end; ++s) {
      column_trail_.emplace_back(s, columns_[s]);
      columns_[s] = {floor, columns_[s].load - placed_bytes, support};
    }
    Range affected = range;
    for (int32_t b : Waiting()) {
      if (lowest_[b] >= floor || !range.Meets(blocks_[b])) continue;
      lowest_trail_.emplace_back(b, std::exchange(lowest_[b], floor));
      affected.Include(blocks_[b]);
    }
    budget_.Spend(6 * int64_t{range.end - range.begin} +
                  2 * int64_t{affected.end - affected.begin});
    for (int32_t s = affected.begin; s < affected.end; ++s) {
      if (!HasRoom(s)) {
        ++trouble_[s];
        return Blame(s);
      }
    }
    return std::nullopt;
  }

  // Whether some block of the section can start low enough for all to fit.
  bool HasRoom(int32_t s) {
    const int64_t limit = capacity_ - columns_[s].load;
    if (columns_[s].load == 0 || lowest_[witness_[s]] <= limit) return true;
    const auto serves = [&](int32_t b) {
      return blocks_[b].begin <= s && s < blocks_[b].end && lowest_[b] <= limit;
    };
    if (s > 0 && serves(witness_[s - 1])) {
      witness_[s] = witness_[s - 1];
      return true;
    }
    const auto waiting = Waiting();
    const auto* found = std::ranges::find_if(waiting, serves);
    if (found == waiting.end()) return false;
    witness_[s] = *found;
    return true;
  }

  // A section without room, out to the nearest floors that hold its blocks up.
  Range Blame(int32_t s) const {
    const int64_t limit = capacity_ - columns_[s].load;
    int32_t left = s;
    int32_t right = s;
    while (left >= 0 && columns_[left].floor <= limit) --left;
    while (right < size() && columns_[right].floor <= limit) ++right;
    bool needs_left = false;
    bool needs_right = false;
    for (int32_t b : Waiting()) {
      if (blocks_[b].begin > s || blocks_[b].end <= s) continue;
      needs_left = needs_left || blocks_[b].end <= right;
      needs_right = needs_right || blocks_[b].begin > left;
    }
    return {needs_left || !needs_right ? left : s,
            needs_right ? right + 1 : s + 1};
  }

  // Returns to the newest choice that is to blame and has an option left.
  bool Backtrack(Range blame) {
    for (; !choices_.empty(); choices_.pop_back()) {
      Choice& choice = choices_.back();
      Restore(column_trail_, choice.column_changes, columns_);
      Restore(lowest_trail_, choice.lowest_changes, lowest_);
      num_waiting_ = choice.num_waiting;
      if (blame.Meets(choice.changed)) {
        choice.blame.Include(blame);
        if (options_.size() > choice.first_option) return true;
        blame = choice.blame;
      }
      options_.resize(choice.first_option);
    }
    return false;
  }

  template <typename T>
  static void Restore(std::vector<std::pair<int32_t, T>>& trail, size_t keep,
                      std::vector<T>& values) {
    for (; trail.size() > keep; trail.pop_back()) {
      values[trail.back().first] = trail.back().second;
    }
  }

  const std::vector<Block>& blocks_;
  int64_t capacity_;
  bool flush_first_;
  bool lowest_first_;
  std::vector<int32_t> rank_;
  std::vector<int64_t>& trouble_;
  Budget& budget_;

  std::vector<Column> columns_;
  std::vector<Finding> survey_;
  std::vector<int32_t> witness_;  // The block that last showed it had room.
  std::vector<int64_t> lowest_;   // The highest floor under a waiting block.
  std::vector<int64_t> offsets_;
  std::vector<int32_t> waiting_;  // The first num_waiting_ are unplaced.
  int32_t num_waiting_;

  std::vector<Choice> choices_;
  std::vector<int32_t> options_;
  std::vector<int32_t> candidates_;
  std::vector<std::pair<int32_t, Column>> column_trail_;
  std::vector<std::pair<int32_t, int64_t>> lowest_trail_;
};

}  // namespace

FitResult Fit(const Sections& sections, const FitRequest& request,
              std::vector<int64_t>& trouble, Budget& budget) {
  return Fitter(sections, request, trouble, budget).Run(request.max_failures);
}

int64_t FitWork(const Sections& sections) {
  const int64_t count = std::min(sections.num_blocks(), 1 << 24);
  int64_t work = count * (4 * count + 20 * int64_t{sections.size()});
  // Undo records are weighed heavily, which also bounds their memory.
  for (const Block& block : sections.blocks) {
    work += 100 * int64_t{block.end - block.begin};
  }
  return work;
}

}  // namespace sluice::scheduler

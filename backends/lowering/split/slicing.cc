#include "sluice/backends/lowering/split/slicing.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <ranges>
#include <vector>

#include "sluice/backends/lowering/plan/rounding.h"

namespace sluice::lowering {
namespace {

// The first of [begin, end) for which `holds` is false, or else `end`.
int64_t FirstWhereNot(int64_t begin, int64_t end, auto holds) {
  const auto all = std::views::iota(begin, end);
  return begin + static_cast<int64_t>(std::ranges::partition_point(all, holds) -
                                      all.begin());
}

void Cover(Range& range, Range more) {
  if (more.empty()) return;
  range = range.empty() ? more
                        : Range{std::min(range.begin, more.begin),
                                std::max(range.end, more.end)};
}

}  // namespace

Slicing::Slicing(const Tensors& tensors, const std::vector<Cut>& cuts,
                 const Stretch& stretch)
    : tensors_(tensors), graph_(tensors.graph) {
  int64_t common = 0;
  for (const int32_t op : stretch.ops) common = std::gcd(common, cuts[op].rate);
  for (const int32_t i : stretch.ops) {
    Member& member = members_.emplace_back(Member{
        i, &cuts[i].dimension, cuts[i].rate / std::max<int64_t>(common, 1),
        std::ranges::binary_search(stretch.sinks, i)});
    const FlatOp& op = graph_.ops[i];
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      const auto source = std::ranges::equal_range(
          stretch.ops, tensors.maker(op.operands[slot]));
      const bool is_inside = op.Reads(slot) && !source.empty() &&
                             FlowsInSlices(tensors, cuts, i, slot);
      member.sources.push_back(
          is_inside ? static_cast<int32_t>(source.begin() - stretch.ops.begin())
                    : kOutside);
    }
    if (member.is_sink)
      units_ = std::max(units_, CeilDiv(member.dimension->extent, member.rate));
  }
}

Range Slicing::Share(const Member& sink, int64_t width, int64_t pass) const {
  const int64_t extent = sink.dimension->extent;
  const auto position = [&](int64_t unit) {
    return unit > extent / sink.rate ? extent : unit * sink.rate;
  };
  return {position(pass * width), position((pass + 1) * width)};
}

Range Slicing::Reached(const Member& member, int slot, Range positions) const {
  const Reach& reach = member.dimension->operands[slot];
  return reach.Of(positions).Within(
      graph_.type(graph_.ops[member.op].operands[slot]).shape[reach.axis]);
}

std::vector<Range> Slicing::Positions(int64_t width, int64_t pass) const {
  std::vector<Range> positions(members_.size());
  for (auto i = std::ssize(members_); i-- > 0;) {
    const Member& member = members_[i];
    if (member.is_sink) Cover(positions[i], Share(member, width, pass));
    for (int slot = 0; slot < member.sources.size() && !positions[i].empty();
         ++slot) {
      const int32_t source = member.sources[slot];
      if (source == kOutside) continue;
      const Range reached = Reached(member, slot, positions[i]);
      if (reached.empty()) continue;
      const int64_t stride = member.rate *
                             member.dimension->operands[slot].stride /
                             members_[source].rate;
      Cover(positions[source],
            {reached.begin / stride, CeilDiv(reached.end, stride)});
    }
  }
  return positions;
}

std::vector<Range> Slicing::Outline(int64_t width, int64_t pass) const {
  const std::vector<Range> positions = Positions(width, pass);
  std::vector<Range> outline;
  for (int i = 0; i < members_.size(); ++i) {
    const Member& member = members_[i];
    // An empty range tells on which side of the tensor it lies.
    const auto add = [&](Range range, int64_t stride) {
      if (range.empty()) {
        outline.push_back({range.begin, 0});
        return;
      }
      const int64_t shift = pass * width * member.rate * stride;
      outline.push_back({range.begin - shift, range.end - shift});
    };
    add(positions[i], 1);
    if (member.is_sink) add(Share(member, width, pass), 1);
    for (int slot = 0; slot < member.sources.size() && !positions[i].empty();
         ++slot) {
      const Reach& reach = member.dimension->operands[slot];
      if (!reach.is_whole())
        add(Reached(member, slot, positions[i]), reach.stride);
    }
  }
  return outline;
}

std::vector<Slicing::Run> Slicing::RunsOf(int64_t width) const {
  const int64_t passes = CeilDiv(units_, width);
  std::vector<Run> runs;
  for (int64_t first = 0; first < passes && runs.size() <= kMostRuns;
       first += runs.back().count) {
    const std::vector<Range> outline = Outline(width, first);
    const auto is_alike = [&](int64_t pass) {
      return Outline(width, pass) == outline;
    };
    runs.push_back({first, FirstWhereNot(first + 1, passes, is_alike) - first});
  }
  return runs;
}

int64_t Slicing::PeakBytes(int64_t width) const {
  const std::vector<Range> positions =
      Positions(width, (CeilDiv(units_, width) - 1) / 2);
  const auto bytes_of = [&](ValueId value, const Reach& reach, Range range) {
    const TensorType& type = graph_.type(value);
    return type.byte_size() / type.shape[reach.axis] * range.size();
  };
  // By member: the last that needs its result, and how the live bytes change.
  std::vector<int64_t> ends(members_.size());
  std::vector<int64_t> changes(members_.size() + 1);
  for (auto i = std::ssize(members_); i-- > 0;) {
    const Member& member = members_[i];
    const FlatOp& op = graph_.ops[member.op];
    if (positions[i].empty()) continue;
    ends[i] = std::max(ends[i], i);
    const Tensors::Kind kind = tensors_[op.results[0]].kind;
    const bool is_in_memory =
        member.is_sink || kind == Tensors::Kind::kTemporary;
    const int64_t read = is_in_memory ? i : ends[i];
    const auto hold = [&](int64_t bytes, int64_t until) {
      changes[i] += bytes;
      changes[until + 1] -= bytes;
    };
    for (int k = 0; k < op.results.size() && is_in_memory; ++k) {
      const Reach& reach = member.dimension->results[k];
      if (!reach.is_whole())
        hold(bytes_of(op.results[k], reach, reach.Of(positions[i])), ends[i]);
    }
    for (int slot = 0; slot < member.sources.size(); ++slot) {
      const Reach& reach = member.dimension->operands[slot];
      if (const int32_t source = member.sources[slot]; source != kOutside) {
        ends[source] = std::max(ends[source], read);
      } else if (!reach.is_whole() && op.traits.kind == OpClass::kOther) {
        hold(bytes_of(op.operands[slot], reach,
                      Reached(member, slot, positions[i])),
             read);
      }
    }
  }
  std::inclusive_scan(changes.begin(), changes.end(), changes.begin());
  return std::ranges::max(changes);
}

int64_t Slicing::WidthFor(int64_t room) const {
  // Narrower slices cost time, and must save a tenth of the memory for that.
  const int64_t least = PeakBytes(1);
  room = std::max(room, least + least / 10);
  const auto fits = [&](int64_t width) { return PeakBytes(width) <= room; };
  const int64_t widest = FirstWhereNot(2, units_ + 1, fits) - 1;
  // Equal slices need no body for a rest, which is worth a few more of them.
  constexpr int64_t kMostTries = 64;
  const int64_t fewest = CeilDiv(units_, widest);
  int64_t width = CeilDiv(units_, fewest);
  for (int64_t count = fewest + std::min(fewest / 8, kMostTries);
       count >= fewest; --count) {
    if (units_ % count == 0) width = units_ / count;
  }
  while (RunsOf(width).size() > kMostRuns)
    width = std::min(units_, width + CeilDiv(width, 2));
  return width;
}

}  // namespace sluice::lowering

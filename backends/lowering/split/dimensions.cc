#include "sluice/backends/lowering/split/dimensions.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/graph/lowered_ops.h"
#include "sluice/backends/lowering/split/through_bodies.h"

namespace sluice::lowering {
namespace {

// A row for each primitive.
class DimensionTable {
 public:
  // With `slices_all`, no op reaches into a whole tensor for its slice.
  DimensionTable(const FlatGraph& graph, const FlatOp& op, bool slices_all)
      : graph_(graph),
        op_(op),
        result_(graph.type(op.results[0]).shape),
        slices_all_(slices_all) {}

  std::vector<Dimension> Take() && {
    std::erase_if(dimensions_,
                  [](const Dimension& each) { return each.extent < 2; });
    return std::move(dimensions_);
  }

  void Fill(const prim::Elementwise*) { AddAligned(slots()); }
  void Fill(const prim::Cast*) { AddAligned(slots()); }
  void Fill(const prim::Assign*) { AddAligned(slots()); }
  void Fill(const prim::Broadcast*) { AddAligned(slots()); }
  void Fill(const prim::Iota*) { AddAligned(0); }

  void Fill(const prim::Scan* op) { AddAligned(1, {op->axis}); }
  void Fill(const prim::ArgSort* op) { AddAligned(1, {op->axis}); }

  // A slice of these two is the same op with one more start. So nested loops
  // touch only their own part of what the outer loop reads and leaves.
  void Fill(const prim::DynamicSlice* op) {
    const bool reads_input =
        std::ranges::count(graph_.inputs, op_.operands[0]) > 0;
    AddAligned(reads_input && !slices_all_ ? 0 : 1, op->axes);
  }

  void Fill(const prim::DynamicUpdate* op) {
    if (slices_all_) return AddAligned(2, op->axes);
    for (int axis = 0; axis < rank(); ++axis) {
      if (std::ranges::count(op->axes, axis) > 0) continue;
      Combined(result_[axis], Combiner::kReplace).operands[1].axis = axis;
    }
  }

  void Fill(const prim::Transpose* op) {
    for (int axis = 0; axis < rank(); ++axis) {
      Along(axis).operands[0].axis = static_cast<int>(op->permutation[axis]);
    }
  }

  // Two axes with equally many elements outside them have common slices.
  void Fill(const prim::Reshape*) {
    const Shape& from = shape(0);
    int64_t outside_from = 1;
    int64_t outside_result = 1;
    for (int i = 0, j = 0; i < from.size() && j < rank();) {
      if (from[i] == 1 || outside_from < outside_result) {
        outside_from *= from[i++];
      } else if (result_[j] == 1 || outside_result < outside_from) {
        outside_result *= result_[j++];
      } else {
        const int64_t common = std::gcd(from[i], result_[j]);
        Along(j, common).operands[0] = {i, from[i] / common};
        outside_from *= from[i++];
      }
    }
  }

  void Fill(const prim::Slice* op) {
    for (int axis = 0; axis < rank(); ++axis) {
      if (op->steps[axis] < 0) continue;
      Along(axis).operands[0] = {axis, op->steps[axis], op->starts[axis], 1};
    }
  }

  void Fill(const prim::Pad* op) {
    for (int axis = 0; axis < rank(); ++axis) {
      if (op->interior[axis] == 0)
        Along(axis).operands[0] = {axis, 1, -op->low[axis]};
    }
  }

  void Fill(const prim::Concat* op) {
    AddAligned(slots(), {op->axis});
    const auto axis = static_cast<int>(op->axis);
    Dimension& joined = Along(axis);
    int64_t start = 0;
    for (int slot = 0; slot < slots(); start += shape(slot++)[axis]) {
      joined.operands[slot] = {axis, 1, -start};
    }
  }

  void Fill(const prim::Gather* op) {
    AddAligned(2);
    dimensions_[op->axis].operands[0] = {};
  }

  void Fill(const prim::Scatter* op) {
    for (int axis = 0; axis < rank(); ++axis) {
      if (axis == op->axis) {
        Dimension& updates = Combined(shape(2)[axis], Combiner::kReplace);
        for (const int slot : {1, 2}) Align(updates, slot, axis);
      } else if (shape(2)[axis] == result_[axis]) {
        Dimension& beside = Along(axis);
        for (const int slot : {0, 1, 2}) Align(beside, slot, axis);
      }
    }
  }

  void Fill(const prim::Reduce* op) {
    for (int axis = 0, kept = 0; axis < shape(0).size(); ++axis) {
      const bool is_reduced = std::ranges::count(op->axes, axis) > 0;
      (is_reduced ? Combined(shape(0)[axis], op->combiner) : Along(kept))
          .operands[0]
          .axis = axis;
      kept += !is_reduced || op->keep_dims;
    }
  }

  void Fill(const prim::Dequantize*) {
    for (const int axis : {0, 1}) {
      for (Reach& reach : Along(axis, shape(0)[axis]).operands)
        reach.axis = axis;
    }
  }

  void Fill(const BlockMatMul*) {
    for (int axis = 0; axis < rank() - 1; ++axis)
      Along(axis).operands[0].axis = axis;
    Dimension& columns = Along(rank() - 1);
    for (int slot = 1; slot < slots(); ++slot) columns.operands[slot].axis = 0;
  }

  void Fill(const prim::MatMul*) {
    AddAligned(2);
    dimensions_[rank() - 2].operands[1] = {};
    dimensions_[rank() - 1].operands[0] = {};
    Combined(shape(0).back()).operands = {
        {static_cast<int>(shape(0).size()) - 1},
        {static_cast<int>(shape(1).size()) - 2}};
  }

  void Fill(const prim::Conv* op) {
    const Shape& weights = shape(1);
    Along(0).operands[0].axis = 0;
    if (op->groups == 1) {
      Along(1).operands[1].axis = 0;
      Combined(weights[1]).operands = {{1}, {1}};
    } else {
      Along(1, op->groups).operands = {{1, weights[1]},
                                       {0, weights[0] / op->groups}};
    }
    AddWindows(op->sliding, {weights.begin() + 2, weights.end()});
  }

  void Fill(const prim::Pool* op) {
    for (const int axis : {0, 1}) Along(axis).operands[0].axis = axis;
    AddWindows(op->sliding, op->window);
  }

  void Fill(const Attend*) { AddAttention(); }
  void Fill(const AttendBackward*) { AddAttention(); }

  // Its operands say where to read, and are never sliced.
  void Fill(const Fetch* op) {
    for (int axis = 0; axis < rank(); ++axis) {
      if (slots() == 1 || axis == op->axis) Along(axis);
    }
  }

  void Fill(const FetchRows* op) {
    if (shape(1).size() == 1)
      Along(static_cast<int>(op->axis)).operands[1].axis = 0;
  }

  void Fill(const prim::If*) { AddThroughBodies(); }
  void Fill(const prim::Switch*) { AddThroughBodies(); }
  void Fill(const prim::Repeat*) { AddThroughBodies(); }
  void Fill(const prim::While*) { AddThroughBodies(); }

  void Fill(const prim::Launch*) {}
  void Fill(const prim::Call*) {}
  void Fill(const SplitLoop*) {}
  void Fill(const prim::Receive*) {}
  void Fill(const prim::Send*) {}
  void Fill(const prim::Collective*) {}
  void Fill(const prim::ReplicaIndex*) {}

 private:
  int rank() const { return static_cast<int>(result_.size()); }
  int slots() const { return static_cast<int>(op_.operands.size()); }
  const Shape& shape(int slot) const {
    return graph_.type(op_.operands[slot]).shape;
  }

  // These two add a dimension that needs every operand whole.
  Dimension& Combined(int64_t extent, Combiner combiner = Combiner::kSum) {
    Dimension& dimension = dimensions_.emplace_back(
        Dimension{.extent = extent, .combiner = combiner});
    dimension.operands.resize(op_.operands.size());
    dimension.results.resize(op_.results.size());
    return dimension;
  }

  Dimension& Along(int axis, int64_t extent) {
    Dimension& dimension = Combined(extent);
    dimension.results[0] = {axis, result_[axis] / extent};
    return dimension;
  }
  Dimension& Along(int axis) { return Along(axis, result_[axis]); }

  // The operand runs along the result's axis, unless it is broadcast there.
  void Align(Dimension& dimension, int slot, int axis) const {
    const int own = axis + static_cast<int>(shape(slot).size()) - rank();
    if (own >= 0 && shape(slot)[own] > 1) {
      dimension.operands[slot] = {own, shape(slot)[own] / dimension.extent};
    }
  }

  // Each axis of the result but `excepted`, with the first operands aligned.
  void AddAligned(int aligned, const prim::Ints& excepted = {}) {
    for (int axis = 0; axis < rank(); ++axis) {
      if (std::ranges::count(excepted, axis) > 0) continue;
      Dimension& dimension = Along(axis);
      for (int slot = 0; slot < aligned; ++slot) Align(dimension, slot, axis);
    }
  }

  void AddWindows(const prim::Sliding& sliding, const prim::Ints& window) {
    for (int i = 0; i < window.size(); ++i) {
      const int64_t width = (window[i] - 1) * sliding.dilations[i] + 1;
      // A slice would have no operand if its windows lay wholly in padding.
      if (std::max(sliding.pad_low[i], sliding.pad_high[i]) >= width) continue;
      Along(2 + i).operands[0] = {2 + i, sliding.strides[i],
                                  -sliding.pad_low[i], width};
    }
  }

  // The batch axes, by whole groups of heads, and the queries.
  void AddAttention() {
    for (int axis = 0; axis < rank() - 1; ++axis) {
      const bool has_keys = axis < rank() - 2 && shape(1)[axis] > 1;
      Dimension& dimension =
          Along(axis, has_keys ? shape(1)[axis] : result_[axis]);
      for (int slot = 0; slot < slots(); ++slot) {
        if (has_keys || (slot != 1 && slot != 2)) Align(dimension, slot, axis);
      }
      for (int i = 1; i < op_.results.size(); ++i)
        dimension.results[i] = dimension.operands[i];
    }
  }

  void AddThroughBodies() {
    dimensions_ = DimensionsThroughBodies(graph_, op_);
  }

  const FlatGraph& graph_;
  const FlatOp& op_;
  const Shape& result_;  // Of the first.
  const bool slices_all_;
  std::vector<Dimension> dimensions_;
};

std::vector<Dimension> LookUp(const FlatGraph& graph, const FlatOp& op,
                              bool slices_all) {
  const auto is_empty = [&](ValueId value) {
    return graph.type(value).element_count() == 0;
  };
  const bool has_empty = std::ranges::any_of(op.operands, is_empty) ||
                         std::ranges::any_of(op.results, is_empty);
  if (op.results.empty() || (has_empty && op.bodies.empty())) return {};
  DimensionTable table(graph, op, slices_all);
  VisitPrimitive([&](const auto* primitive) { table.Fill(primitive); },
                 op.source->primitive);
  return std::move(table).Take();
}

}  // namespace

std::vector<Dimension> DimensionsOf(const FlatGraph& graph, const FlatOp& op) {
  return LookUp(graph, op, /*slices_all=*/false);
}

std::vector<Dimension> PassingDimensionsOf(const FlatGraph& graph,
                                           const FlatOp& op) {
  std::vector<Dimension> dimensions = LookUp(graph, op, /*slices_all=*/true);
  std::erase_if(dimensions, [&](const Dimension& dimension) {
    const auto is_share = [&](const Reach& reach, ValueId value) {
      return reach.is_whole() ||
             (reach.offset == 0 && reach.width == reach.stride &&
              dimension.extent * reach.stride ==
                  graph.type(value).shape[reach.axis]);
    };
    return dimension.combines() ||
           !std::ranges::equal(dimension.operands, op.operands, is_share);
  });
  return dimensions;
}

}  // namespace sluice::lowering

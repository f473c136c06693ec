#include "sluice/backends/lowering/split/slice_bodies.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/graph/lowered_ops.h"

namespace sluice::lowering {
namespace {

// The new body has one more input at the end: where the slice begins.
class SlicedBodyWriter {
 public:
  SlicedBodyWriter(const OpSlice& slice, int body)
      : slice_(slice),
        old_(slice.op.bodies[body]),
        sliced_((*slice.dimension.bodies)[body]),
        graph_{.types = old_.graph.types,
               .constants = old_.graph.constants,
               .ops = old_.graph.ops},
        writer_(graph_, slice.additions) {}

  FlatGraph Write() && {
    for (const ValueId input : old_.graph.inputs) {
      TensorType type = graph_.type(input);
      if (const auto axis = sliced_.axes.find(input);
          axis != sliced_.axes.end()) {
        type.shape[axis->second] = Scaled(type.shape[axis->second]).size();
      }
      writer_.Replace(input, writer_.AddInput(std::move(type)));
    }
    begin_ = writer_.AddInput({kI64, {}});
    for (int32_t i = 0; i < graph_.ops.size(); ++i) WriteOp(i);
    writer_.NameAfter({.name = old_.name + "result"});
    for (int i = 0; i < old_.results.size(); ++i) {
      const int32_t result = old_.results[i];
      writer_.AddOutput(
          Read(old_.graph.outputs[i], result == FlatBody::kNextCondition
                                          ? Reach()
                                          : slice_.dimension.results[result]));
    }
    return std::move(writer_).Finish();
  }

 private:
  // These two give the slice's part of an axis or a dimension of this extent.
  Range Scaled(int64_t extent) const {
    return Reach{.stride = extent / slice_.dimension.extent}.Of(
        slice_.positions);
  }
  ValueId Begin(int64_t extent) {
    if (extent == slice_.dimension.extent) return begin_;
    return writer_.Add(
        prim::Elementwise{ScalarFunction::kMul},
        {begin_, writer_.Integer(extent / slice_.dimension.extent)});
  }

  ValueId Read(ValueId value, const Reach& reach) {
    if (reach.is_whole() || sliced_.axes.contains(value))
      return writer_.Current(value);
    const int64_t extent = graph_.type(value).shape[reach.axis];
    return writer_.Add(
        prim::DynamicSlice{{reach.axis}, {Scaled(extent).size()}},
        {value, Begin(extent)});
  }

  void WriteOp(int32_t i) {
    const auto found = sliced_.dimensions.find(i);
    if (found == sliced_.dimensions.end()) {
      writer_.Keep(i);
      return;
    }
    const FlatOp& op = graph_.ops[i];
    const Dimension& dimension = found->second;
    writer_.StandFor({i});
    std::vector<ValueId> operands(op.operands.size());
    for (int slot = 0; slot < operands.size(); ++slot) {
      if (op.Reads(slot))
        operands[slot] = Read(op.operands[slot], dimension.operands[slot]);
    }
    const auto begin = [&] { return Begin(dimension.extent); };
    const std::vector<ValueId> results =
        WriteSlice(writer_, {graph_, op, dimension, Scaled(dimension.extent),
                             std::move(operands), begin, slice_.additions});
    for (int k = 0; k < results.size(); ++k)
      writer_.Replace(op.results[k], results[k]);
  }

  const OpSlice& slice_;
  const FlatBody& old_;
  const SlicedBody& sliced_;
  const FlatGraph graph_;  // The old one, without its inputs and outputs.
  GraphWriter writer_;
  ValueId begin_;
};

// The slots in which an If takes one tensor keep one value, so that they are
// sliced alike along a further axis too.
std::vector<ValueId> OperandsOfSlice(const OpSlice& slice) {
  std::vector<ValueId> operands = slice.operands;
  if (slice.op.traits.is_loop) return operands;
  absl::flat_hash_map<ValueId, ValueId> firsts;
  for (int slot = 0; slot < operands.size(); ++slot) {
    operands[slot] =
        firsts.emplace(slice.op.operands[slot], operands[slot]).first->second;
  }
  return operands;
}

}  // namespace

std::vector<ValueId> WriteSliceWithBodies(GraphWriter& writer,
                                          const OpSlice& slice,
                                          absl::Span<const TensorType> types) {
  // Later stages read which slots are updated, and which of an If's are alike.
  Op& source = slice.additions.ops.emplace_back(*slice.op.source);
  std::vector<ValueId> operands = OperandsOfSlice(slice);
  const ValueId begin = slice.begin();
  std::vector<FlatBody> bodies;
  for (int i = 0; i < slice.op.bodies.size(); ++i) {
    const FlatBody& old = slice.op.bodies[i];
    const FlatBody& body = bodies.emplace_back(
        FlatBody{.graph = SlicedBodyWriter(slice, i).Write(),
                 .name = old.name,
                 .first_slot = old.first_slot + i,
                 .results = old.results,
                 .expected_passes = old.expected_passes});
    const int64_t added = body.first_slot + std::ssize(old.graph.inputs);
    operands.insert(operands.begin() + added, begin);
    if (slice.op.traits.is_loop) continue;
    source.operands.insert(source.operands.begin() + added, ValueId());
    for (int32_t& slot : source.updates) slot += slot >= added;
  }
  FlatOp& op = writer.Add(source.primitive, operands, types);
  op.source = &source;
  op.bodies = std::move(bodies);
  return {op.results.begin(), op.results.end()};
}

}  // namespace sluice::lowering

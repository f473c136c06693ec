#include "sluice/backends/lowering/split/loop_writer.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/backends/lowering/graph/lowered_ops.h"
#include "sluice/backends/lowering/split/slice_op.h"

namespace sluice::lowering {
namespace {

using Member = Slicing::Member;

// A result that is built up over the passes.
struct Carried {
  ValueId result;
  TensorType type;      // Which is wider for a sum of 16-bit floats.
  ValueId overwritten;  // An operand whose place it takes, if any.
};

// Whether each pass takes this operand as the last one left it.
bool Threads(const Member& member, int slot) {
  return slot == 0 && member.dimension->combiner == Combiner::kReplace;
}

ScalarFunction FunctionOf(Combiner combiner, DType dtype) {
  using enum ScalarFunction;
  if (combiner == Combiner::kMin) return dtype == kBool ? kAnd : kMin;
  if (combiner == Combiner::kMax) return dtype == kBool ? kOr : kMax;
  return combiner == Combiner::kSum ? kAdd : kMul;
}

Array Identity(Combiner combiner, DType dtype) {
  const uint64_t bits = IdentityBits(combiner, dtype);
  const TensorType wide = {RegisterType(dtype), {}};
  const auto* bytes = reinterpret_cast<const std::byte*>(&bits);
  return Array::FromBytes(wide, {bytes, static_cast<size_t>(wide.byte_size())})
      .value()
      .Cast(dtype)
      .value();
}

// The operand that a result is the next version of, if any.
ValueId UpdatedBy(const FlatOp& op, int result) {
  const std::vector<int32_t>& updates = op.source->updates;
  const int64_t k = result + std::ssize(updates) - std::ssize(op.results);
  return k >= 0 ? op.operands[updates[k]] : ValueId();
}

// Whether an input of the graph is read by some run, but not by the last. A
// result may then move into its place between two runs, by a copy.
bool LeavesAnInputEarly(const LoopPlan& plan,
                        const std::vector<Slicing::Run>& runs) {
  const Tensors& tensors = plan.tensors;
  const std::vector<Member>& members = plan.slicing.members();
  absl::flat_hash_set<ValueId> left;
  for (int run = 0; run < runs.size() && runs.size() > 1; ++run) {
    const std::vector<Range> positions =
        plan.slicing.Positions(plan.width, runs[run].first_pass);
    for (int i = 0; i < members.size(); ++i) {
      const FlatOp& op = tensors.graph.ops[members[i].op];
      for (int slot = 0; slot < op.operands.size(); ++slot) {
        const bool is_read =
            op.Reads(slot) && !positions[i].empty() &&
            (members[i].dimension->operands[slot].is_whole() ||
             !plan.slicing.Reached(members[i], slot, positions[i]).empty());
        if (!is_read) continue;
        const ValueId base = tensors[op.operands[slot]].base;
        if (run + 1 < runs.size()) {
          left.insert(base);
        } else {
          left.erase(base);
        }
      }
    }
  }
  return std::ranges::any_of(tensors.graph.inputs, [&](ValueId input) {
    return left.contains(input);
  });
}

// The body of one run of passes.
class BodyWriter {
 public:
  BodyWriter(const LoopPlan& plan, const std::vector<Carried>& carried,
             Slicing::Run run, Additions& additions)
      : plan_(plan),
        graph_(plan.tensors.graph),
        members_(plan.slicing.members()),
        carried_(carried),
        run_(run),
        additions_(additions),
        positions_(plan.slicing.Positions(plan.width, run.first_pass)),
        body_(additions) {
    for (int i = 0; i < carried.size(); ++i) {
      next_.push_back(body_.AddInput(carried[i].type));
      numbers_[carried[i].result] = i;
      if (carried[i].overwritten.valid())
        wholes_[carried[i].overwritten] = next_[i];
    }
    starts_ = next_;
    ForEachRead([&](const Member& member, int slot, ValueId operand) {
      if (member.sources[slot] != Slicing::kOutside ||
          wholes_.contains(operand))
        return;
      wholes_[operand] = body_.AddInput(graph_.type(operand));
      invariants_.push_back(operand);
    });
    pass_ = body_.AddInput({kI64, {}});
  }

  // The values of the outer graph that the inputs after the carried ones need.
  const std::vector<ValueId>& invariants() const { return invariants_; }

  FlatBody Write() {
    // A slice is read before the slice that takes its place is written.
    ForEachRead([&](const Member& member, int slot, ValueId operand) {
      if (std::ranges::count(carried_, operand, &Carried::overwritten) == 0)
        return;
      body_.NameAfter(graph_.ops[member.op]);
      Read(member, slot);
    });
    for (const Member& member : members_) {
      if (!PositionsOf(member).empty()) WriteMember(member);
    }
    FlatBody body;
    for (int32_t i = 0; i < next_.size(); ++i) {
      if (next_[i] == starts_[i]) continue;
      body_.AddOutput(next_[i]);
      body.results.push_back(i);
    }
    body.graph = std::move(body_).Finish();
    return body;
  }

 private:
  // Part of a tensor along one axis, as it is in the first pass of the run.
  struct Part {
    ValueId value;
    Range range;
  };

  Range PositionsOf(const Member& member) const {
    return positions_[&member - members_.data()];
  }

  void ForEachRead(auto visit) {
    for (const Member& member : members_) {
      const FlatOp& op = graph_.ops[member.op];
      for (int slot = 0;
           slot < op.operands.size() && !PositionsOf(member).empty(); ++slot) {
        if (op.Reads(slot) && !Threads(member, slot))
          visit(member, slot, op.operands[slot]);
      }
    }
  }

  // A position that is `first` in the first pass, and moves by `rate` a unit.
  ValueId Position(int64_t first, int64_t rate) {
    if (run_.count == 1) return body_.Integer(first);
    ValueId& position = moving_[{first, rate}];
    if (position.valid()) return position;
    const ValueId moved = body_.Add(prim::Elementwise{ScalarFunction::kMul},
                                    {pass_, body_.Integer(rate * plan_.width)});
    return position = body_.Add(prim::Elementwise{ScalarFunction::kAdd},
                                {moved, body_.Integer(first)});
  }

  ValueId Narrow(const Part& part, int axis, Range range) {
    if (range == part.range) return part.value;
    prim::Slice slice = {.sizes = body_.type(part.value).shape};
    slice.starts.resize(slice.sizes.size());
    slice.steps.assign(slice.sizes.size(), 1);
    slice.starts[axis] = range.begin - part.range.begin;
    slice.sizes[axis] = range.size();
    return body_.Add(slice, {part.value});
  }

  ValueId Read(const Member& member, int slot) {
    const FlatOp& op = graph_.ops[member.op];
    const ValueId operand = op.operands[slot];
    const Reach& reach = member.dimension->operands[slot];
    if (!op.Reads(slot)) return {};
    if (Threads(member, slot)) return next_[numbers_.at(op.results[0])];
    if (reach.is_whole()) return wholes_.at(operand);
    const Range range =
        plan_.slicing.Reached(member, slot, PositionsOf(member));
    if (range.empty()) return {};
    if (member.sources[slot] != Slicing::kOutside)
      return Narrow(parts_.at(operand), reach.axis, range);

    const ValueId whole = wholes_.at(operand);
    const int64_t rate = member.rate * reach.stride;
    ValueId& slice =
        slices_[{operand, reach.axis, range.begin, range.end, rate}];
    if (slice.valid()) return slice;
    if (run_.count == 1) {
      return slice =
                 Narrow({whole, {0, graph_.type(operand).shape[reach.axis]}},
                        reach.axis, range);
    }
    const ValueId start = Position(range.begin, rate);
    return slice = body_.Add(prim::DynamicSlice{{reach.axis}, {range.size()}},
                             {whole, start});
  }

  void WriteMember(const Member& member) {
    const FlatOp& op = graph_.ops[member.op];
    const Dimension& dimension = *member.dimension;
    const Range positions = PositionsOf(member);
    body_.NameAfter(op);
    std::vector<ValueId> operands;
    operands.reserve(op.operands.size());
    for (int slot = 0; slot < op.operands.size(); ++slot)
      operands.push_back(Read(member, slot));
    const auto begin = [&] { return Position(positions.begin, member.rate); };
    const std::vector<ValueId> results =
        WriteSlice(body_, {graph_, op, dimension, positions,
                           std::move(operands), begin, additions_});
    for (int i = 0; i < results.size(); ++i) {
      const Reach& reach = dimension.results[i];
      const Part& part =
          parts_[op.results[i]] = {results[i], reach.Of(positions)};
      const auto number = numbers_.find(op.results[i]);
      if (number == numbers_.end()) continue;
      ValueId& next = next_[number->second];
      next = reach.is_whole() ? Combine(dimension, next, part.value)
                              : Store(member, reach, next, part);
    }
  }

  ValueId Combine(const Dimension& dimension, ValueId so_far, ValueId partial) {
    const Combiner combiner = dimension.combiner;
    if (!dimension.combines() || combiner == Combiner::kReplace) return partial;
    const DType dtype = body_.type(so_far).dtype;
    if (body_.type(partial).dtype != dtype)
      partial = body_.Add(prim::Cast{dtype}, {partial});
    return body_.Add(prim::Elementwise{FunctionOf(combiner, dtype)},
                     {so_far, partial});
  }

  ValueId Store(const Member& sink, const Reach& reach, ValueId whole,
                const Part& part) {
    const Range share = plan_.slicing.Share(sink, plan_.width, run_.first_pass);
    if (share.empty()) return whole;
    const Range range = reach.Of(share);
    const ValueId start = Position(range.begin, sink.rate * reach.stride);
    return body_.Add(prim::DynamicUpdate{{reach.axis}},
                     {whole, Narrow(part, reach.axis, range), start});
  }

  const LoopPlan& plan_;
  const FlatGraph& graph_;
  const std::vector<Member>& members_;
  const std::vector<Carried>& carried_;
  const Slicing::Run run_;
  Additions& additions_;
  const std::vector<Range> positions_;
  GraphWriter body_;
  ValueId pass_;
  std::vector<ValueId> invariants_;
  // By carried result: what the pass starts with, and what it has by now.
  std::vector<ValueId> starts_;
  std::vector<ValueId> next_;
  // By value of the outer graph.
  absl::flat_hash_map<ValueId, int> numbers_;  // In carried_.
  absl::flat_hash_map<ValueId, ValueId> wholes_;
  absl::flat_hash_map<ValueId, Part> parts_;
  // What has been written once serves again.
  absl::flat_hash_map<std::pair<int64_t, int64_t>, ValueId> moving_;
  absl::flat_hash_map<std::tuple<ValueId, int, int64_t, int64_t, int64_t>,
                      ValueId>
      slices_;
};

}  // namespace

const FlatOp* SoleAddition(const LoopPlan& plan, ValueId sum) {
  const Tensors& tensors = plan.tensors;
  const auto readers = tensors.readers[sum.index()];
  if (tensors[sum].is_output || readers.size() != 1 ||
      plan.cuts[readers[0]].exists())
    return nullptr;
  const FlatOp& op = tensors.graph.ops[readers[0]];
  const auto* add = op.As<prim::Elementwise>();
  const bool suits =
      add != nullptr && add->function == ScalarFunction::kAdd &&
      op.after.empty() && tensors.maker(op.operands[0]) == kNoMaker &&
      tensors.graph.type(op.operands[0]) == tensors.graph.type(sum);
  return suits ? &op : nullptr;
}

std::vector<std::pair<ValueId, ValueId>> FindOverwrites(const LoopPlan& plan) {
  const FlatGraph& graph = plan.tensors.graph;
  // By operand from outside: the axis and the rate of its slices, if all
  // members read just the slice of the pass.
  using Pace = std::pair<int, int64_t>;
  constexpr Pace kIrregular = {Reach::kWhole, 0};
  absl::flat_hash_map<ValueId, Pace> paces;
  std::vector<ValueId> operands;
  const std::vector<Member>& members = plan.slicing.members();
  for (const Slicing::Run& run : plan.slicing.RunsOf(plan.width)) {
    const std::vector<Range> positions =
        plan.slicing.Positions(plan.width, run.first_pass);
    for (int i = 0; i < members.size(); ++i) {
      const Member& member = members[i];
      const FlatOp& op = graph.ops[member.op];
      for (int slot = 0; slot < op.operands.size(); ++slot) {
        if (!op.Reads(slot) || member.sources[slot] != Slicing::kOutside)
          continue;
        if (Threads(member, slot) && op.As<prim::DynamicUpdate>() != nullptr)
          continue;
        const ValueId base = plan.tensors[op.operands[slot]].base;
        const bool picks = slot == 0 && op.As<prim::DynamicSlice>() != nullptr;
        const Reach& reach = picks ? member.dimension->results[0]
                                   : member.dimension->operands[slot];
        const bool is_plain =
            base == op.operands[slot] && !reach.is_whole() &&
            reach.offset == 0 && reach.width <= reach.stride &&
            positions[i] ==
                plan.slicing.Share(member, plan.width, run.first_pass);
        const Pace pace = is_plain
                              ? Pace{reach.axis, member.rate * reach.stride}
                              : kIrregular;
        const auto [known, is_new] = paces.emplace(base, pace);
        if (is_new) operands.push_back(base);
        if (known->second != pace) known->second = kIrregular;
      }
    }
  }
  std::erase_if(operands, [&](ValueId operand) {
    return paces[operand] == kIrregular || !plan.dies(operand);
  });

  std::vector<std::pair<ValueId, ValueId>> overwrites;
  for (const Member& member : members) {
    const FlatOp& op = graph.ops[member.op];
    for (int i = 0; i < op.results.size() && member.is_sink; ++i) {
      const ValueId result = op.results[i];
      const bool is_update = op.As<prim::DynamicUpdate>() != nullptr;
      const Reach& reach = is_update ? member.dimension->operands[1]
                                     : member.dimension->results[i];
      if (!plan.stretches.is_kept[result.index()] || reach.is_whole()) continue;
      const auto taken = std::ranges::find_if(operands, [&](ValueId operand) {
        if (graph.type(operand) != graph.type(result) ||
            paces[operand] != Pace{reach.axis, member.rate * reach.stride})
          return false;
        // An output has a place of its own, unless it updates a variable.
        if (!is_update && !plan.tensors[result].is_output)
          return plan.tensors.ArenaBytes(operand) > 0;
        return operand == (is_update ? op.operands[0] : UpdatedBy(op, i));
      });
      if (taken == operands.end()) continue;
      overwrites.emplace_back(result, *taken);
      operands.erase(taken);
    }
  }
  return overwrites;
}

void WriteLoops(const LoopPlan& plan, GraphWriter& writer, Additions& additions,
                absl::FunctionRef<FlatGraph(FlatGraph)> finish) {
  const FlatGraph& graph = plan.tensors.graph;
  const std::vector<int32_t>& ops = plan.stretch.ops;
  const auto found = FindOverwrites(plan);
  absl::flat_hash_map<ValueId, ValueId> overwrites(found.begin(), found.end());
  writer.StandFor(ops);
  const FlatOp label = {
      .origin = graph.ops[ops.back()].origin,
      .name = absl::StrCat(graph.ops[ops.front()].name, " to ",
                           graph.ops[ops.back()].name, " in slices")};
  writer.NameAfter(label);

  const std::vector<Slicing::Run> runs = plan.slicing.RunsOf(plan.width);
  const bool may_be_copied = LeavesAnInputEarly(plan, runs);
  // What a result starts as if every part of it will be written.
  const auto blank = [&](const TensorType& type) {
    if (!may_be_copied) return writer.AddConstant(Array());
    return writer.Add(prim::Broadcast{type.shape},
                      {writer.AddConstant(*Array::Zeros({type.dtype, {}}))});
  };

  std::vector<Carried> carried;
  std::vector<ValueId> values;    // What each has been built up to.
  std::vector<ValueId> replaced;  // What each stands for in the end.
  SplitLoop loop;
  for (const Member& member : plan.slicing.members()) {
    const FlatOp& op = graph.ops[member.op];
    const Combiner combiner = member.dimension->combiner;
    for (int i = 0; i < op.results.size() && member.is_sink; ++i) {
      const ValueId result = op.results[i];
      if (!plan.stretches.is_kept[result.index()] ||
          !graph.needed[result.index()])
        continue;
      Carried& next = carried.emplace_back(
          Carried{result, graph.type(result), overwrites[result]});
      loop.is_image.push_back(plan.tensors[result].is_image &&
                              !plan.tensors[result].is_output);
      replaced.push_back(result);
      if (!member.dimension->combines() ||
          !member.dimension->results[i].is_whole()) {
        values.push_back(next.overwritten.valid() ? next.overwritten
                                                  : blank(next.type));
        continue;
      }
      if (combiner == Combiner::kReplace) {
        values.push_back(op.operands[0]);
        continue;
      }
      const DType dtype = next.type.dtype = PartialType(next.type.dtype);
      const FlatOp* add = SoleAddition(plan, result);
      if (add != nullptr && combiner == Combiner::kSum &&
          next.type == graph.type(result)) {
        values.push_back(add->operands[0]);
        replaced.back() = add->results[0];
      } else {
        values.push_back(
            writer.Add(prim::Broadcast{next.type.shape},
                       {writer.AddConstant(Identity(combiner, dtype))}));
      }
    }
  }

  std::vector<TensorType> types;
  types.reserve(carried.size());
  for (const Carried& each : carried) types.push_back(each.type);
  for (const Slicing::Run& run : runs) {
    BodyWriter body_writer(plan, carried, run, additions);
    FlatBody body = body_writer.Write();
    body.graph = finish(std::move(body.graph));
    body.name = label.name + "/";
    values.insert(values.end(), body_writer.invariants().begin(),
                  body_writer.invariants().end());
    loop.count = run.count;
    FlatOp& op = writer.Add(loop, values, types);
    op.bodies.push_back(std::move(body));
    values.assign(op.results.begin(), op.results.end());
  }
  for (int i = 0; i < carried.size(); ++i) {
    const DType dtype = graph.type(carried[i].result).dtype;
    if (dtype != types[i].dtype)
      values[i] = writer.Add(prim::Cast{dtype}, {values[i]});
    // An Add that the loop has done is dead, but must still find its operand.
    writer.Replace(carried[i].result, values[i]);
    writer.Replace(replaced[i], values[i]);
  }
}

}  // namespace sluice::lowering

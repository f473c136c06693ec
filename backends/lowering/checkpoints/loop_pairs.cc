#include "sluice/backends/lowering/checkpoints/loop_pairs.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {
namespace {

// Who makes and who reads each value of a graph.
class Links {
 public:
  struct Read {
    int32_t op;  // kNoMaker for an output.
    int32_t slot;
  };
  using Reads = absl::InlinedVector<Read, 2>;

  explicit Links(const FlatGraph& graph)
      : graph_(graph),
        makers_(Makers(graph)),
        reads_(graph.types.size()),
        constants_(graph.types.size()) {
    for (int32_t i = 0; i < graph.ops.size(); ++i) {
      for (int32_t slot = 0; slot < graph.ops[i].operands.size(); ++slot)
        reads_[graph.ops[i].operands[slot].index()].push_back({i, slot});
    }
    for (const ValueId output : graph.outputs)
      reads_[output.index()].push_back({kNoMaker, 0});
    for (const auto& [value, array] : graph.constants)
      constants_[value.index()] = array;
  }

  const FlatGraph& graph() const { return graph_; }
  const Reads& reads(ValueId value) const { return reads_[value.index()]; }
  const FlatOp* MakerOf(ValueId value) const {
    const int32_t maker = makers_[value.index()];
    return maker != kNoMaker ? &graph_.ops[maker] : nullptr;
  }

  bool IsInteger(ValueId value, int64_t expected) const {
    while (const FlatOp* op = MakerOf(value)) {
      if (!op->As<prim::Broadcast>() && !op->As<prim::Reshape>()) return false;
      value = op->operands[0];
    }
    const Array* array = constants_[value.index()];
    return array != nullptr && array->type() == TensorType{kI64, {}} &&
           array->values<int64_t>()[0] == expected;
  }

 private:
  const FlatGraph& graph_;
  std::vector<int32_t> makers_;
  std::vector<Reads> reads_;
  std::vector<const Array*> constants_;
};

// Zero for anything but a Repeat that stays on the device.
int64_t PassesOf(const FlatOp& op) {
  const auto* repeat = op.As<prim::Repeat>();
  return repeat != nullptr && !op.has_effect ? repeat->count : 0;
}

// A user's kernel may do anything, and a GPU combines a scatter in any order.
bool CanRunTwice(const FlatGraph& graph) {
  return std::ranges::all_of(graph.ops, [&](const FlatOp& op) {
    const auto* scatter = op.As<prim::Scatter>();
    if (scatter != nullptr && scatter->combiner != Combiner::kReplace)
      return !IsFloat(graph.type(op.results[0]).dtype);
    return op.As<prim::Launch>() == nullptr &&
           std::ranges::all_of(op.bodies, CanRunTwice, &FlatBody::graph);
  });
}

// A Repeat, with the links of its body.
class LinkedLoop {
 public:
  LinkedLoop(const Links& outer, const FlatOp& op)
      : outer_(outer),
        op_(op),
        body_(op.bodies[0].graph),
        carries_(CarriesOf(op)) {}

  const std::vector<Carry>& carries() const { return carries_; }

  // What pass i puts into row i of the carry, if nothing else touches it.
  std::optional<ValueId> RowOf(const Carry& carry) const {
    const FlatOp* op = body_.MakerOf(carry.output);
    const auto* update =
        op != nullptr ? op->As<prim::DynamicUpdate>() : nullptr;
    if (update == nullptr || update->axes != prim::Ints{0} ||
        op->operands[0] != carry.input ||
        body_.reads(carry.input).size() != 1 ||
        body_.reads(carry.output).size() != 1 ||
        body_.graph().type(carry.input).shape[0] != PassesOf(op_) ||
        body_.graph().type(op->operands[1]).shape[0] != 1 ||
        !Counts(op->operands[2], 0, ScalarFunction::kAdd)) {
      return std::nullopt;
    }
    return op->operands[1];
  }

  ValueId Unshaped(ValueId row) const {
    const FlatOp* op = body_.MakerOf(row);
    return op != nullptr && op->As<prim::Reshape>() ? op->operands[0] : row;
  }

  // Whether pass i reads only the i-th row from the end of that operand.
  bool Unstacks(int32_t slot) const {
    const int32_t carried = static_cast<int32_t>(op_.results.size()) -
                            static_cast<int32_t>(op_.source->updates.size());
    if (slot < carried || std::ranges::count(op_.source->updates, slot) > 0)
      return false;
    const auto takes_row = [&](Links::Read read) {
      if (read.op == kNoMaker || read.slot != 0) return false;
      const FlatOp& op = body_.graph().ops[read.op];
      const auto* slice = op.As<prim::DynamicSlice>();
      return slice != nullptr && slice->axes == prim::Ints{0} &&
             slice->sizes == prim::Ints{1} &&
             Counts(op.operands[1], PassesOf(op_) - 1, ScalarFunction::kSub);
    };
    return std::ranges::all_of(body_.reads(body_.graph().inputs[slot]),
                               takes_row);
  }

 private:
  // Whether it starts as `first`, and each pass adds or subtracts 1.
  bool Counts(ValueId value, int64_t first, ScalarFunction step) const {
    const auto carry = std::ranges::find(carries_, value, &Carry::input);
    if (carry == carries_.end()) return false;
    const FlatOp* op = body_.MakerOf(carry->output);
    const auto* map = op != nullptr ? op->As<prim::Elementwise>() : nullptr;
    return map != nullptr && map->function == step &&
           op->operands[0] == value && body_.IsInteger(op->operands[1], 1) &&
           outer_.IsInteger(op_.operands[carry->slot], first);
  }

  const Links& outer_;
  const FlatOp& op_;
  Links body_;
  std::vector<Carry> carries_;
};

// The ops that wait for op `first`, or for a call around it, through barriers
// alone.
std::vector<int32_t> GatesOf(const FlatGraph& graph, int32_t first) {
  std::vector<int32_t> gates;
  std::vector<bool> passes_on(graph.ops.size());
  passes_on[first] = true;
  for (int32_t i = first + 1; i < graph.ops.size(); ++i) {
    const FlatOp& op = graph.ops[i];
    const bool waits = i - op.enclosed <= first ||
                       std::ranges::any_of(op.after, [&](int32_t before) {
                         return passes_on[before];
                       });
    if (!waits) continue;
    passes_on[i] = op.source == nullptr;
    if (!passes_on[i]) gates.push_back(i);
  }
  return gates;
}

class PairFinder {
 public:
  explicit PairFinder(const FlatGraph& graph)
      : graph_(graph),
        links_(graph),
        loops_(graph.ops.size()),
        is_taken_(graph.ops.size()) {}

  std::optional<LoopPair> From(int32_t forward) {
    const FlatOp& op = graph_.ops[forward];
    LoopPair pair = {.forward = forward, .count = PassesOf(op)};
    if (pair.count < 2 || is_taken_[forward]) return std::nullopt;
    for (const Carry& carry : Loop(forward).carries()) {
      const std::optional<ValueId> row = Loop(forward).RowOf(carry);
      if (!row || !IsOnlyUnstacked(carry.result, pair.count)) continue;
      pair.stacks.push_back(carry);
      pair.rows.push_back(*row);
      pair.saved.push_back(Loop(forward).Unshaped(*row));
      for (const Links::Read read : links_.reads(carry.result))
        pair.backwards.push_back(read.op);
    }
    if (pair.stacks.empty() || !CanRunTwice(op.bodies[0].graph))
      return std::nullopt;
    std::ranges::sort(pair.backwards);
    pair.backwards.erase(std::ranges::unique(pair.backwards).begin(),
                         pair.backwards.end());
    pair.gates = GatesOf(graph_, forward);
    if (!pair.gates.empty() && pair.gates.front() <= pair.backwards.back())
      return std::nullopt;
    for (const int32_t backward : pair.backwards) is_taken_[backward] = true;
    pair.state = PartFor(op, {}, pair.rows);
    return pair;
  }

 private:
  const LinkedLoop& Loop(int32_t op) {
    if (!loops_[op])
      loops_[op] = std::make_unique<LinkedLoop>(links_, graph_.ops[op]);
    return *loops_[op];
  }

  bool IsOnlyUnstacked(ValueId stack, int64_t count) {
    return graph_.needed[stack.index()] &&
           std::ranges::all_of(links_.reads(stack), [&](Links::Read read) {
             return read.op != kNoMaker && !is_taken_[read.op] &&
                    PassesOf(graph_.ops[read.op]) == count &&
                    Loop(read.op).Unstacks(read.slot);
           });
  }

  const FlatGraph& graph_;
  Links links_;
  std::vector<std::unique_ptr<LinkedLoop>> loops_;  // By op, once needed.
  std::vector<bool> is_taken_;
};

}  // namespace

std::vector<Carry> CarriesOf(const FlatOp& loop) {
  const FlatBody& body = loop.bodies[0];
  const std::vector<int32_t>& updates = loop.source->updates;
  const int64_t carried = std::ssize(loop.results) - std::ssize(updates);
  std::vector<Carry> carries;
  for (int i = 0; i < body.results.size(); ++i) {
    const int32_t result = body.results[i];
    const int32_t slot = result < carried ? result : updates[result - carried];
    // An input that is both carried and by-ref is read from the carried value.
    const bool is_seen = result < carried || slot >= carried;
    carries.push_back({slot, is_seen ? body.graph.inputs[slot] : ValueId(),
                       body.graph.outputs[i], loop.results[result]});
  }
  return carries;
}

LoopPart PartFor(const FlatOp& loop, std::vector<Carry> wanted,
                 std::vector<ValueId> values) {
  const FlatGraph& body = loop.bodies[0].graph;
  const std::vector<int32_t> makers = Makers(body);
  const std::vector<Carry> all = CarriesOf(loop);
  LoopPart part = {.carries = std::move(wanted)};
  for (const Carry& carry : part.carries) values.push_back(carry.output);
  std::vector<bool> is_reached(body.types.size());
  while (!values.empty()) {
    const ValueId value = values.back();
    values.pop_back();
    if (is_reached[value.index()] || body.type(value).element_count() == 0)
      continue;
    is_reached[value.index()] = true;
    if (makers[value.index()] != kNoMaker) {
      const FlatOp& op = body.ops[makers[value.index()]];
      for (int slot = 0; slot < op.operands.size(); ++slot) {
        if (op.Reads(slot)) values.push_back(op.operands[slot]);
      }
    } else if (const auto carry = std::ranges::find(all, value, &Carry::input);
               carry != all.end()) {
      if (std::ranges::count(part.carries, *carry) == 0)
        part.carries.push_back(*carry);
      values.push_back(carry->output);
    } else if (const auto input = std::ranges::find(body.inputs, value);
               input != body.inputs.end()) {
      part.fixed.push_back(static_cast<int32_t>(input - body.inputs.begin()));
    }
  }
  return part;
}

std::vector<LoopPair> FindLoopPairs(const FlatGraph& graph) {
  if (std::ranges::count_if(graph.ops, PassesOf) < 2) return {};
  std::vector<LoopPair> pairs;
  PairFinder finder(graph);
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    if (std::optional<LoopPair> pair = finder.From(i))
      pairs.push_back(*std::move(pair));
  }
  return pairs;
}

}  // namespace sluice::lowering

#include "sluice/backends/lowering/select/steps/block_writer.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/lowering/graph/lowered_ops.h"
#include "sluice/backends/lowering/select/fusion/fusion.h"
#include "sluice/backends/lowering/select/steps/attention.h"
#include "sluice/backends/lowering/select/steps/block_weights.h"
#include "sluice/backends/lowering/select/steps/build_expression.h"
#include "sluice/backends/lowering/select/steps/concat_pad.h"
#include "sluice/backends/lowering/select/steps/control_flow.h"
#include "sluice/backends/lowering/select/steps/fetch.h"
#include "sluice/backends/lowering/select/steps/matmul_conv.h"
#include "sluice/backends/lowering/select/steps/standalone_ops.h"

namespace sluice::lowering {
namespace {

using Role = Fusion::Role;

template <typename T, typename... Types>
concept OneOf = (std::is_same_v<T, Types> || ...);

// Walks the flat graph in order, and gives each value that goes to memory a
// view.
class BlockWriter {
 public:
  BlockWriter(SelectionState& state, const FlatGraph& graph, Draft& draft)
      : state_(state),
        graph_(graph),
        draft_(draft),
        fusion_(Fuse(graph, state.target)),
        writer_(state, draft),
        views_(graph.types.size()),
        made_(graph.types.size(), kReady),
        done_(graph.ops.size(), kReady) {}

  void Run(const Binding& binding, const std::string& prefix) {
    replaced_ = ReplacedInputs(graph_, binding);
    // Steps are large to move, and few ops take more than two.
    const auto inside = std::ranges::count(fusion_.choices, Role::kInside,
                                           &Fusion::Choice::role);
    draft_.steps.reserve(2 * (graph_.ops.size() - inside) +
                         graph_.outputs.size());
    for (int i = 0; i < views_.size(); ++i) {
      const TensorType& type = *graph_.types[i];
      if (type.element_count() == 0) views_[i] = writer_.Allocate(type);
    }
    for (int i = 0; i < graph_.inputs.size(); ++i) {
      view(graph_.inputs[i]) = binding.sources[i];
    }
    for (const auto& [value, array] : graph_.constants) {
      view(value) =
          DenseView({state_.buffers.AddConstant(*array)}, array->type());
    }
    std::vector<bool> needs_gate(graph_.ops.size());
    for (const FlatOp& op : graph_.ops) {
      for (int32_t i : op.after) needs_gate[i] = state_.adds_gates;
    }
    std::vector<Event> firsts(graph_.ops.size());
    for (int32_t i = 0; i < graph_.ops.size(); ++i) {
      firsts[i] = static_cast<Event>(draft_.steps.size());
      WriteOp(i);
      const Event first = firsts[i - graph_.ops[i].enclosed];
      if (needs_gate[i] && first < draft_.steps.size()) {
        done_[i] = writer_.Gate(first, done_[i]);
      }
    }
    Deliver(binding, prefix);
  }

 private:
  View& view(ValueId value) { return views_[value.index()]; }

  std::vector<View> ViewsOf(absl::Span<const ValueId> values) {
    std::vector<View> views;
    views.reserve(values.size());
    for (ValueId value : values) views.push_back(view(value));
    return views;
  }

  // A task for `ops`, after all that they read and are ordered after, and
  // `more`.
  Task TaskFor(const std::vector<int32_t>& ops, std::vector<Event> more = {}) {
    Task task;
    for (int32_t i : ops) {
      const FlatOp& op = graph_.ops[i];
      absl::StrAppend(&task.name, task.name.empty() ? "" : ", ", op.name);
      if (op.origin.valid()) task.origins.push_back(op.origin);
      task.in_place |= op.source != nullptr && !op.source->updates.empty();
      task.is_ordered |= !op.after.empty();
      for (int32_t before : op.after) more.push_back(done_[before]);
      // The pieces of a Concat each wait for their own operand.
      if (op.traits.parts == Parts::kAll) continue;
      for (int slot = 0; slot < op.operands.size(); ++slot) {
        if (op.Reads(slot)) more.push_back(made_[op.operands[slot].index()]);
      }
    }
    task.start = writer_.Join(std::move(more));
    return task;
  }

  static std::vector<int32_t> OpsOf(const Group& group) {
    std::vector<int32_t> ops;
    for (auto it = group.members.rbegin(); it != group.members.rend(); ++it) {
      ops.push_back(it->op);
    }
    return ops;
  }

  void WriteOp(int32_t i) {
    const FlatOp& op = graph_.ops[i];
    const Fusion::Choice& choice = fusion_.choices[i];
    if (choice.role == Role::kInside) return;
    if (choice.role == Role::kRoot) {
      WriteGroup(fusion_.groups[choice.index], choice.snapshot);
    } else if (choice.role == Role::kProduct) {
      WriteProduct(fusion_.products[choice.index]);
    } else if (op.source == nullptr) {
      writer_.Begin(TaskFor({i}));
    } else {
      VisitPrimitive([&](const auto* primitive) { WriteAlone(*primitive, i); },
                     op.source->primitive);
    }
    done_[i] = writer_.End();
    for (ValueId result : op.results) made_[result.index()] = done_[i];
  }

  // Where to put `value`: as its consumers hint, or else in the order
  // `natural`.
  View Allocate(StepWriter& writer, ValueId value,
                const std::vector<int64_t>& natural) const {
    const TensorType& type = graph_.type(value);
    switch (fusion_.hints[value.index()].layout) {
      case Layout::kChannelsLast:
        return writer.Allocate(type, ChannelsLast(type.rank()));
      case Layout::kRowMajor:
        return writer.Allocate(type);
      case Layout::kAny:
        break;
    }
    return writer.Allocate(type, natural);
  }

  View Allocate(StepWriter& writer, ValueId value,
                const Expression& source) const {
    return Allocate(writer, value,
                    source.LoadOrder(graph_.type(value).rank())
                        .value_or(std::vector<int64_t>()));
  }

  // The earliest block for a task that makes `value` from buffers of `phase`.
  Phase PhaseFor(ValueId value, const Task& task, Phase phase) const {
    const bool ahead =
        fusion_.hints[value.index()].weights && task.start == kReady;
    return ahead ? phase : Phase::kRun;
  }

  Phase PhaseFor(ValueId value, const Task& task,
                 const Expression& source) const {
    Phase phase = Phase::kSetup;
    for (const Operand& load : source.loads()) {
      phase = std::max(phase, state_.buffers[load.address.buffer].phase);
    }
    return PhaseFor(value, task, phase);
  }

  // Valid until the next call.
  StepWriter& WriterAt(Phase phase) {
    return phase == Phase::kRun ? writer_ : early_.emplace(writer_.At(phase));
  }

  BuiltExpression ExpressionOf(const Group& group) {
    absl::flat_hash_map<ValueId, View> prepared;
    for (const Group::Member& member : group.members) {
      const FlatOp& op = graph_.ops[member.op];
      if (!op.traits.is_product) continue;
      prepared[op.operands[1]] = AsColumns(writer_, view(op.operands[1]));
    }
    return BuildExpression(
        graph_, group, state_.buffers, [&](ValueId value) -> const View& {
          const auto found = prepared.find(value);
          return found != prepared.end() ? found->second : view(value);
        });
  }

  void WriteGroup(const Group& group, bool snapshot) {
    const std::vector<int32_t> ops = OpsOf(group);
    const auto first = static_cast<Event>(draft_.steps.size());
    const Task task = TaskFor(ops);
    writer_.Begin(task);
    if (!snapshot && std::ranges::all_of(ops, [&](int32_t i) {
          return fusion_.facts[i].kind == OpClass::kAxisMove;
        })) {
      for (int32_t i : ops) WriteView(graph_.ops[i], task);
      return;
    }

    auto [expression, result, further_results] = ExpressionOf(group);
    StepWriter& writer = WriterAt(
        expression.loads().empty() ? Phase::kRun
                                   : PhaseFor(group.result, task, expression));
    const View& output = view(group.result) =
        Allocate(writer, group.result, expression);
    for (int k = 0; k < further_results.size(); ++k) {
      const ValueId value = graph_.ops[group.further_results[k]].results[0];
      view(value) = writer.Allocate(graph_.type(value));
      expression.AddStore(further_results[k], view(value));
    }
    writer.Write(std::move(expression).Finish(result, output));
    // A barrier holds its task's place in the order in which repeats are
    // sought.
    if (!state_.adds_gates) writer_.Absorb(first);
    for (const int32_t i : group.further_results) {
      made_[graph_.ops[i].results[0].index()] = writer_.End();
    }
  }

  void WriteView(const FlatOp& op, const Task& task) {
    const Shape& shape = graph_.type(op.results[0]).shape;
    View x = view(op.operands[0]);
    if (const auto* transpose = op.As<prim::Transpose>()) {
      x = Transposed(x, transpose->permutation);
    } else if (const auto* slice = op.As<prim::Slice>()) {
      for (int axis = 0; axis < x.rank(); ++axis) {
        x = Sliced(x, axis, slice->starts[axis], shape[axis],
                   slice->steps[axis]);
      }
    } else if (op.As<prim::Broadcast>()) {
      x = BroadcastTo(x, shape);
    } else if (std::optional<View> reshaped = Reshaped(x, shape)) {
      x = *std::move(reshaped);
    } else {
      StepWriter& writer =
          WriterAt(PhaseFor(op.results[0], task, writer_.PhaseOf(x)));
      View copy = Allocate(writer, op.results[0], ReshapedOrder(x, shape));
      if (!Reshaped(copy, x.shape)) copy.strides = RowMajorStrides(shape);
      writer.Copy(x, Reshaped(copy, x.shape).value_or(View()));
      x = std::move(copy);
    }
    view(op.results[0]) = std::move(x);
  }

  void WriteProduct(const Product& product) {
    writer_.Begin(TaskFor(product.ops));
    const FlatOp& op = graph_.ops[product.ops[0]];
    const ValueId result = graph_.ops[product.ops.back()].results[0];
    const auto part = [&](ValueId value) {
      return value.valid() ? std::optional(view(value)) : std::nullopt;
    };
    ProductOperands operands = {.input = view(op.operands[0]),
                                .weights = view(op.operands[1]),
                                .bias = part(product.bias),
                                .residual = part(product.residual),
                                .relu = product.relu,
                                .floor = part(product.floor),
                                .ceiling = part(product.ceiling),
                                .scale = part(product.scale),
                                .offset = part(product.offset),
                                .zero = part(product.zero),
                                .dtype = graph_.type(result).dtype};
    const TensorType& type = graph_.type(op.results[0]);
    if (const auto* conv = op.As<prim::Conv>()) {
      view(result) = WriteConv(writer_, *conv, operands, type);
    } else if (const auto* blocks = op.As<BlockMatMul>()) {
      view(result) = WriteBlockMatMul(
          writer_, *blocks, operands,
          ViewsOf(absl::MakeSpan(op.operands).subspan(1)), type);
    } else {
      // As for a product with a vector, so that one copy serves every size.
      if (state_.target.FusesVectorProducts())
        operands.weights = AsColumns(writer_, operands.weights);
      view(result) = WriteMatMul(writer_, operands, type);
    }
  }

  Piece PieceOf(int32_t i, int number) {
    const Group& group = fusion_.groups[fusion_.choices[i].index + number];
    std::vector<int32_t> ops = OpsOf(group);
    ops.push_back(i);
    return {ExpressionOf(group), graph_.type(group.result).shape,
            TaskFor(ops, {made_[group.result.index()]})};
  }

  void WriteAlone(const prim::Concat& concat, int32_t i) {
    const FlatOp& op = graph_.ops[i];
    const auto count = static_cast<int>(op.operands.size());
    // Pieces are large, so only those that decide the phase are made ahead.
    std::vector<Piece> pieces;
    Phase phase = Phase::kSetup;
    for (int slot = 0; slot < count && phase != Phase::kRun; ++slot) {
      const Piece& piece = pieces.emplace_back(PieceOf(i, slot));
      phase = std::max(phase,
                       PhaseFor(op.results[0], piece.task, piece.expression));
    }
    writer_.Begin({});
    StepWriter& writer = WriterAt(phase);
    const View& output = view(op.results[0]) =
        Allocate(writer, op.results[0], pieces[0].expression);
    const auto piece_at = [&](int slot) {
      return slot < pieces.size() ? std::move(pieces[slot]) : PieceOf(i, slot);
    };
    WriteConcat(writer, static_cast<int>(concat.axis), count, piece_at, output,
                op.name);
  }

  void WriteAlone(const prim::Pad& pad, int32_t i) {
    const FlatOp& op = graph_.ops[i];
    Piece piece = PieceOf(i, 0);
    const View& filling = view(op.operands[1]);
    writer_.Begin({});
    StepWriter& writer = WriterAt(
        std::max(writer_.PhaseOf(filling),
                 PhaseFor(op.results[0], piece.task, piece.expression)));
    const View& output = view(op.results[0]) =
        Allocate(writer, op.results[0], piece.expression);
    WritePad(writer, pad, std::move(piece), filling, output);
  }

  void WriteAlone(const prim::DynamicUpdate& update, int32_t i) {
    const FlatOp& op = graph_.ops[i];
    const std::vector<View> operands = ViewsOf(op.operands);
    view(op.results[0]) =
        WriteUpdate(writer_, update, operands[0], PieceOf(i, 0),
                    absl::MakeSpan(operands).subspan(2));
  }

  template <OneOf<Attend, AttendBackward> T>
  void WriteAlone(const T& /*primitive*/, int32_t i) {
    const FlatOp& op = graph_.ops[i];
    AttentionSite site = {.op = op, .operands = ViewsOf(op.operands)};
    for (const ValueId result : op.results)
      site.hints.push_back(fusion_.hints[result.index()].layout);
    if (op.traits.bias_slot < op.operands.size()) {
      Piece bias = PieceOf(i, 0);
      bias.task.name = op.name;
      writer_.Begin(bias.task);
      site.operands.pop_back();
      site.bias = std::move(bias);
    } else {
      writer_.Begin(TaskFor({i}));
    }
    const std::vector<View> results = WriteAttention(writer_, std::move(site));
    for (int k = 0; k < results.size(); ++k) view(op.results[k]) = results[k];
  }

  template <OneOf<prim::Slice, prim::Reshape, prim::Broadcast> T>
  void WriteAlone(const T& /*primitive*/, int32_t i) {
    const FlatOp& op = graph_.ops[i];
    const Task task = TaskFor({i});
    writer_.Begin(task);
    WriteView(op, task);
    View& result = view(op.results[0]);
    if (fusion_.choices[i].snapshot) result = writer_.Clone(result);
  }

  // The ops that work on views alone.
  template <OneOf<prim::Scan, prim::ArgSort, prim::Dequantize, prim::Scatter,
                  prim::Pool, prim::Launch, prim::If, prim::Switch,
                  prim::Repeat, prim::While, SplitLoop, prim::Receive,
                  prim::Send, prim::Collective, Fetch, FetchRows>
                T>
  void WriteAlone(const T& primitive, int32_t i) {
    const FlatOp& op = graph_.ops[i];
    writer_.Begin(TaskFor({i}));
    Site site = {.op = op, .operands = ViewsOf(op.operands)};
    for (ValueId result : op.results) {
      site.types.push_back(graph_.type(result));
      site.replaced.push_back(replaced_[result.index()]);
      site.needed.push_back(graph_.needed[result.index()]);
    }
    std::vector<View> results = WriteSteps(writer_, primitive, site);
    for (int k = 0; k < results.size(); ++k) {
      view(op.results[k]) = std::move(results[k]);
    }
  }

  template <OneOf<prim::Elementwise, prim::Cast, prim::Assign, prim::Iota,
                  prim::Transpose, prim::DynamicSlice, prim::Gather,
                  prim::Reduce, prim::MatMul, prim::Conv, BlockMatMul,
                  prim::Call, prim::ReplicaIndex>
                T>
  void WriteAlone(const T& /*primitive*/, int32_t /*i*/) {
    LOG(FATAL) << T::kName
               << " is neither inlined nor part of a group or product";
  }

  void Deliver(const Binding& binding, const std::string& prefix) {
    struct Copy {
      View from;
      const View* to;
      Event ready;
    };
    std::vector<Copy> copies;
    absl::flat_hash_set<BufferId> overwritten;
    for (int i = 0; i < graph_.outputs.size(); ++i) {
      const View& from = view(graph_.outputs[i]);
      const View& to = binding.destinations[i];
      const bool is_there = from.address == to.address && IsRowMajor(from);
      if (is_there || ElementCount(to.shape) == 0) continue;
      copies.push_back({from, &to, made_[graph_.outputs[i].index()]});
      overwritten.insert(to.address.buffer);
      draft_.destinations.push_back(to.address.buffer);
    }
    const std::string name = absl::StrCat(prefix, "result");
    for (Copy& copy : copies) {
      if (!overwritten.contains(copy.from.address.buffer)) continue;
      writer_.Begin({.name = name, .start = copy.ready});
      copy.from = writer_.Clone(copy.from);
      copy.ready = writer_.End();
    }
    for (const Copy& copy : copies) {
      writer_.Begin({.name = name, .start = copy.ready});
      writer_.Copy(copy.from, *copy.to);
    }
  }

  SelectionState& state_;
  const FlatGraph& graph_;
  Draft& draft_;
  const Fusion fusion_;
  StepWriter writer_;
  std::optional<StepWriter> early_;
  std::vector<ValueId> replaced_;  // By value.
  std::vector<View> views_;        // By value.
  std::vector<Event> made_;        // By value.
  std::vector<Event> done_;        // By op.
};

}  // namespace

Draft WriteBlock(SelectionState& state, const FlatGraph& graph,
                 const Binding& binding, BufferId arena,
                 const std::string& prefix) {
  Draft draft = {.arena = arena};
  BlockWriter(state, graph, draft).Run(binding, prefix);
  draft.number = state.selection.block_count++;
  return draft;
}

}  // namespace sluice::lowering
